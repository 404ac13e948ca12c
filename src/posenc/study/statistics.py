"""Means and paired differences, with the luck of the seeds and of the blocks both counted.

The losses of one encoding form a table of seeds by blocks. Both are random samples, so the
variance of the table's mean has a part from each, found from the mean squares of a two-way
analysis of variance, with Satterthwaite's degrees of freedom.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from posenc.study.results import Tally

LEVEL = 0.05


@dataclass(frozen=True)
class Estimate:
    mean: float
    error: float  # standard error; infinite when nothing shows the spread
    freedom: float

    @property
    def p(self) -> float:
        """Two-sided, against a true mean of 0."""
        if self.error == 0:
            return float(self.mean == 0)
        return float(2 * stats.t.sf(abs(self.mean) / self.error, self.freedom))

    @property
    def interval(self) -> tuple[float, float] | None:
        if np.isinf(self.error):
            return None
        reach = self.error * float(stats.t.isf(LEVEL / 2, self.freedom))
        return self.mean - reach, self.mean + reach


def estimate(seeds: Sequence[Tally]) -> Estimate:
    """The mean loss of one encoding, from a tally for each seed."""
    return _two_way(np.array([t.totals for t in seeds]), np.array([t.counts for t in seeds]))


def difference(seeds: Sequence[Tally], others: Sequence[Tally]) -> Estimate:
    """The first's loss less the other's, paired by seed and by block. A baseline has one tally."""
    totals = np.array([t.totals for t in seeds]) - np.array([t.totals for t in others])
    return _two_way(totals, np.array([t.counts for t in seeds]))


def holm(p_values: Sequence[float]) -> list[float]:
    """Corrected so that the chance of any false finding among them all stays at the level."""
    order = np.argsort(p_values)
    stepped = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return [float(min(p, 1)) for p in stepped[np.argsort(order)]]


def _two_way(totals: NDArray[np.float64], counts: NDArray[np.float64]) -> Estimate:
    seeds, blocks = totals.shape
    mean = float((totals.sum(axis=1) / counts.sum(axis=1)).mean())
    # Blocks differ in size, so each counts by how far its total lies from its share of the mean.
    table = (totals - mean * counts) / counts.mean(axis=1, keepdims=True)
    by_seed, by_block = table.mean(axis=1, keepdims=True), table.mean(axis=0, keepdims=True)
    sources = [
        (blocks * np.square(by_seed).sum(), seeds - 1),
        (seeds * np.square(by_block).sum(), blocks - 1),
        (np.square(table - by_seed - by_block).sum(), (seeds - 1) * (blocks - 1)),
    ]
    squares = [(float(total) / freedom, freedom) for total, freedom in sources if freedom]
    if not squares:
        return Estimate(mean, np.inf, 1)
    if len(squares) == 3:
        # Seeds and blocks each hold the residual once; neither counts for less than nothing.
        residual, residual_freedom = squares.pop()
        squares = [(square, freedom) for square, freedom in squares if square > residual]
        squares.append(((1 - len(squares)) * residual, residual_freedom))
    variance = sum(square for square, _ in squares)
    if variance <= 0:
        return Estimate(mean, 0, 1)
    freedom = variance**2 / sum(square**2 / freedom for square, freedom in squares)
    freedom = max(freedom, min(own for _, own in squares))
    return Estimate(mean, float(np.sqrt(variance / table.size)), freedom)
