"""Rows put end to end by series and in order of time, with repeated times merged."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import counted
from posenc.data.options import Options
from posenc.data.tables.columns import Column
from posenc.data.tables.groups import Groups


@dataclass(frozen=True)
class Ordered:
    values: NDArray[np.float64]
    times: NDArray[Any]
    bounds: NDArray[np.int64]


def put_in_order(
    targets: list[Column],
    times: NDArray[Any] | None,
    groups: Groups,
    options: Options,
    notes: list[str],
) -> Ordered:
    """Stack `targets`, whose numbers are given up on the way so that none is held twice."""
    rows, codes = targets[0].rows, groups.codes
    order = None
    bounds = np.array([0, rows])
    if codes is not None:
        bounds = np.concatenate(([0], np.bincount(codes).cumsum()))
        if (codes[1:] < codes[:-1]).any():
            order = np.argsort(codes, kind="stable")
    if times is None:
        times = np.arange(rows)
        if codes is not None:
            times -= np.repeat(bounds[:-1], np.diff(bounds))
    else:
        times, order = _by_time(times, order, codes, bounds, notes)

    values = np.empty((rows, len(targets))) if len(targets) > 1 else np.empty(0)
    for place, column in enumerate(targets):
        numbers, column.numbers, column.cells = np.asarray(column.numbers), None, None
        numbers = numbers if order is None else numbers[order]
        if len(targets) > 1:
            values[:, place] = numbers
        else:
            values = numbers[:, None]
    return _merged(Ordered(values, times, bounds), options, notes)


def _by_time(
    times: NDArray[Any],
    order: NDArray[np.intp] | None,
    codes: NDArray[np.int32] | None,
    bounds: NDArray[np.int64],
    notes: list[str],
) -> tuple[NDArray[Any], NDArray[np.intp] | None]:
    grouped = times if order is None else times[order]
    back, on = grouped[1:] < grouped[:-1], grouped[1:] > grouped[:-1]
    back[bounds[1:-1] - 1] = on[bounds[1:-1] - 1] = False
    if not back.any():
        return grouped, order
    del grouped
    notes.append(
        f"Sorted the rows by time; they were {'out of order' if on.any() else 'newest first'}."
    )
    order = np.argsort(times, kind="stable") if codes is None else np.lexsort((times, codes))
    return times[order], order


def _merged(rows: Ordered, options: Options, notes: list[str]) -> Ordered:
    fresh = np.concatenate(([True], rows.times[1:] != rows.times[:-1]))
    fresh[rows.bounds[:-1]] = True
    if fresh.all():
        return rows
    shared = np.flatnonzero(~(fresh & np.append(fresh[1:], True)))
    how = options.repeats or "mean"
    grouped = pd.DataFrame(rows.values[shared]).groupby(fresh[shared].cumsum())
    merged = grouped.sum(min_count=1) if how == "sum" else grouped.agg(how)
    rows.values[shared[fresh[shared]]] = merged.to_numpy()
    extra = np.flatnonzero(~fresh)
    example = rows.times[extra[0]]
    example = pd.Timestamp(example).isoformat(" ") if rows.times.dtype.kind == "M" else example
    cause = "--id, --time" if len(extra) > 0.1 * len(fresh) else "--timezone"
    notes.append(
        f"Merged {counted(len(extra), 'row')} whose time repeats, such as {example}, by taking "
        f"the {how} (--repeats, {cause})."
    )
    bounds = rows.bounds - np.searchsorted(extra, rows.bounds)
    return Ordered(rows.values[fresh], rows.times[fresh], bounds)


def to_utc(times: NDArray[Any], groups: Groups, zone: str, notes: list[str]) -> NDArray[Any]:
    """Clock times of `zone` in UTC. Of an hour that comes twice, the earlier rows are summer's."""
    try:
        rules = ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"There is no time zone named {zone!r}. Give --timezone a name such as Europe/Berlin."
        ) from None
    if times.dtype.kind != "M":
        raise InputError("--timezone needs dates, but the times are plain numbers. Leave it out.")
    newest_first = (times[1:] < times[:-1]).mean() > 0.5 if len(times) > 1 else False
    keys = pd.DataFrame({"time": times, "series": 0 if groups.codes is None else groups.codes})
    summer = ~keys.duplicated(keep="last" if newest_first else "first").to_numpy()
    zoned = pd.DatetimeIndex(times).tz_localize(rules, ambiguous=summer, nonexistent="NaT")
    if zoned.hasnans:
        raise InputError(
            f"The clocks of {zone} skipped {pd.Timestamp(times[zoned.isna()][0])}, so the times "
            "are not in that zone. Change or leave out --timezone."
        )
    notes.append(f"Converted the times from {zone} to UTC.")
    return zoned.tz_convert(None).to_numpy()
