"""The nearest-neighbour baseline."""

import numpy as np
from numpy.typing import NDArray

from posenc.study.batches import evenly, in_passes
from posenc.study.classify.frames import Frames

_MOST_VALUES = 30_000_000


def nearest_labels(
    frames: Frames, known: NDArray[np.int64], cases: NDArray[np.int64]
) -> NDArray[np.int64]:
    """The label of the known case at the least Euclidean distance, on standardised values.

    Cases are stretched to one length, and their missing values interpolated.
    """
    length = max(1, int(np.median(frames.lengths[known])))
    known = known[evenly(len(known), max(100, _MOST_VALUES // (length * frames.values.shape[1])))]
    examples = _resampled(frames, known, length)
    sizes = np.square(examples).sum(axis=1)
    nearest = [
        (sizes - 2 * _resampled(frames, some, length) @ examples.T).argmin(axis=1)
        for some in in_passes(cases, 16)
    ]
    return np.asarray(frames.labels[known[np.concatenate(nearest)]])


def _resampled(frames: Frames, cases: NDArray[np.int64], length: int) -> NDArray[np.float64]:
    flat = np.zeros((len(cases), frames.values.shape[1], length))
    for row, start, size in zip(flat, frames.starts[cases], frames.lengths[cases], strict=True):
        points = np.linspace(0, size - 1, length)
        for channel, readings in zip(row, frames.values[start : start + size].T, strict=True):
            if len(seen := np.flatnonzero(~np.isnan(readings))):
                channel[:] = np.interp(points, seen, readings[seen])
    return flat.reshape(len(cases), -1)
