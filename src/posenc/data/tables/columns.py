"""Each column of a table becomes numbers, or stays times or text."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import listed
from posenc.data.cells import Cells, Table, as_text, encode, is_text, probe, to_array
from posenc.data.names import says_date
from posenc.data.options import Options
from posenc.data.values.numerals import Numerals, read_numerals
from posenc.data.values.sentinels import blank_given
from posenc.data.values.stamps import column_kind

_EXACT = 2**53  # the whole numbers that a float holds
_MOST_SPELT_ROWS = 500_000


@dataclass
class Column:
    """A column whose kind is known, but not yet its role."""

    name: str
    kind: str  # number, date, clock or text
    cells: Cells | None  # as written; dropped where the numbers say it all
    numbers: NDArray[np.float64] | None = None  # NaN where missing
    respelt: dict[str, str] = field(default_factory=dict)  # the slips that `groups` corrected
    repairs: tuple[str, ...] = ()  # made to read the numbers; notes, with {} for the columns

    @property
    def rows(self) -> int:
        return len(self.text() if self.numbers is None else self.numbers)

    def keep(self, rows: NDArray[np.bool_]) -> None:
        if self.cells is not None:
            self.cells = self.cells.filter(pa.array(rows))
        if self.numbers is not None:
            self.numbers = self.numbers[rows]

    def text(self) -> Cells:
        if self.cells is not None:
            return self.cells
        return pa.chunked_array([pa.array(self.numbers, from_pandas=True)]).cast(pa.string())

    def is_timestamp(self) -> bool:
        return self.cells is not None and bool(pa.types.is_timestamp(self.cells.type))

    def is_whole(self) -> bool:
        if self.numbers is None:
            return False
        return not any((part % 1 > 0).any() for part in (self.numbers[:1000], self.numbers))

    def groups(self) -> tuple[NDArray[np.int32], list[str]]:
        """Each row's place among the distinct values, and those as names; "" for none."""
        if self.numbers is not None and not self.is_code():
            places, values = pd.factorize(self.numbers, use_na_sentinel=False)
            return places.astype(np.int32), ["" if v != v else f"{v:.15g}" for v in values]
        codes, names = encode(self.text())
        meant = _meant(names, np.bincount(codes))
        self.respelt = {name: to for name, to in zip(names, meant, strict=True) if name != to}
        if not self.respelt:
            return codes, names
        places, merged = pd.factorize(np.array(meant, dtype=object))
        return places.astype(np.int32)[codes], list(merged)

    def is_code(self) -> bool:
        """Whether the spelling matters, as in 007 or 3M."""
        return self.cells is not None and any(
            not re.fullmatch(r"\s*(-?(0|[1-9]\d{0,14})(\.\d*)?([eE][+-]?\d+)?)?\s*", str(cell))
            for cell in pc.unique(self.cells.cast(pa.string()).drop_null()).to_pylist()
        )


Columns = dict[str, Column]


def _meant(names: list[str], counts: NDArray[Any]) -> list[str]:
    """For a rare spelling that differs from a usual one only in case or spacing, the usual one."""
    keys = [
        " ".join(unicodedata.normalize("NFKC", n).casefold().split()).rstrip(".") for n in names
    ]
    usual = {keys[place]: place for place in np.argsort(counts)}
    return [
        names[usual[key]] if 10 * count < counts[usual[key]] else name
        for name, key, count in zip(names, keys, counts, strict=True)
    ]


def type_columns(table: Table, options: Options, notes: list[str]) -> Columns:
    """The typed columns. `table` is emptied on the way, so that no column is held twice."""
    if not table.rows:
        raise InputError(f"{table.name} has no rows of data. Export it again.")
    columns: Columns = {}
    spelt: dict[str, Numerals] = {}
    for name in list(table.columns):
        cells = _without_missing(table.columns.pop(name), options)
        column = columns[name] = Column(name, "number", cells)
        if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
            column.numbers = to_array(cells, np.float64)
            if not pa.types.is_integer(cells.type) or np.fmax.reduce(column.numbers) < _EXACT:
                column.cells = None
        elif is_text(cells) and (numerals := _numerals(name, cells)):
            column.numbers, spelt[name] = numerals.values, numerals
            if len(cells) > _MOST_SPELT_ROWS and not column.is_whole():
                column.cells = None
        else:
            column.kind = column_kind(cells) or "text"
        if len(cells) > _MOST_SPELT_ROWS:
            del cells
            pa.default_memory_pool().release_unused()
    _settle_marks(spelt, columns, table, options, notes)
    for column in columns.values():
        if column.numbers is not None:
            blank_given(column.numbers, options)
    return columns


def _without_missing(cells: Cells, options: Options) -> Cells:
    if not options.missing or not is_text(cells):
        return cells
    text = as_text(cells)
    return pc.if_else(pc.is_in(text, pa.array(options.missing)), None, text)


def _numerals(name: str, cells: Cells) -> Numerals | None:
    """Numbers, unless they are dates that only look like them: `01.2024`, `2024 Jan`."""
    sample = probe(cells, 40)
    month = r"\d\d?\.\d{4}|\d{4}\.(0\d|1[012])" if says_date(name) else r"\d{4} ?[A-Za-z]{3,}"
    dated = sample and all(re.fullmatch(month, cell.strip()) for cell in sample)
    return None if dated and column_kind(cells) else read_numerals(cells)


def _settle_marks(
    spelt: dict[str, Numerals],
    columns: Columns,
    table: Table,
    options: Options,
    notes: list[str],
) -> None:
    """Decide `1.234` and `1,234` by the column, then by the table, then by its locale."""
    separator = table.separator
    if separator == ",":  # no locale that groups with points parts its fields with commas
        for numerals in spelt.values():
            numerals.hint = None if numerals.hint == "," else numerals.hint
    shown = {numerals.mark for numerals in spelt.values()} | {table.decimal}
    shown.discard(None)
    hinted = {numerals.hint for numerals in spelt.values() if numerals.hint}
    for name, numerals in spelt.items():
        if len(numerals.open_points) or len(numerals.open_commas):
            mark = options.decimal or numerals.mark
            if mark is None and len(shown) == 1:
                mark = next(iter(shown))
                if numerals.hint not in (None, mark):
                    raise _undecided(name, numerals)
            mark = mark or numerals.hint or (next(iter(hinted)) if len(hinted) == 1 else None)
            numerals.settle(mark or _by_locale(name, numerals, columns, separator))
        columns[name].repairs = tuple(dict.fromkeys(numerals.repairs))
    notes += _repair_notes(columns)


def _repair_notes(columns: Columns) -> list[str]:
    repaired = defaultdict(list)
    for name, column in columns.items():
        for repair in column.repairs:
            repaired[repair].append(name)
    return [repair.format(listed(names)) for repair, names in repaired.items()]


def keep_as_spelt(names: Iterable[str], columns: Columns, notes: list[str]) -> None:
    """Ids and labels such as 007 are text after all, so what was said of their numbers is void."""
    before = _repair_notes(columns)
    for column in (columns[name] for name in names):
        if column.numbers is not None and column.is_code():
            column.kind, column.numbers, column.repairs = "text", None, ()
    after = _repair_notes(columns)
    notes[:] = [note for note in notes if note in after or note not in before]
    notes += [note for note in after if note not in before]


def _by_locale(name: str, numerals: Numerals, columns: Columns, separator: str | None) -> str:
    dates: list[Any] = [probe(c.cells, 4) for c in columns.values() if c.kind == "date"]
    dotted = any(re.match(r"\s*\d\d?\.\d\d?\.", str(date)) for few in dates for date in few)
    if not len(numerals.open_commas):
        if not (dotted and separator == ";"):
            if separator == ";":
                numerals.repairs.append("Read the point as the decimal mark in {} (--decimal).")
            return "."
    elif not len(numerals.open_points):
        if separator == "," and not dotted:
            return "."
        if separator == ";" or (dotted and separator != ","):
            return ","
    raise _undecided(name, numerals)


def _undecided(name: str, numerals: Numerals) -> InputError:
    digits = numerals.example.replace(",", ".")
    return InputError(
        f"{numerals.example!r} in column {name!r} is {digits} or {digits.replace('.', '')}, and "
        "the file does not settle which. Name the decimal mark: --decimal . or --decimal ,"
    )
