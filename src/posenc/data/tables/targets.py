"""Which columns hold the readings."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted, listed
from posenc.data.cells import Values, sample_of
from posenc.data.names import match, mentions_time, named_for_counter, part_of, stem, vocabulary
from posenc.data.options import Options
from posenc.data.tables.columns import Column, Columns
from posenc.data.tables.groups import Groups
from posenc.data.values.epochs import guess_format

_ALSO_READINGS = vocabulary("min mm mn sec hr he mi an ar da")  # minimum, millimetres, heart rate
_JUDGED_ROWS = 2000
_ROW_NUMBER = "a row number"
_FLAG = "only 0 and 1"
_SEVERAL = "Took {columns:names} as targets, each forecast alone; some may rather be covariates"
_OUTCOMES = ("y", "target")


def with_exact_targets(options: Options, columns: Columns) -> Options:
    """The named columns as the table spells them, so that no guess takes them for another."""
    named = (options.target, options.known, options.past)
    target, known, past = (tuple(match(names, columns)) for names in named)
    return replace(options, target=target, known=known, past=past)


def named_targets(columns: Columns, others: Columns, options: Options) -> list[str]:
    """The columns of `--target`, which must be numbers and among `others`."""
    names = match(options.target, columns)
    for name in names:
        if name not in others:
            raise InputError(
                f"Column {name!r} holds the time, the id or the label, so it cannot be a target. "
                "Choose another with --target."
            )
        others[name].take_truths()
        if others[name].numbers is None:
            example = listed(map(str, sample_of(others[name].text(), 4)[:2]))
            raise InputError(
                f"Column {name!r} is not numeric: it holds {example}. Choose another with "
                "--target, or name the words that mean no reading with --missing."
            )
    return names


def default_targets(
    source: str,
    columns: Columns,
    times: NDArray[Any] | None,
    groups: Groups,
    foreign: tuple[str, ...],
    forecast: bool,
) -> Noted[list[str]]:
    """To `forecast`, flags are none, and `y` is the only one. A case's channels are all alike."""
    calendar = _Calendar(times) if times is not None and times.dtype.kind == "M" else None
    by_reason: dict[str | None, list[str]] = defaultdict(list)
    for name, column in columns.items():
        reason = "with times of its own" if name in foreign else _unfit(column, calendar, groups)
        if forecast and not reason and name.lower() not in _OUTCOMES and column.is_flag():
            reason = _FLAG
        by_reason[reason].append(name)
    targets = by_reason.pop(None, None) or by_reason.pop(_FLAG, [])
    if not targets and by_reason[_ROW_NUMBER]:
        targets = [by_reason[_ROW_NUMBER].pop()]
    if forecast and (outcome := next((n for n in targets if n.lower() in _OUTCOMES), None)):
        by_reason[f"since {outcome!r} is the target"] = [n for n in targets if n != outcome]
        targets = [outcome]
    unused = _Unused({why: names for why, names in by_reason.items() if names})
    if not targets:
        raise InputError(
            f"{source} has no column of numbers that vary. It has {str(unused) or 'only times'}. "
            "Name one with --target, or check --separator, --header and --decimal."
        )
    flag = "--target, --known, --past" if forecast else "--target"
    notes = [Note("Did not use {columns}", flag=flag, columns=unused)] if unused.by_reason else []
    if forecast and len(targets) > 1 and not all(map(str.isdigit, targets)):
        notes.append(Note(_SEVERAL, flag=flag, columns=targets))
    return targets, tuple(notes)


@dataclass(frozen=True)
class _Unused:
    by_reason: dict[str | None, list[str]]

    def __str__(self) -> str:
        return "; ".join(f"{listed(names)} ({why})" for why, names in self.by_reason.items())


class _Calendar:
    """What a sample of the times would give if a column only restated them."""

    def __init__(self, times: NDArray[Any]) -> None:
        self.rows = slice(None, None, len(times) // _JUDGED_ROWS + 1)
        index = pd.DatetimeIndex(times[self.rows])
        weekday = index.day_of_week.to_numpy()
        self.unix = (times[self.rows] - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        self.year = index.year.to_numpy()
        self.decimal_year = self.year + (index.day_of_year.to_numpy() - 0.5) / 365.25
        parts = [index.quarter, index.month, index.day, index.day_of_year, index.hour, index.minute]
        self.parts = np.array([*parts, weekday, (weekday + 1) % 7, weekday >= 5])

    def is_restated_by(self, column: Values) -> bool:
        seen = ~np.isnan(column[self.rows])
        values, unix = column[self.rows][seen], self.unix[seen]
        if len(values) < 5 or values.min() == values.max():
            return False
        if np.abs(unix).min() > 1e8 and any(
            np.allclose(values / 1000**n, unix, 1e-3) for n in range(4)
        ):
            return True
        near_year = np.abs(values - self.decimal_year[seen]).max() < 0.1
        if near_year or (values == self.year[seen]).all():
            return True
        # A part must come round again: a plain count from 1 also equals the day of the month.
        if len(values) < 40 or len(np.unique(values)) == len(values):
            return False
        return any((values - shift == self.parts[:, seen]).all(axis=1).any() for shift in (0, 1))


def _unfit(column: Column, calendar: _Calendar | None, groups: Groups) -> str | None:
    """Why a column is no default target."""
    name, values = column.name, column.numbers
    if values is None:
        return "text" if column.kind == "text" else "times"
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    if np.isnan(low):
        return "empty"
    if low == high:
        return "constant"
    if _is_constant_in_each(values, groups):
        return "constant in each series"
    part = None if stem(name) in _ALSO_READINGS else part_of(name)
    if (
        (part and column.is_whole() and (part == "year" or high <= 366))
        or (mentions_time(name) and guess_format(name, values, False) not in (None, "number"))
        or (calendar and calendar.is_restated_by(values))
    ):
        return "calendar"
    if named_for_counter(name) and column.is_whole():
        rising = np.diff(values[: 100 * _JUDGED_ROWS])
        shuffled = high == low + len(values) - 1 and len(np.unique(values)) == len(values)
        filtered = name in ("0", "index", "Unnamed: 0") and low >= 0 and (rising > 0).all()
        if (rising == 1).mean() > 0.9 or shuffled or filtered:
            return _ROW_NUMBER
    return None


def _is_constant_in_each(values: Values, groups: Groups) -> bool:
    if groups.codes is None or len(groups.names) == len(values):
        return False
    for rows in (slice(_JUDGED_ROWS), slice(None)):
        seen = ~np.isnan(values[rows])
        some, codes = values[rows][seen], groups.codes[rows][seen]
        each = np.empty(len(groups.names))
        each[codes] = some
        if (some != each[codes]).any():
            return False
    return True
