"""How far apart the rows of series stored end to end lie, and what that means for positions."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.steps import Step
from posenc.tasks.options import Positions

UNEVEN_SHARE = 0.05  # of the steps; above it, real time is compared with row number

_JITTER = 0.1  # of a step; a logger's clock wobbles by less
_CHUNK = 1 << 20


def strides(times: NDArray[Any], bounds: NDArray[np.int64], step: Step) -> NDArray[np.float64]:
    """How many steps each row lies after the one before it; 1 for the first of a series."""
    apart = np.ones(len(times))
    for start in range(1, len(times), _CHUNK):
        stop = min(start + _CHUNK, len(times))
        apart[start:stop] = step.count(times[start:stop], times[start - 1 : stop - 1])
    apart[bounds[:-1]] = 1
    return apart


def is_uneven(apart: NDArray[np.float64]) -> NDArray[np.bool_]:
    return (apart < 1 - _JITTER) | (apart > 1 + _JITTER)


def default_positions(uneven_share: float) -> Positions:
    return "both" if uneven_share > UNEVEN_SHARE else "time"


def unix_seconds(times: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((times - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
