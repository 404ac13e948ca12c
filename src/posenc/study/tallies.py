"""Losses summed over blocks of examples: all that the statistics need of a trial."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Tally:
    """The summed loss and the number of targets in each block."""

    totals: tuple[float, ...]
    counts: tuple[float, ...]

    @property
    def mean(self) -> float:
        return sum(self.totals) / sum(self.counts)


def tally(blocks: NDArray[np.int64], total: NDArray[Any], targets: NDArray[Any]) -> Tally:
    """From each example's block, summed loss and number of targets. Empty blocks are left out."""
    counts = np.bincount(blocks, targets)
    return Tally(
        totals=tuple(np.bincount(blocks, total)[counts > 0].tolist()),
        counts=tuple(counts[counts > 0].tolist()),
    )


def mean_if_known(values: Sequence[float | None]) -> float | None:
    """None unless every value is known, so that no mean is of the easier ones alone."""
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if len(known) == len(values) else None
