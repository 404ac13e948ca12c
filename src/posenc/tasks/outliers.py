"""Lone wild readings, one of which would own the scale and the error, and so the verdict.

A reading's jump is its distance from the median of the five around it, which neither a trend nor a
lasting shift moves. It is an outlier if that is over five times the third-largest jump, and three
times the series' spread. So two may stand out together, but spikes that come thrice are data.
"""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeVar

import numpy as np
from scipy.ndimage import median_filter

from posenc.core.notes import Note
from posenc.data.datasets import Cases, SeriesSet
from posenc.tasks.batches import Array, Index
from posenc.tasks.forms import moment
from posenc.tasks.scaling import moments

_NEIGHBOURS = 5
_FAR = 5
_LONE = 2
_SPREADS = 3  # in a smooth series all jumps are small, and a lesser one than this owns nothing
_SERIES_FOR_ONE_MORE = 10  # the larger a panel, the more bad cells it may have
_SUSPECTS = 8  # of a series
_FEWEST_READINGS = 20
_MOST_NAMED = 5

Rows = slice | Index

_Data = TypeVar("_Data", SeriesSet, Cases)


def without_outliers(data: _Data, parts: Iterable[tuple[Rows, Rows]]) -> tuple[_Data, list[Note]]:
    """With each outlier made missing. `parts` has each series' rows before the test, and in it.

    The test's readings are judged against the earlier ones, and never the other way round.
    """
    parts, rows = list(parts), np.arange(len(data.values))
    found = [
        (int(row), column)
        for column, values in enumerate(data.values.T)
        for row in _outliers(values, rows, parts)
    ]
    if not found:
        return data, []
    values = data.values.copy()
    values[tuple(np.transpose(found))] = np.nan
    notes = [_note(data, row, column) for row, column in found[:_MOST_NAMED]]
    if more := len(found[_MOST_NAMED:]):
        notes.append(
            Note("Left out {more:,} more such readings", flag="--keep-outliers", more=more)
        )
    return replace(data, values=values), notes


def _outliers(values: Array, rows: Index, parts: list[tuple[Rows, Rows]]) -> Index:
    earlier, tested = [], []  # of each series: its suspects' rows, and their jumps on one scale
    for before, test in parts:
        suspects, jumps = _suspects(values[before])
        rest = np.delete(values[before], suspects)
        spread = moments(rest[:, None])[1][0]
        if spread and np.count_nonzero(~np.isnan(rest)) + len(suspects) >= _FEWEST_READINGS:
            usual = max(_bar(jumps, _LONE, 0), spread * _SPREADS / _FAR)
            earlier.append((rows[before][suspects], jumps / usual))
            suspects, jumps = _suspects(values[test])
            tested.append((rows[test][suspects], jumps / usual))
    found, bar, lone = [rows[:0]], 1.0, _LONE + len(earlier) // _SERIES_FOR_ONE_MORE
    for part in filter(None, (earlier, tested)):
        suspects, jumps = map(np.concatenate, zip(*part, strict=True))
        bar = _bar(jumps, lone, bar)
        found.append(suspects[jumps / _FAR > bar])
    return np.sort(np.concatenate(found))


def _suspects(values: Array) -> tuple[Index, Array]:
    """The places of the few largest jumps, and their sizes."""
    seen = np.flatnonzero(~np.isnan(values))
    if len(seen) < _NEIGHBOURS:
        return seen[:0], values[:0]
    readings = values[seen]
    jumps = np.abs(readings - median_filter(readings, _NEIGHBOURS, mode="mirror"))
    count = min(_SUSPECTS, len(seen))
    largest = jumps.argpartition(-count)[-count:]
    return seen[largest], jumps[largest]


def _bar(jumps: Array, lone: int, least: float) -> float:
    """The jump that follows the `lone` largest, once any far above it have been set aside."""
    falling = np.sort(jumps)[::-1]
    while len(falling) > lone + 1 and falling[0] / _FAR > max(falling[lone], least):
        falling = falling[1:]
    return max(float(falling[lone]), least) if len(falling) > lone else least


def _note(data: SeriesSet | Cases, row: int, column: int) -> Note:
    series = int(np.searchsorted(data.bounds, row, side="right")) - 1
    timed = data.times is not None and data.time_column
    return Note(
        "Left out {value:.7g} in {column!r}"
        + (" of {name!r}" if data.names[series] else "")
        + (" at {time}" if timed else " at reading {reading:,}")
        + ": it lies far from its neighbours, and nothing like it recurs",
        flag="--keep-outliers",
        value=data.values[row, column],
        column=data.columns[column],
        name=data.names[series],
        time=moment(data, row) if timed else None,
        reading=row - data.bounds[series] + 1,
    )
