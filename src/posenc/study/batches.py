"""What a model is given, and the ways of dealing examples into batches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Index = NDArray[np.int64]

_TOKENS_A_PASS = 4096  # when scoring; more no longer fits a core's cache


@dataclass(frozen=True)
class Batch:
    tokens: Tensor  # (B, T, inputs), or ids (B, T)
    positions: Tensor  # (T,) or (B, T)
    mask: Tensor | None  # (B, T); None when every token is real
    times: Tensor | None  # (B, T), Unix seconds
    targets: Tensor

    def to(self, device: torch.device) -> Self:
        parts = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: x.to(device) for name, x in parts.items() if x is not None})


Forward = Callable[[Batch], Tensor]  # a model's outputs, (B, T, outputs)


def evenly(count: int, most: int | None) -> Index:
    """At most `most` of `0..count-1`, spread evenly."""
    if most is None or count <= most:
        return np.arange(count)
    return np.linspace(0, count - 1, most).astype(np.int64)


def in_passes(examples: Index, tokens: int) -> Iterator[Index]:
    """As many examples at a time as suit one forward pass, if each has `tokens`."""
    size = max(1, _TOKENS_A_PASS // tokens)
    return (examples[start : start + size] for start in range(0, len(examples), size))


def epochs(count: int, size: int, rng: np.random.Generator) -> Iterator[Index]:
    """Endless batches of `0..count-1`, each example once before any comes again."""
    waiting = np.empty(0, dtype=np.int64)
    while True:
        while len(waiting) < size:
            waiting = np.concatenate((waiting, rng.permutation(count)))
        yield waiting[:size]
        waiting = waiting[size:]


def as_tokens(values: NDArray[np.float32]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Readings `(B, T, n)` as tokens `(B, T, 2n)` that flag what is missing, and which are real."""
    missing = np.isnan(values)
    tokens = np.concatenate((np.where(missing, 0, values), missing), axis=-1, dtype=np.float32)
    return tokens, ~np.asarray(missing.all(axis=-1))


def as_positions(positions: NDArray[np.float64]) -> Tensor:
    """Whole positions as integers, since a table takes no others."""
    whole = np.rint(positions)
    return torch.from_numpy(whole.astype(np.int64) if (whole == positions).all() else positions)
