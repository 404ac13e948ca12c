"""Prediction intervals, calibrated on validation errors (split conformal prediction).

An interval reaches to either side by the window's own spread, times a factor for how far ahead
the step lies, times a factor for the column and the level.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from posenc.core.errors import InputError

LEVELS = (0.5, 0.8, 0.9, 0.95)
LEVEL = 0.9

_FEWEST_ERRORS = 20  # for a column to have factors of its own
_LEAST_SPREAD = 0.05  # of the series' own, so that a flat window is still given some room


@dataclass(frozen=True)
class Intervals:
    by_step: tuple[float, ...]
    by_level: dict[str, tuple[float, ...]]  # one factor for each column

    def reach(
        self, spread: NDArray[np.float32], columns: NDArray[np.int64], level: float
    ) -> NDArray[np.float64]:
        """`(B, horizon)` in standardised units, for windows of `spread` `(B, 1)`."""
        if str(level) not in self.by_level:
            raise InputError(f"--level must be one of {', '.join(self.by_level)}, got {level}.")
        factors = np.array(self.by_level[str(level)])[columns, None]
        return np.asarray(np.maximum(spread, _LEAST_SPREAD) * factors * self.by_step)


def calibrate(
    errors: NDArray[np.float32], spread: NDArray[np.float32], columns: NDArray[np.int64], count: int
) -> Intervals:
    """From the `errors` `(B, horizon)`, NaN where a target is missing, of `count` columns."""
    sizes = np.abs(errors) / np.maximum(spread, _LEAST_SPREAD)
    overall = max(float(np.nanmean(sizes)), 1e-9)
    seen = ~np.isnan(sizes)
    # One more error of the overall size steadies a step that has few or none.
    by_step = (sizes.sum(axis=0, where=seen, dtype=np.float64) + overall) / (seen.sum(axis=0) + 1)
    sizes = sizes / by_step
    factors = []
    for column in range(count):
        own = sizes[columns == column][seen[columns == column]]
        pool = own if len(own) >= _FEWEST_ERRORS else sizes[seen]
        ranks = np.minimum(np.array(LEVELS) * (1 + 1 / len(pool)), 1)
        factors.append(np.quantile(pool, ranks, method="higher").tolist())
    by_level = dict(zip(map(str, LEVELS), zip(*factors, strict=True), strict=True))
    return Intervals(tuple(by_step.tolist()), by_level)
