"""Torch's random state, on the CPU and on one device.

`torch.manual_seed` will not do: it seeds every GPU, which a fork of one cannot put back.
"""

from contextlib import AbstractContextManager

import torch

CPU = torch.device("cpu")


def forked(device: torch.device = CPU) -> AbstractContextManager[None]:
    """Afterwards the state is as it was."""
    if device.type in ("cpu", "meta"):
        return torch.random.fork_rng(devices=[])
    return torch.random.fork_rng([device], device_type=device.type)


def seed_torch(seed: int, device: torch.device = CPU) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        state = torch.Generator(device).manual_seed(seed).get_state()
        torch.get_device_module(device).set_rng_state(state, device)
