"""The level and the size of readings, some of which are missing."""

import numpy as np
from numpy.typing import NDArray


def moments(rows: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the spread of each column; 0 for an empty one, and no spread for a flat one."""
    seen = ~np.isnan(rows)
    readings = np.maximum(seen.sum(axis=0), 1)
    mean = rows.sum(axis=0, where=seen) / readings
    squares = np.abs(rows - mean)
    size = squares.max(axis=0, where=seen, initial=1e-300)  # so that no square leaves the range
    squares /= size
    squares *= squares
    spread = size * np.sqrt(squares.sum(axis=0, where=seen) / readings)
    return mean, np.where(spread > 1e-14 * np.abs(mean), spread, 0)
