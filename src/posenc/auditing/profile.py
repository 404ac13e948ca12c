"""What is known of a model before any check runs."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from posenc.auditing.batches import Batch, is_increasing
from posenc.auditing.findings import percent
from posenc.auditing.frequencies import StoredFrequencies
from posenc.auditing.sampler import Sampler

_COARSE = 1e-3  # noise above this is that of half precision, or of sampling


@dataclass(frozen=True)
class Noise:
    """How much the output moves, relative to its size, when nothing of substance changes."""

    dtype: torch.dtype  # the coarsest that the model computes in
    rounding: float
    randomness: float  # between two calls with different seeds

    @property
    def level(self) -> float:
        return max(self.rounding, self.randomness)

    @property
    def is_coarse(self) -> bool:
        """Whether a weak but real use of position could hide in it."""
        return self.level > _COARSE

    @property
    def floor(self) -> float:
        """A change that had to happen did not, if it is below this."""
        return 3 * self.level

    @property
    def tolerance(self) -> float:
        """A change that must not happen did, if it is above this."""
        return max(min(30 * self.level, 10 * _COARSE), self.floor)

    def against(self, change: float) -> str:
        """A change in words. One that reads as slight is set beside the noise."""
        if change >= 0.01:
            return percent(change)
        return f"{percent(change)}, which is {change / self.level:,.0f} times its rounding noise"


@dataclass(frozen=True)
class PositionArgument:
    """An argument that gives the model each token's position or time."""

    name: str
    given: bool  # by the example; if not, the audit counts from `start`
    start: int = 0
    dtype: torch.dtype = torch.long
    effect: float | None = None  # of other spacings; None if the model raised on them all
    used: bool = False

    def values(self, batch: Batch) -> Tensor:
        if self.name in batch.positions:
            return batch.positions[self.name]
        return (self.start + torch.arange(batch.length)).to(self.dtype).expand(batch.rows, -1)

    def explicit(self, batch: Batch) -> Batch:
        """`batch` with this argument passed, rather than left to the model's default."""
        return batch.with_positions(self.name, self.values(batch))


@dataclass(frozen=True)
class Profile:
    """The inputs that a model takes, and how it answers them."""

    sampler: Sampler
    base: Batch  # the small batch from which the checks start
    any_rows: bool  # whether it takes batches of other sizes
    fewest_rows: int  # the size of batch for long inputs: 1, if it takes that
    length_step: int | None  # the least change of length that it takes; None if it takes none
    reference: Tensor  # the output for `base`
    seconds: float  # that one call on `base` takes
    noise: Noise
    frequencies: tuple[StoredFrequencies, ...]
    max_positions: int | None  # as its config declares
    from_library: bool  # whose models all have the same arguments, whichever of them they use
    declares_bidirectional: bool  # by its config, though it may have a decoder's cache
    cross_axes: tuple[int, ...]  # of an image's `base.tokens`: where its other positions run
    # How tokens affect each other's outputs. It is unknown if the model raises on other tokens.
    mixing: Literal["causal", "not causal", "none", "unknown"] = "unknown"
    positions: tuple[PositionArgument, ...] = ()

    @property
    def is_causal(self) -> bool:
        return self.mixing == "causal"

    @property
    def steps(self) -> int:
        """How many places `base` has: its length, or an image's pixels."""
        return math.prod(self.base.tokens.shape[axis] for axis in (1, *self.cross_axes))

    @property
    def three_rows(self) -> Batch:
        """Enough rows to move them about, if the model takes that many; otherwise `base`."""
        return self.sampler.repeat(3, self.base.length) if self.any_rows else self.base

    @property
    def shiftable_positions(self) -> list[PositionArgument]:
        """Those that the model uses and that count upwards."""
        return [arg for arg in self.positions if arg.used and is_increasing(arg.values(self.base))]
