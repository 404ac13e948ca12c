"""The same numbers on any worker."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from posenc.core.randomness import CPU, forked

_ONE_AT_A_TIME = threading.Lock()  # torch's random state belongs to the whole process


@contextmanager
def reproducible(device: torch.device = CPU) -> Iterator[None]:
    """One thread, so that sums add up alike on any worker; the caller's state is put back."""
    with _ONE_AT_A_TIME, forked(device), torch.enable_grad():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
