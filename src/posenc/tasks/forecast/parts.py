"""The chronological split, and the scale that the training part gives."""

from itertools import count

import numpy as np
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note
from posenc.data.datasets import SeriesSet
from posenc.tasks.forms import is_dated, with_columns
from posenc.tasks.options import Split
from posenc.tasks.scaling import moments


def shares_a_clock(data: SeriesSet) -> bool:
    return len(data.names) > 1 and is_dated(data)


def find_borders(data: SeriesSet, split: Split) -> NDArray[np.int64]:
    """`(series, 4)`: the rows where training, validation and test begin, and where test ends.

    Dated series are all cut at the same moments, so that none trains on another's test period.
    """
    starts, lengths = data.bounds[:-1], np.diff(data.bounds)
    if shares_a_clock(data):
        times = np.unique(data.times) if split.counted else np.sort(data.times)
        split.check(len(times), "distinct times")
        taken = [
            np.add.reduceat(data.times < times[end], starts) if end < len(times) else lengths
            for end in split.ends(len(times))
        ]
        ends = np.stack(taken, axis=1)
    else:
        split.check(int(lengths.max()), "rows")
        ends = np.minimum([split.ends(length) for length in lengths], lengths[:, None])
    return np.column_stack((starts, starts[:, None] + ends))


def rows_needed(split: Split, lookback: int, horizon: int) -> int:
    """The length from which a series has a window in each of the three shares."""

    def fits(rows: int) -> bool:
        train, validation, test = split.ends(rows)
        return train >= lookback + horizon and min(validation - train, test - validation) >= horizon

    # Rounding lets some shorter lengths fit by luck, so count down from one that surely does.
    ample = max((lookback + horizon + 2) / split.parts[0], (horizon + 2) / min(split.parts[1:]))
    return next(rows + 1 for rows in count(int(ample), -1) if not fits(rows))


def training_rows(borders: NDArray[np.int64], rows: int) -> NDArray[np.bool_]:
    edges = np.zeros(rows + 1, dtype=np.int8)
    np.add.at(edges, borders[:, 0], 1)
    np.add.at(edges, borders[:, 1], -1)
    return edges.cumsum(dtype=np.int8)[:-1].astype(bool)


def varying_columns(
    data: SeriesSet, training: NDArray[np.bool_], named: bool
) -> tuple[SeriesSet, list[Note]]:
    """The data without the columns that give nothing to learn from, and a note for each."""
    faults = {}
    for name, column in zip(data.columns, data.values.T, strict=True):
        seen = training & ~np.isnan(column)
        if not seen.any():
            faults[name] = "has no readings in the training part"
        elif column.min(where=seen, initial=np.inf) == column.max(where=seen, initial=-np.inf):
            faults[name] = f"is constant ({column[seen.argmax()]:g}) in the training part"
    if not faults:
        return data, []
    if named or len(faults) == len(data.columns):
        name, fault = next(iter(faults.items()))
        raise InputError(
            f"Column {name!r} {fault}, so there is nothing to learn. "
            "Choose a column that varies with --target."
        )
    notes = [
        Note("Left out {column!r}, which {fault}", column=name, fault=fault)
        for name, fault in faults.items()
    ]
    return with_columns(data, tuple(name for name in data.columns if name not in faults)), notes


def find_scales(
    values: NDArray[np.float64], borders: NDArray[np.int64], lookback: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """The mean and the spread, `(series, columns)`, of each series over its training rows.

    A series with less than a lookback of those uses its first lookback, which is never forecast.
    So few rows may be unusually quiet, so it takes at least the median spread of the others, as
    does a series that is flat or empty.
    """
    mean = np.zeros((len(borders), values.shape[1]))
    spread = np.zeros_like(mean)
    for series, (start, validation, _, end) in enumerate(borders):
        rows = values[start : max(validation, min(start + lookback, end))]
        mean[series], spread[series] = moments(rows)
    trained = borders[:, 1] - borders[:, 0] >= lookback
    for column in spread.T:
        known = column[trained & (column > 0)]
        usual = np.median(known) if len(known) else 1
        column[(column == 0) | (~trained & (column < usual))] = usual
    return mean, spread
