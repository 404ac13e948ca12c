"""Tables in which time runs across the columns become long ones."""

import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from posenc.core.notes import Note, Noted
from posenc.data.cells import Table, blank_missing, is_text, sample_of
from posenc.data.files.structure import kind
from posenc.data.names import distinct, named_for_time, part_of
from posenc.data.options import Options
from posenc.data.values.dates import month_number
from posenc.data.values.times import column_kind, time_kind

_NUMBERED = re.compile(r"(?:[vxtdfw]|att|step|time|day|week|month|period|value)?[ _.-]?(\d+)", re.I)
_FEWEST_STEPS = 24  # for numbered columns to be steps, though nobody said so


def unpivot(table: Table, options: Options) -> Noted[Table]:
    """`table` itself, or one row for each of its cells if the header is a run of times."""
    if options.layout == "down" or not table.rows:
        return table, ()
    axis, across = _axis(table)
    if not across:
        axis, across = "step", _numbered_steps(table, options)
    if options.layout != "across" and (not across or (options.target and not _is_ours(options))):
        return table, ()
    if not across:
        numeric = [name for name, cells in table.columns.items() if _is_numeric(cells)]
        axis, across = "step", {name: str(step) for step, name in enumerate(numeric)}
        if not across:
            return table, ()
    stacked = [table.columns[name] for name in across]
    if any(map(is_text, stacked)):
        stacked = [blank_missing(cells) for cells in stacked]
    else:
        stacked = [cells.cast(pa.float64(), safe=False) for cells in stacked]
    values = pa.chunked_array([chunk for cells in stacked for chunk in cells.chunks])
    rows, steps = np.divmod(np.arange(len(values)), len(across))
    values = values.take(steps * table.rows + rows)
    present = values.is_valid().to_numpy()
    rows, steps = rows[present], steps[present]

    keys = {name: cells.take(rows) for name, cells in table.columns.items() if name not in across}
    # A latitude or a year's total is no reading of the series that lies beside it.
    numeric = [name for name in keys if _is_numeric(table.columns[name])]
    aside = {name: keys.pop(name) for name in numeric if not _is_key(name, table)}
    if axis == "month" and not any(part_of(name) == "year" for name in keys):
        keys = {"year" if _counts_years(table.columns[n]) else n: keys[n] for n in keys}
    if not keys and table.rows > 1:
        keys["series"] = pa.chunked_array([rows + 1])
    times = pa.chunked_array([pa.array(across.values()).take(steps)])
    names = distinct([*keys, axis, "value", *aside])
    axis, value, *rest = names[len(keys) :]
    every = [*keys.values(), times, values.drop_null(), *aside.values()]
    columns = dict(zip(names, every, strict=True))
    template = "Time runs across {count:#column}; stacked them into {axis!r} and {value!r}"
    note = Note(template, flag="--layout", count=len(across), axis=axis, value=value)
    return replace(table, columns=columns, named=True, decimal=None, aside=tuple(rest)), (note,)


def _numbered_steps(table: Table, options: Options) -> dict[str, str]:
    """Columns such as V2 to V961, if each row has a name or they outnumber the rows."""
    numbered = {
        name: int(found[1]) for name in table.columns if (found := _NUMBERED.fullmatch(name))
    }
    asked = _is_ours(options) and "value" not in table.columns
    if len(numbered) < (2 if asked else _FEWEST_STEPS) or (options.time and not asked):
        return {}
    steps = sorted(numbered, key=numbered.__getitem__)
    steps = steps[not _holds_readings(table.columns[steps[0]]) :]
    keys = {name: table.columns[name] for name in table.columns.keys() - set(steps)}
    if any(named_for_time(name) or column_kind(cells) for name, cells in keys.items()):
        return {}
    named = any(
        not _is_numeric(cells) and len(cells.unique()) == table.rows for cells in keys.values()
    )
    in_a_run = numbered[steps[-1]] - numbered[steps[0]] == len(steps) - 1
    if in_a_run and (asked or named or len(steps) > table.rows):
        return {name: str(step) for step, name in enumerate(steps)}
    return {}


def _holds_readings(first: pa.ChunkedArray) -> bool:
    """Whether a first column is neither names nor the rows' numbers."""
    head = [str(cell).strip().removesuffix(".0") for cell in first[:5].to_pylist()]
    return _is_numeric(first) and "".join(head) not in ("01234", "12345")


def _is_ours(options: Options) -> bool:
    return [name.lower() for name in options.target] == ["value"]


def _is_numeric(cells: pa.ChunkedArray) -> bool:
    kinds = [kind(str(cell)) for cell in sample_of(cells, 20)]
    return kinds.count("text") + kinds.count("date") <= kinds.count("number")


def _counts_years(cells: pa.ChunkedArray) -> bool:
    years = [str(cell).strip() for cell in cells[:3].to_pylist()]
    if len(years) < 3 or not all(re.fullmatch(r"1[6-9]\d\d|20\d\d", year) for year in years):
        return False
    return int(years[0]) + 2 == int(years[1]) + 1 == int(years[2])


def _is_key(name: str, table: Table) -> bool:
    return name == next(iter(table.columns)) or part_of(name) is not None


def _axis(table: Table) -> tuple[str, dict[str, str]]:
    """What the header counts, and the time that each such column stands for."""
    names = list(table.columns)
    if not table.named and len(names) == 13 and _counts_years(table.columns[names[0]]):
        return "month", {name: name for name in names[1:]}
    if not table.named or len(names) < 4:
        return "", {}
    months = {name: str(month) for name in names if (month := month_number(name))}
    if len(set(months.values())) == len(months) == 12:
        return "month", months
    spelt = {name: name.removeprefix("X") for name in names if re.search(r"\d", name)}
    if len(spelt) < max(3, len(names) / 2):
        return "", {}
    others = [name for name in names if name not in spelt]
    dated = any(column_kind(table.columns[name]) == "date" for name in others)
    clocks = {name: text for name, text in spelt.items() if time_kind(text) == "clock"}
    if dated and len(clocks) >= 12:
        return "time", clocks
    if dated or any(map(named_for_time, others)) or column_kind(table.columns[names[0]]):
        return "", {}
    years = {
        name: found[1]
        for name, text in spelt.items()
        if (found := re.fullmatch(r"Y?(1[6-9]\d\d|20\d\d)( \[YR\d+\])?", text))
    }
    dates = {name: text for name, text in spelt.items() if time_kind(text) == "date"}
    axis, across = ("year", years) if len(years) > len(dates) else ("date", dates)
    return (axis, across) if len(across) >= max(3, len(names) / 2) else ("", {})
