"""What a trial needs of a task. Forecasting, classification and text each fill it in."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from torch import Tensor

from posenc.data.options import TaskName
from posenc.study.batches import Batch, Index
from posenc.study.options import Training
from posenc.study.results import PARTS, Metric, Part, Sample
from posenc.study.tallies import Tally


@dataclass(frozen=True)
class Sizes:
    """What a model must take and give."""

    inputs: int
    outputs: int
    length: int  # tokens in training
    vocabulary: int | None = None
    causal: bool = False
    read_last: int | None = None  # only so many of the last tokens need an output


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


_Batch = TypeVar("_Batch", bound=Batch)


class Task(ABC, Generic[_Batch]):
    """Holds all that a worker needs, and is sent to each one once."""

    name: TaskName
    metric: Metric
    sizes: Sizes
    training: Training
    stretches: tuple[int, ...] = ()  # every longer context that is reported
    reachable: tuple[int, ...] = ()  # those that the data is long enough for
    stops_early: bool = True  # whether validation is large enough to pick a checkpoint on

    @abstractmethod
    def training_batches(self, seed: int, by_time: bool) -> Iterator[_Batch]:
        """Endless, and the same for every encoding under one seed."""

    @abstractmethod
    def batches(self, view: View) -> Iterator[tuple[_Batch, Index]]:
        """With the block of each example. Blocks are close to independent of each other."""

    @abstractmethod
    def objective(self, outputs: Tensor, batch: _Batch) -> Tensor:
        """What training minimises."""

    @abstractmethod
    def losses(self, outputs: Tensor, batch: _Batch) -> Losses:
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
        return [
            f"Scoring 1 in {sample.stride} of the {sample.available:,} {part} {items}, the same "
            "for every encoding (--max-windows)."
            for part in PARTS
            if (sample := self.sample(part)).stride > 1
        ]
