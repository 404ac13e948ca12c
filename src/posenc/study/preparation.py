"""A comparison made ready and checked, before anything is trained or written."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from torch import Tensor

from posenc.data.datasets import Dataset
from posenc.encodings.base import Encoding
from posenc.errors import InputError
from posenc.study.arms import Arm, Sources, choose_arms, fingerprint
from posenc.study.dispatch import make_task
from posenc.study.folder import file_name
from posenc.study.models import ModelFactory, as_forward, build_model
from posenc.study.options import Training
from posenc.study.planning import Plan
from posenc.study.results import FORMAT
from posenc.study.trial import Bench, reproducible
from posenc.version import __version__

_HASHED_ROWS = 1 << 16
_PROBED = 8


@dataclass(frozen=True)
class Setup:
    bench: Bench
    arms: list[Arm]
    keys: dict[str, str]  # for each arm, the name of its trials' files
    informed: list[str]  # the arms that read clock times
    identity: dict[str, Any]  # what trials must share to stand in one table


def set_up(plan: Plan, sources: Sources | None, model: ModelFactory | None, device: str) -> Setup:
    arms = choose_arms(sources, plan.positions)
    training = plan.training
    with reproducible():
        # Any length shows whether an encoding can be built, and what it is.
        built = {arm.name: _built(arm, training.dim, training.heads) for arm in arms}
    informed = [name for name, encoding in built.items() if encoding.reads_times]
    own = model is not None or any(arm.own is not None for arm in arms)
    bench = Bench(make_task(plan, bool(informed) or own), model, device)
    settings = {name: value for name, value in plan.settings().items() if name != "positions"}
    identity = {
        "format": FORMAT,
        "task": bench.task.name,
        "data": _digest(plan.data),
        **settings,
        "model": "reference" if model is None else _checked_model(bench, arms[0]),
    }
    keys = {arm.name: _key(arm, built[arm.name], training) for arm in arms}
    return Setup(bench, arms, keys, informed, identity)


def choose_device(asked: str, on_cluster: bool) -> str:
    """A cluster's workers have devices of their own, so there `auto` is theirs to settle."""
    if asked == "auto":
        return asked
    try:
        device = torch.device(asked)
        if not on_cluster:
            torch.ones(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        reason = str(error).splitlines()[0][:120]
        raise InputError(
            f"The device {asked!r} cannot be used ({reason}). Try --device cpu."
        ) from None
    return str(device)


def _built(arm: Arm, dim: int, heads: int) -> Encoding:
    torch.manual_seed(0)
    try:
        return arm.build(dim=dim, heads=heads, length=64)
    except (ValueError, TypeError) as error:
        sizes = f" Here head_dim is --dim {dim} over --heads {heads}." * ("head_dim" in str(error))
        owner = "" if isinstance(error, InputError) else f"{arm.name} cannot be built: "
        raise InputError(f"{owner}{error}{sizes}") from error


def _key(arm: Arm, built: Encoding, training: Training) -> str:
    """Changes when the user's own encoding or posenc does, so that no stale trial is reused."""
    own = ""
    if arm.own is not None:
        with reproducible():
            own = fingerprint(arm.own, *built.modules(), repr(built), _probed(built, training))
    return file_name(arm.name, f"{arm.spec} {arm.by_time} {own} {__version__}")


def _probed(encoding: Encoding, training: Training) -> str:
    """What it does to a fixed input: that shows a changed constant, wherever it is kept."""
    torch.manual_seed(0)
    positions, x = torch.arange(_PROBED), torch.randn(1, _PROBED, training.dim)
    q = torch.randn(1, training.heads, _PROBED, training.dim // training.heads)
    outputs: list[Tensor | None] = []
    with suppress(Exception):  # a trial will report it
        outputs += [*encoding.rotate(q, q, positions), encoding.attention_bias(positions)]
        outputs.append(encoding.embed(x, positions, times=3600 * positions.double()))
    return " ".join(_summed(output) for output in outputs if output is not None)


def _summed(x: Tensor) -> str:
    """Coarse enough to be the same on any processor."""
    return f"{(x.detach().double().flatten() * torch.arange(x.numel()).cos()).sum():.4g}"


def _checked_model(bench: Bench, control: Arm) -> str:
    """Run the user's model once, and name it by its code and its layers."""
    task, sizes = bench.task, bench.task.sizes
    batch = next(task.training_batches(0, control.by_time))
    rows, tokens = batch.tokens.shape[:2]
    contract = (
        "A model factory is called as model(encoding, inputs=, outputs=, ...), and its module as "
        "module(tokens, positions, mask=, times=), which must give "
        f"{(rows, tokens, sizes.outputs)}."
    )
    try:
        with reproducible():
            model = build_model(control, sizes, task.training, bench.model, 0)
            outputs = as_forward(model)(batch)
            shape = tuple(outputs.shape)
    except Exception as error:
        raise InputError(f"The model raised {type(error).__name__}: {error} {contract}") from error
    if shape not in {(rows, n, sizes.outputs) for n in (tokens, sizes.read_last)}:
        raise InputError(f"The model gave {shape}. {contract}")
    return f"own-{fingerprint(bench.model, model, repr(model), _summed(outputs))[:8]}"


def _digest(data: Dataset) -> str:
    """Of what was read, so the same data under another file name or format is the same run."""
    digest = hashlib.sha256()
    for field in fields(data):
        part = getattr(data, field.name)
        if isinstance(part, np.ndarray):
            for start in range(0, len(part), _HASHED_ROWS):
                digest.update(part[start : start + _HASHED_ROWS].tobytes())
        elif field.name in ("content", "names", "labels", "step"):
            digest.update(part if isinstance(part, bytes) else repr(part).encode())
    return digest.hexdigest()
