"""Which columns name the series, and which hold the readings."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.data.cells import probe
from posenc.data.names import (
    declined,
    listed,
    match,
    mentions_time,
    part_of,
    says_counter,
    says_id,
    stem,
    vocabulary,
)
from posenc.data.options import Options
from posenc.data.tables.columns import Column, Columns
from posenc.data.values.epochs import guess_format
from posenc.errors import InputError

Codes = NDArray[np.int32]

_JUDGED_ROWS = 200_000
_MOST_ID_COLUMNS = 3
_ALSO_READINGS = vocabulary("min mm mn sec hr he mi an ar da")  # minimum, millimetres, heart rate


@dataclass(frozen=True)
class Groups:
    codes: Codes | None = None  # each row's series; None when there is only one
    names: tuple[str, ...] = ("",)
    columns: tuple[str, ...] = ()


def group_by(columns: list[Column]) -> Groups:
    codes, names = columns[0].groups()
    for column in columns[1:]:
        more, labels = column.groups()
        places, pairs = pd.factorize(codes.astype(np.int64) * len(labels) + more)
        codes = places.astype(np.int32)
        names = [f"{names[pair // len(labels)]}/{labels[pair % len(labels)]}" for pair in pairs]
    return Groups(codes, tuple(names), tuple(column.name for column in columns))


def find_groups(
    columns: Columns, times: NDArray[Any] | None, options: Options, notes: list[str]
) -> Groups:
    """The series of a long table. `columns` are those that do not tell the time."""
    if declined(options.id, columns):
        return Groups()
    if options.id:
        return group_by([columns[name] for name in match(options.id, columns)])
    wanted = match([name for name in options.target if name in columns], columns)
    numeric = sum(column.kind == "number" for column in columns.values())
    candidates = [
        column
        for name, column in columns.items()
        if name not in wanted
        and (column.kind == "text" or (numeric > 1 and column.is_whole()))
        and part_of(name) is None
    ]
    candidates.sort(key=lambda column: (not says_id(column.name), column.kind != "text"))
    chosen = _telling_apart(candidates, times) if candidates and times is not None else []
    chosen = chosen or _evident(candidates, columns, times)
    if not chosen:
        return Groups()
    groups = group_by(chosen)
    notes.append(
        f"Split the rows into {len(groups.names):,} series by {listed(groups.columns)} (--id)."
    )
    return groups


def _telling_apart(candidates: list[Column], times: NDArray[Any]) -> list[Column]:
    """The fewest columns that tell apart the rows of one time."""
    if (times[1:] > times[:-1]).all():
        return []
    rows: Any = slice(None)
    if len(times) > _JUDGED_ROWS:  # every row of some of the times
        ticks = np.random.default_rng(0).choice(times, 20_000)
        rows = np.flatnonzero(pd.Series(times, copy=False).isin(ticks))[: 10 * _JUDGED_ROWS]
    keys, ticks = pd.factorize(times[rows], sort=True)
    repeats = len(keys) - len(ticks)
    if repeats < 0.1 * len(keys):
        return []  # a change of clocks or a slip, which a column such as CET/CEST also explains
    coded = []
    for column in candidates:
        codes, names = column.groups()
        if 1 < len(names) <= len(times) / 2 and (
            says_id(column.name) or _runs_on(column, codes[rows], keys)
        ):
            coded.append((column, codes[rows], len(names)))
    chosen: list[Column] = []
    left = repeats
    while coded and len(chosen) < _MOST_ID_COLUMNS and left > 0.02 * repeats:
        splits = [pd.factorize(keys * count + codes) for _, codes, count in coded]
        best = max(range(len(coded)), key=lambda n: round(len(splits[n][1]) / len(keys), 2))
        if len(keys) - len(splits[best][1]) > 0.97 * left:
            break
        keys, left = splits[best][0], len(keys) - len(splits[best][1])
        chosen.append(coded.pop(best)[0])
    return chosen if left < 0.2 * repeats or any(says_id(c.name) for c in chosen) else []


def _runs_on(column: Column, codes: Codes, ticks: NDArray[Any]) -> bool:
    """Whether a value that occurs at one time occurs at the next, as ids do and payees do not."""
    pairs, counts = np.unique(
        codes.astype(np.int64) * (ticks.max() + 2) + ticks, return_counts=True
    )
    share = (np.diff(pairs) == 1).sum() / max(len(pairs) - len(np.unique(codes)), 1)
    if column.kind == "text":
        return bool(share > 0.5)
    # A reading with few values recurs as well, but not equally often at each time.
    return bool(share > 0.7 and np.bincount(counts).max() > 0.9 * len(counts))


def _evident(
    candidates: list[Column], columns: Columns, times: NDArray[Any] | None
) -> list[Column]:
    """A column that names series whose times do not coincide."""
    for column in candidates:
        named = says_id(column.name)
        if not named and (column.kind != "text" or times is None):
            continue
        if not named and len(set(probe(column.text()))) > 50:
            continue
        codes, names = column.groups()
        if not 1 < len(names) <= len(codes) / 3:
            continue
        changes = codes[1:] != codes[:-1]
        if times is not None and changes.sum() == len(names) - 1:
            back = times[1:] < times[:-1]
            if (back[changes] != (back.mean() > 0.5)).mean() >= 0.5:
                return [column]  # time starts again with each name
        if named or _interleaves(codes[:_JUDGED_ROWS], column, columns):
            return [column]
    return []


def _interleaves(codes: Codes, key: Column, columns: Columns) -> bool:
    """Whether the readings jump between rows, and run smoothly once split by `codes`."""
    readings = next(
        (c.numbers for c in columns.values() if c is not key and c.kind == "number"), None
    )
    if readings is None or (codes[1:] != codes[:-1]).mean() < 0.3:
        return False
    readings, order = readings[: len(codes)], np.argsort(codes, kind="stable")
    within = np.abs(np.diff(readings[order]))[np.diff(codes[order]) == 0]
    return bool(4 * np.nansum(within) < np.nansum(np.abs(np.diff(readings))))


def named_targets(columns: Columns, others: Columns, options: Options) -> list[str]:
    """The columns of `--target`, which must be numbers and among `others`."""
    names = match(options.target, columns)
    for name in names:
        if name not in others:
            raise InputError(
                f"Column {name!r} holds the time, the id or the label, so it cannot be a target. "
                "Choose another with --target."
            )
        if others[name].numbers is None:
            example = listed(map(str, probe(others[name].text(), 4)[:2]))
            raise InputError(
                f"Column {name!r} is not numeric: it holds {example}. Choose another with "
                "--target, or name the words that mean no reading with --missing."
            )
    return names


def default_targets(
    source: str, columns: Columns, times: NDArray[Any] | None, groups: Groups, notes: list[str]
) -> list[str]:
    reasons = {name: _unfit(column, times, groups) for name, column in columns.items()}
    targets = [name for name, reason in reasons.items() if reason is None]
    targets = targets or [name for name, reason in reasons.items() if reason == "a row number"][-1:]
    left_out = {
        reason: [name for name in columns if reasons[name] == reason and name not in targets]
        for reason in reasons.values()
    }
    account = "; ".join(f"{listed(names)} ({why})" for why, names in left_out.items() if names)
    if not targets:
        raise InputError(
            f"{source} has no column of numbers that vary. It has {account or 'only times'}. "
            "Name one with --target, or check --separator, --header and --decimal."
        )
    if account:
        notes.append(f"Did not use {account} (--target).")
    return targets


def _unfit(column: Column, times: NDArray[Any] | None, groups: Groups) -> str | None:
    """Why a column is no default target."""
    values = column.numbers
    if values is None:
        return "text" if column.kind == "text" else "times"
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        return "empty"
    if low == high:
        return "constant"
    if groups.codes is not None and len(groups.names) < len(values):
        each = np.full(len(groups.names), np.nan)
        each[groups.codes] = values
        if not any(
            (~np.isnan(v) & (v != each[c])).any()
            for v, c in ((values[:5000], groups.codes[:5000]), (values, groups.codes))
        ):
            return "constant in each series"
    if _is_calendar(column, values, times):
        return "calendar"
    if says_counter(column.name) and column.is_whole():
        rising = np.diff(values[:_JUDGED_ROWS])
        shuffled = high - low + 1 == len(values) and len(np.unique(values)) == len(values)
        filtered = column.name in ("0", "index", "Unnamed: 0") and low >= 0 and (rising > 0).all()
        if (rising == 1).mean() > 0.9 or shuffled or filtered:
            return "a row number"
    return None


def _is_calendar(column: Column, values: NDArray[np.float64], times: NDArray[Any] | None) -> bool:
    if part_of(column.name) and column.is_whole() and stem(column.name) not in _ALSO_READINGS:
        return True
    if mentions_time(column.name) and guess_format(column.name, values, False) not in (
        None,
        "number",
    ):
        return True
    if times is None or times.dtype.kind != "M":
        return False
    stride = len(values) // 2000 + 1
    seen = ~np.isnan(values[::stride])
    values, index = values[::stride][seen], pd.DatetimeIndex(times[::stride][seen])
    if len(values) < 5 or not np.ptp(values):
        return False
    unix = (times[::stride][seen] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    if np.abs(unix).min() > 1e8 and any(
        np.allclose(values / 1000**n, unix, 1e-3) for n in range(4)
    ):
        return True
    year = index.year + (index.day_of_year - 0.5) / 365.25
    if np.abs(values - year).max() < 0.1 or np.array_equal(values, index.year):
        return True
    if (values % 1).any() or len(values) < 40:
        return False
    sunday_first = (index.day_of_week + 1) % 7
    fields: list[Any] = [
        index.month,
        index.day,
        index.hour,
        index.minute,
        index.day_of_week,
        sunday_first,
    ]
    fields += [index.quarter, index.day_of_year, index.day_of_week >= 5]
    # A field must come round again: a plain count from 1 also equals the day of the month.
    return len(np.unique(values)) < len(values) and any(
        np.array_equal(values - shift, field) for field in fields for shift in (0, 1)
    )
