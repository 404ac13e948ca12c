"""Prediction intervals, calibrated on the latest errors (conformal prediction, rolling).

An interval reaches to either side by a power of the window's own spread, times a factor for how far
ahead the step lies, times a factor for the column and the level.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from posenc.core.errors import InputError
from posenc.tasks.batches import Array, Index

LEVELS = (0.5, 0.8, 0.9, 0.95)
LEVEL = 0.9

_FEWEST_ERRORS = 20  # for a column to have factors of its own
_LEAST_SPREAD = 0.05  # of the series' own, so that a flat window is still given some room
_POWER = 0.5  # a window's spread is a noisy guide to its errors
_PERIODS = 8  # of the test; each is given intervals anew


class Misses(NamedTuple):
    """A predictor's errors on `B` examples."""

    errors: Array  # (B, horizon); NaN where a target is missing
    spread: Array  # (B, 1), of the window
    columns: Index
    made: Array  # when the forecast was made, on a clock that all series share
    due: Array  # when its last target came in

    def of(self, examples: Array) -> "Misses":
        return Misses(*(part[examples] for part in self))


@dataclass(frozen=True)
class Intervals:
    by_step: tuple[float, ...]
    by_level: dict[str, tuple[float, ...]]  # one factor for each column
    power: float = 1
    usual_spread: float = 1  # of a window

    def reach(self, spread: Array, columns: Index, level: float) -> Array:
        """`(B, horizon)` in standardised units, for windows of `spread` `(B, 1)`."""
        if str(level) not in self.by_level:
            raise InputError(f"--level must be one of {', '.join(self.by_level)}, got {level}.")
        factors = np.array(self.by_level[str(level)])[columns, None]
        return np.asarray(np.maximum(spread, _LEAST_SPREAD) ** self.power * factors * self.by_step)


def roll(validation: Misses, test: Misses, columns: int) -> list[tuple[float, Intervals]]:
    """The intervals in force from each of some moments on. The last begin when the test is over.

    Each rests on as many errors as validation has: the latest that had come in by its moment.
    """
    every = Misses(*map(np.concatenate, zip(validation, test, strict=True)))
    order = np.argsort(every.due, kind="stable")
    count, shares = len(validation.due), np.arange(_PERIODS) / _PERIODS
    moments = [*np.unique(np.quantile(test.made, shares, method="lower")), np.inf]
    known = (order[(order < count) | (every.due[order] <= moment)] for moment in moments)
    return [
        (moment, _calibrated(every.of(examples[-count:]), columns))
        for moment, examples in zip(moments, known, strict=True)
    ]


def _calibrated(misses: Misses, columns: int) -> Intervals:
    spread = np.maximum(misses.spread, _LEAST_SPREAD)
    sizes = np.abs(misses.errors) / spread**_POWER
    seen = ~np.isnan(sizes)
    overall = max(float(sizes.sum(where=seen) / max(seen.sum(), 1)), 1e-9)
    # One more error of the overall size steadies a step that has few or none.
    by_step = (sizes.sum(axis=0, where=seen, dtype=np.float64) + overall) / (seen.sum(axis=0) + 1)
    sizes = sizes / by_step
    factors = []
    for column in range(columns):
        own = sizes[misses.columns == column]
        own = own[~np.isnan(own)]
        pool = own if len(own) >= _FEWEST_ERRORS else sizes[seen]
        ranks = np.minimum(np.array(LEVELS) * (1 + 1 / len(pool)), 1)
        factors.append(np.quantile(pool, ranks, method="higher").tolist())
    by_level = dict(zip(map(str, LEVELS), zip(*factors, strict=True), strict=True))
    return Intervals(tuple(by_step.tolist()), by_level, _POWER, float(np.median(spread)))
