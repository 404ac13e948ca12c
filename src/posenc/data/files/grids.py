"""Rows of text become columns, without the blank rows, remarks and footers among them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice

import pyarrow as pa

from posenc.core.errors import InputError
from posenc.core.notes import counted, listed
from posenc.data.cells import Cells, Table
from posenc.data.files.layout import TYPED, Layout, Row, filled, is_comment, kind, used
from posenc.data.limits import check_shape
from posenc.data.names import says_time
from posenc.data.options import Options

_BATCH_CELLS = 200_000
_MOST_FOOTER_ROWS = 20
_DIGIT = re.compile(r"\d")
_TOTAL = re.compile(
    r"\s*((grand |sub)?tota(l|ls|le|al)|sum|summe|gesamt|mean|average|avg|m(in|ax)(imum)?)\b", re.I
)


def build_table(
    name: str,
    rows: Iterable[Row],
    layout: Layout,
    separator: str | None,
    options: Options,
    notes: list[str],
    *,
    cut_short: bool = False,
) -> Table:
    """The table in `rows`, which start at the top. `cut_short` says that no line end follows."""
    check_shape(name, 0, layout.width)
    sieve = _Sieve(name, layout, separator, layout.width)
    batches: list[list[Cells]] = []
    batch: list[Row] = []
    anchor, size = layout.anchor, _BATCH_CELLS // layout.width + 2 * _MOST_FOOTER_ROWS
    row: Row = ()
    number = total = 0
    for number, row in enumerate(islice(rows, layout.first, options.last_row), layout.first + 1):
        # Nearly every row is data, so a cheap test comes before the sieve's.
        plain = len(row) >= sieve.width > anchor and not any(row[sieve.width :]) and not sieve.wary
        if plain and _DIGIT.search(row[anchor]) and row[0][:1] != "#" and row != layout.header:
            batch.append(row)
        elif sieve.starts_table(row, number, batch[-1] if batch else row):
            notes.append(
                f"Stopped at row {number}, where another table begins (--header, --last-row)."
            )
            break
        elif (kept := sieve.mend(row, number)) is not None:
            batch.append(kept)
        if len(batch) >= size:  # the last rows stay behind, in case they are the footer
            batches.append(_columns(batch[:-_MOST_FOOTER_ROWS], sieve.width))
            total += len(batch) - _MOST_FOOTER_ROWS
            del batch[:-_MOST_FOOTER_ROWS]
            check_shape(name, total, sieve.width)
    if cut_short and options.last_row is None and separator != " ":
        sieve.check_end(row, number)
    footer = _pop_footer(batch, layout) if options.last_row is None else []
    if separator == " " and layout.header:
        sieve.check_holes(ends_short=bool(batch) and len(batch[-1]) < sieve.width)
    batches.append(_columns(batch, sieve.width))
    sieve.report(footer, number, notes)

    names = [*layout.names, *map(str, range(layout.width, sieve.width))]
    columns = {
        column: pa.chunked_array(
            [b[place] if place < len(b) else pa.repeat("", len(b[0])) for b in batches]
        )
        for place, column in enumerate(names)
    }
    return Table(name, columns, bool(layout.header), separator)


def _columns(rows: list[Row], width: int) -> list[Cells]:
    rows = [row if len(row) >= width else [*row, *[""] * (width - len(row))] for row in rows]
    columns = islice(zip(*rows, strict=False), width) if rows else [()] * width
    return [pa.array(column, pa.string()) for column in columns]


def _pop_footer(batch: list[Row], layout: Layout) -> list[str]:
    footer: list[str] = []
    while len(footer) < _MOST_FOOTER_ROWS and len(batch) > 1:
        if not _is_footer(batch[-1], batch[-2], layout):
            break
        footer.insert(0, " ".join(filled(batch.pop())))
    return footer


def _is_footer(row: Row, before: Row, layout: Layout) -> bool:
    dated = layout.kinds[layout.anchor] != "number"
    if layout.fits(row):
        return not dated and bool(_TOTAL.match(row[0])) and row[0] != before[0]
    return not layout.is_misdated(row) or bool(_TOTAL.match(row[0]))


@dataclass
class _Sieve:
    """Judges the rows that are not plainly data."""

    name: str
    layout: Layout
    separator: str | None
    width: int
    blank: int = 0  # the number of the latest row that held no data
    headers: int = 0
    wary: bool = False  # the header has just been repeated
    blanks: list[int] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    short: list[int] = field(default_factory=list)
    long: list[int] = field(default_factory=list)

    def starts_table(self, row: Row, number: int, before: Row) -> bool:
        layout = self.layout
        if self.wary and layout.fits(row) and layout.fits(before):
            # The same header may lead a table of years after one of months.
            self.wary = False
            times = (row[layout.anchor], before[layout.anchor])
            shapes = {tuple(map(len, re.findall(r"\d{4,}|(?<=\d)-", time))) for time in times}
            return len(shapes) > 1 and () not in shapes
        if len(row) <= layout.anchor or kind(row[layout.anchor]) != "text" or is_comment(row):
            return False
        cells = filled(row)
        if len(cells) < 2 or self._is_header(row) or any(kind(c) in TYPED for c in cells[:64]):
            return False
        return says_time(row[layout.anchor]) or (self.blank == number - 1 and len(cells) > 2)

    def mend(self, row: Row, number: int) -> Row | None:
        """The row as data, or None if it is something else."""
        cells = filled(row)
        if not cells and self.width == len(row) == 1 and row[0] == "" and self.separator:
            return row  # a quoted empty cell, which is how a missing reading is saved
        if cells and self._is_header(row):
            self.headers += 1
            self.wary = True
        elif cells and self._is_remark(row, cells):
            self.remarks.append(" ".join(cells))
        elif cells:
            return self._to_width(row, number)
        else:
            self.blanks.append(number)
        self.blank = number
        return None

    def _is_header(self, row: Row) -> bool:
        return [cell.lstrip("\ufeff") for cell in filled(row)] == filled(self.layout.header)

    def _is_remark(self, row: Row, cells: list[str]) -> bool:
        layout = self.layout
        if layout.fits(row):
            return False
        if is_comment(row) or cells[0].startswith("```") or _TOTAL.match(cells[0]):
            return True
        if any(kind(cell) == "number" for cell in cells):
            return False
        return layout.kinds[layout.anchor] != "number" or len(cells) != self.width

    def _to_width(self, row: Row, number: int) -> Row:
        if len(row) < self.width and self.layout.fits(row):
            self.short.append(number)
        if used(row) <= self.width or not self.layout.fits(row):
            return row
        if not self.layout.header:
            self.width = used(row)
            check_shape(self.name, 0, self.width)
        elif self._has_shifted(row):
            raise InputError(
                f"Row {number} of {self.name} has {used(row)} fields and the header has "
                f"{self.width}, so a separator may have split a value: "
                f"{listed([self._line(row)])}. Quote such values, or add --header 0 to take "
                "every field as a column."
            )
        else:
            self.long.append(number)
        return row

    def _line(self, row: Row) -> str:
        return (self.separator or " ").join(row)

    def _has_shifted(self, row: Row) -> bool:
        """Whether a row is too long because a separator has split one of its values."""
        if self.separator is None or kind(row[used(row) - 1]) != "number":
            return False
        pairs = zip(self.layout.kinds, row, strict=False)
        if any(expected in TYPED and kind(cell) == "text" for expected, cell in pairs):
            return True
        values = self._line(row[self.layout.anchor + (self.layout.kinds[0] != "number") :])
        halves = r"(^|,)[^\w.,]*\d+,\d+(,|$)|(^|,)[^\w.,]*\d{1,3},\d{3}\b"
        return self.separator == " " or (self.separator == "," and bool(re.search(halves, values)))

    def check_end(self, row: Row, number: int) -> None:
        partial = self.layout.fits(row) or re.fullmatch(r"\d[\d./: T-]*", self._line(row))
        only_short_row = len(row) < self.width and self.short in ([], [number])
        if only_short_row and partial and self.layout.header:
            raise InputError(
                f"{self.name} looks truncated: it ends in the middle of row {number}, "
                f"{listed([self._line(row)])}. Copy it again, or add --last-row {number - 1}."
            )

    def check_holes(self, *, ends_short: bool) -> None:
        if len(self.short) > ends_short:
            raise InputError(
                f"Row {self.short[0]} of {self.name} has too few fields, and with spaces between "
                "them there is no telling which is missing. Write NA in the empty cells."
            )

    def report(self, footer: list[str], last: int, notes: list[str]) -> None:
        skipped = self.remarks + footer
        if skipped:
            notes.append(
                f"Skipped {counted(len(skipped), 'row')} of remarks, totals or footer: "
                f"{listed(skipped)} (--last-row)."
            )
        dropped = len(skipped) + self.headers + len(self.blanks)
        inner = [n for n in self.blanks if n <= last - dropped]
        if inner:
            notes.append(f"Skipped {counted(len(inner), 'blank row')}, first row {inner[0]}.")
        if self.headers:
            notes.append(f"Skipped {counted(self.headers, 'repeat')} of the header.")
        for rows, repair in (
            (self.short, "Took the absent last cells as missing"),
            (self.long, "Ignored cells beyond the last named column"),
        ):
            if rows:
                notes.append(f"{repair} in {counted(len(rows), 'row')}, first in row {rows[0]}.")
