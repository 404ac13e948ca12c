"""What a trial needs of a task. Forecasting, classification and text each fill it in."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from posenc.study.options import Training
from posenc.study.results import Metric, Sample, Tally, TaskName

Index = NDArray[np.int64]
Part = Literal["validation", "test"]

TOKENS_A_PASS = 4096  # when scoring; more no longer fits a core's cache


@dataclass(frozen=True)
class Sizes:
    """What a model must take and give."""

    inputs: int
    outputs: int
    length: int  # tokens in training
    vocabulary: int | None = None
    causal: bool = False
    read_last: int | None = None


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


@dataclass(frozen=True)
class View:
    """Which examples to score, and how to show them to the model."""

    part: Part
    seed: int = 0
    by_time: bool = True  # otherwise positions count rows
    stretch: int = 1  # times the training context
    shuffled: bool = False  # tokens move, and their positions stay
    most: int | None = None  # an even sample of the examples


class Losses(NamedTuple):
    """Sums over the targets of each example, `(B,)`."""

    total: Tensor
    targets: Tensor
    smooth: Tensor  # the total, or where that only counts errors, a loss that sees confidence


B = TypeVar("B", bound=Batch)
Forward = Callable[[Batch], Tensor]


class Task(ABC, Generic[B]):
    """Holds all that a worker needs, and is sent to each one once."""

    name: TaskName
    metric: Metric
    sizes: Sizes
    training: Training
    stretches: tuple[int, ...] = ()  # every longer context that is reported
    reachable: tuple[int, ...] = ()  # those that the data is long enough for
    stops_early: bool = True  # whether validation is large enough to pick a checkpoint on

    @abstractmethod
    def training_batches(self, seed: int, by_time: bool) -> Iterator[B]:
        """Endless, and the same for every encoding under one seed."""

    @abstractmethod
    def batches(self, view: View) -> Iterator[tuple[B, NDArray[np.int64]]]:
        """With the block of each example. Blocks are close to independent of each other."""

    @abstractmethod
    def objective(self, outputs: Tensor, batch: B) -> Tensor:
        """What training minimises."""

    @abstractmethod
    def losses(self, outputs: Tensor, batch: B) -> Losses:
        """What is scored; lower is better."""

    @abstractmethod
    def sample(self, part: Part) -> Sample:
        """How much of the part is scored."""

    @abstractmethod
    def baselines(self) -> dict[str, dict[Part, Tally]]:
        """The losses of the simple methods, on the same examples and blocks."""

    def notes(self) -> list[str]:
        """Where only a sample is scored, that is said."""
        items = "cases" if self.name == "classify" else "windows"
        parts: tuple[Part, ...] = ("validation", "test")
        return [
            f"Scoring 1 in {sample.stride} of the {sample.available:,} {part} {items}, the same "
            "for every encoding (--max-windows)."
            for part in parts
            if (sample := self.sample(part)).stride > 1
        ]


def tally(blocks: NDArray[np.int64], total: NDArray[Any], targets: NDArray[Any]) -> Tally:
    counts = np.bincount(blocks, targets)
    return Tally(
        totals=tuple(np.bincount(blocks, total)[counts > 0].tolist()),
        counts=tuple(counts[counts > 0].tolist()),
    )


def evenly(count: int, most: int | None) -> NDArray[np.int64]:
    """At most `most` of `0..count-1`, spread evenly."""
    if most is None or count <= most:
        return np.arange(count)
    return np.linspace(0, count - 1, most).astype(np.int64)


def in_passes(examples: NDArray[np.int64], tokens: int) -> Iterator[NDArray[np.int64]]:
    size = max(1, TOKENS_A_PASS // tokens)
    return (examples[start : start + size] for start in range(0, len(examples), size))


def epochs(count: int, size: int, rng: np.random.Generator) -> Iterator[NDArray[np.int64]]:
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
