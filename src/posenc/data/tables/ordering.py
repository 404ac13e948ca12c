"""Rows put end to end by series and in order of time, with repeated times merged."""

from dataclasses import dataclass
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note, Notes
from posenc.data.datasets import Others
from posenc.data.options import Merge, Options
from posenc.data.tables.groups import Groups


@dataclass(frozen=True)
class Ordered:
    values: NDArray[np.float64]
    others: Others
    times: NDArray[Any]
    bounds: NDArray[np.int64]
    notes: Notes


def put_in_order(
    arrays: Others, targets: list[str], times: NDArray[Any] | None, groups: Groups, options: Options
) -> Ordered:
    """Stack the `targets`. `arrays` is emptied on the way, so that none is held twice."""
    rows, codes = len(arrays[targets[0]]), groups.codes
    notes: Notes = ()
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
        times, order, notes = _by_time(times, order, codes, bounds)

    def take(name: str) -> Any:
        return arrays.pop(name) if order is None else arrays.pop(name)[order]

    if len(targets) == 1:
        values = take(targets[0])[:, None]
    else:
        values = np.empty((rows, len(targets)))
        for place, name in enumerate(targets):
            values[:, place] = take(name)
    others = {name: take(name) for name in list(arrays)}
    return _merged(Ordered(values, others, times, bounds, notes), options.repeats or "mean")


def _by_time(
    times: NDArray[Any],
    order: NDArray[np.intp] | None,
    codes: NDArray[np.int32] | None,
    bounds: NDArray[np.int64],
) -> tuple[NDArray[Any], NDArray[np.intp] | None, Notes]:
    grouped = times if order is None else times[order]
    back, on = grouped[1:] < grouped[:-1], grouped[1:] > grouped[:-1]
    back[bounds[1:-1] - 1] = on[bounds[1:-1] - 1] = False
    if not back.any():
        return grouped, order, ()
    del grouped
    was = "out of order" if on.any() else "newest first"
    order = np.argsort(times, kind="stable") if codes is None else np.lexsort((times, codes))
    return times[order], order, (Note("Sorted the rows by time; they were {was}", was=was),)


def _merged(rows: Ordered, how: Merge) -> Ordered:
    fresh = np.concatenate(([True], rows.times[1:] != rows.times[:-1]))
    fresh[rows.bounds[:-1]] = True
    if fresh.all():
        return rows
    shared = np.flatnonzero(~(fresh & np.append(fresh[1:], True)))
    for column in (*rows.values.T, *rows.others.values()):
        # Booleans and categories have no mean or sum.
        way = how if isinstance(column, np.ndarray) or how == "last" else "first"
        grouped = pd.Series(column[shared]).groupby(fresh[shared].cumsum())
        merged = grouped.sum(min_count=1) if way == "sum" else grouped.agg(way)
        column[shared[fresh[shared]]] = merged.array
    extra = np.flatnonzero(~fresh)
    example = rows.times[extra[0]]
    note = Note(
        "Merged {rows:#row} whose time repeats, such as {example}, by taking the {how}",
        flag="--repeats, " + ("--id, --time" if len(extra) > 0.1 * len(fresh) else "--timezone"),
        rows=len(extra),
        example=pd.Timestamp(example) if rows.times.dtype.kind == "M" else example,
        how=how,
    )
    others = {name: column[fresh] for name, column in rows.others.items()}
    bounds = rows.bounds - np.searchsorted(extra, rows.bounds)
    return Ordered(rows.values[fresh], others, rows.times[fresh], bounds, (*rows.notes, note))


def zone_named(zone: str) -> ZoneInfo:
    try:
        return ZoneInfo(zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"There is no time zone named {zone!r}. Give --timezone a name such as Europe/Berlin."
        ) from None


def to_utc(times: NDArray[Any], groups: Groups, zone: str) -> NDArray[Any]:
    """Clock times of `zone` in UTC. Of an hour that comes twice, the earlier rows are summer's."""
    rules = zone_named(zone)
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
    return zoned.tz_convert(None).to_numpy()
