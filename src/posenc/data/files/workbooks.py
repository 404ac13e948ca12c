"""Spreadsheets: xlsx, xls, xlsb and ods."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetVisibleEnum

from posenc.core.errors import InputError, unknown
from posenc.data.cells import Table, spell_cell
from posenc.data.files.grids import build_table
from posenc.data.files.layout import SAMPLE_ROWS, Row, find_body, find_layout
from posenc.data.files.sources import BLOCK, Source, damaged
from posenc.data.limits import MOST_SHEET_CELLS, MOST_WORKBOOK_BYTES, check_shape, check_size
from posenc.data.options import Options

WORKBOOK_MARKS = (b"PK\3\4", b"\xd0\xcf\x11\xe0")


def read_workbook(source: Source, options: Options, notes: list[str]) -> Table:
    try:
        if zipfile.is_zipfile(source.path):
            _check_extent(source)
        with source.path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheet = _choose_sheet(book, options.sheet, notes)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        if "password" in str(error).lower():
            raise InputError(f"{source.name} has a password. Save a copy without it.") from None
        raise damaged(source.name, error) from None
    sample = list(islice(_rows(sheet), SAMPLE_ROWS + (options.first_row or options.header or 0)))
    layout = find_layout(source.name, sample, None, options, notes) if sample else None
    if layout is None:
        raise InputError(
            f"Sheet {sheet.name!r} of {source.name} has no rows of numbers. Choose another with "
            "--sheet, or put each value in a cell of its own."
        )
    return build_table(source.name, _rows(sheet), layout, None, options, notes)


def _check_extent(source: Source) -> None:
    """A sheet is held as a full rectangle, so one far-off cell could take all the memory."""
    with zipfile.ZipFile(source.path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        check_size(source.name, size, source.size, MOST_WORKBOOK_BYTES)
        for member in archive.namelist():
            if not re.fullmatch(r"xl/worksheets/[^/]+\.xml", member):
                continue
            rows, letters = 0, {b"A"}
            with archive.open(member) as xml:
                while block := xml.read(BLOCK):
                    cells = re.findall(rb'<(?:\w+:)?c r="([A-Z]{1,3})(\d{1,9})"[^>/]*>', block)
                    letters.update(column for column, _ in cells)
                    rows = max(rows, int(cells[-1][1]) if cells else 0)
            last = max(letters, key=lambda column: (len(column), column))
            columns = sum(26**place * (code - 64) for place, code in enumerate(last[::-1]))
            check_shape(source.name, rows, columns, MOST_SHEET_CELLS)


def _rows(sheet: CalamineSheet) -> Iterator[Row]:
    if sheet.start is not None:
        for row in sheet.iter_rows():
            yield [spell_cell(value) for value in row]


def _choose_sheet(
    book: CalamineWorkbook, asked: str | int | None, notes: list[str]
) -> CalamineSheet:
    names = book.sheet_names
    if asked is not None:
        wanted = str(asked).strip().casefold()
        by_name = {name.strip().casefold(): name for name in names}
        by_number = {str(number): name for number, name in enumerate(names, 1)}
        if (name := by_name.get(wanted) or by_number.get(wanted)) is None:
            raise unknown("sheet", str(asked), names)
        return book.get_sheet_by_name(name)
    shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible] or names
    if len(shown) == 1:
        return book.get_sheet_by_name(shown[0])
    sizes = {name: _rows_of_data(book.get_sheet_by_name(name)) for name in shown}
    name = next(name for name in shown if sizes[name] >= max(sizes.values()) / 2)
    notes.append(f"Read sheet {name!r}, the first of {len(shown)} with a long table (--sheet).")
    return book.get_sheet_by_name(name)


def _rows_of_data(sheet: CalamineSheet) -> float:
    sample = list(islice(_rows(sheet), 300))
    body = find_body(sample)
    if body is None or "number" not in body.kinds:
        return 0
    share = sum(map(body.fits, sample)) / len(sample)
    return share * sheet.height * (1 if "date" in body.kinds else 0.4)
