"""CSV and its relatives: Arrow reads a long regular file, and the `csv` module any other."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, TextIO

import pyarrow as pa
from pyarrow import csv as arrow_csv

from posenc.data.cells import MISSING, Table
from posenc.data.files.charsets import open_text
from posenc.data.files.grids import build_table
from posenc.data.files.layout import SAMPLE_ROWS, Layout, Row, filled, find_layout, is_comment
from posenc.data.files.separators import Splitter, find_splitter
from posenc.data.files.sources import Source
from posenc.data.limits import MOST_LINE_BYTES, check_shape
from posenc.data.options import Options
from posenc.data.values.stamps import iso_type
from posenc.errors import InputError

LONG_FILE_BYTES = 2 << 20
_SAMPLE_BYTES = 2 << 20
_NULLS = sorted(
    {spell(word) for word in MISSING for spell in (str, str.upper, str.title)} | {"NaN"}
)


def read_delimited(
    source: Source, charset: str, options: Options, notes: list[str], *, doubtful: bool
) -> Table | None:
    """The table in a text file; None if it has none, or if it is `doubtful` and mostly prose."""
    with open_text(source, charset) as text:
        try:
            lines = _sample(_lines(source.name, text), options)
        except InputError:
            if doubtful:
                return None
            raise
    if not any(map(str.strip, lines)):
        raise InputError(f"{source.name} is empty. Export or download it again.")
    splitter = find_splitter(lines, options.separator)
    rows: list[Row] = []
    with suppress(InputError):  # the sample may end inside quotes; the whole file will tell
        rows.extend(splitter.rows(source.name, lines))
    check_shape(source.name, 0, 0 if doubtful else max(map(len, rows), default=0))
    found: list[str] = []
    layout = find_layout(source.name, rows, splitter.separator, options, found) if rows else None
    if layout is None or (doubtful and _is_prose(rows, layout)):
        return None
    if splitter.separator not in ",\n" and options.separator is None:
        notes.append(f"Split the fields at {splitter} (--separator).")
    notes += found
    if table := _read_regular(source, charset, splitter, layout, rows, options):
        return table
    with open_text(source, charset) as text:
        every_row = splitter.rows(source.name, _lines(source.name, text))
        cut_short = not source.tail(4).rstrip(b"\0").endswith((b"\n", b"\r"))
        return build_table(
            source.name, every_row, layout, splitter.separator, options, notes, cut_short=cut_short
        )


def _lines(name: str, text: TextIO) -> Iterator[str]:
    while line := text.readline(MOST_LINE_BYTES):
        if len(line) == MOST_LINE_BYTES:
            raise InputError(
                f"{name} has a line longer than the limit of {MOST_LINE_BYTES >> 20} MiB. Save "
                "one time to a row, or add --task text if it is prose."
            )
        yield line.rstrip("\x1a") if line[-1] != "\n" else line


def _sample(lines: Iterator[str], options: Options) -> list[str]:
    sample = list(islice(lines, max(options.header or 0, options.first_row or 0) + 20))
    size = 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_BYTES:
            break
    return sample


def _is_prose(rows: Sequence[Row], layout: Layout) -> bool:
    body = [row for row in rows[layout.first :] if filled(row) and not is_comment(row)]
    fitting = [row for row in body if layout.fits(row)]
    above = sum(bool(filled(row)) and not is_comment(row) for row in rows[: layout.first])
    if len(fitting) < 0.6 * len(body) or len(fitting) < min(max(above / 2, 2), 30):
        return True
    # Numbered verses and log lines begin like rows of a table, and go on in words.
    wordy = layout.kinds.count("text") > layout.kinds.count("number")
    ragged = sum(len(row) != len(fitting[-1]) for row in fitting) > len(fitting) / 5
    letters = sum(map(str.isalpha, line := "".join(map("".join, fitting[:50]))))
    sentences = not layout.header and letters > 0.7 * len(line)
    return "number" not in layout.kinds or (wordy and ragged) or sentences


def _read_regular(
    source: Source,
    charset: str,
    splitter: Splitter,
    layout: Layout,
    rows: Sequence[Row],
    options: Options,
) -> Table | None:
    """Let Arrow convert as it reads, if every row is like those of the sample."""
    if source.size < LONG_FILE_BYTES or splitter.separator == " " or options.last_row:
        return None
    body = [row for row in rows[layout.first :] if row]
    last = source.tail(1 << 18).decode("latin-1").strip().splitlines()[-1:]
    try:
        body += splitter.rows(source.name, last) if "utf-16" not in charset else ()
    except InputError:
        return None
    width = len(body[0])
    if width < layout.width or any(len(row) != width or not layout.fits(row) for row in body):
        return None
    broken = any("\n" in cell for row in rows[: layout.first] for cell in row)
    if broken or max(splitter.loose, default=-1) >= layout.first:
        return None
    columns = list(zip(*body, strict=True))
    types = [_arrow_type(cells, splitter.separator, options) for cells in columns[: layout.width]]
    types += [pa.null()] * (width - layout.width)
    keys = list(map(str, range(width)))
    block = max(1 << 20, 4000 * width)
    try:
        read = arrow_csv.read_csv(
            pa.OSFile(str(source.path)),
            arrow_csv.ReadOptions(
                skip_rows=layout.first, column_names=keys, encoding=charset, block_size=block
            ),
            arrow_csv.ParseOptions(delimiter=splitter.separator.replace("\n", "\x1f")),
            arrow_csv.ConvertOptions(
                column_types=dict(zip(keys, types, strict=True)), null_values=_NULLS
            ),
        )
    except (pa.ArrowInvalid, UnicodeError):
        return None
    check_shape(source.name, read.num_rows, layout.width)
    named = dict(zip(layout.names, read.columns, strict=False))
    return Table(source.name, named, bool(layout.header), splitter.separator)


def _arrow_type(cells: Sequence[str], separator: str, options: Options) -> Any:
    """The type that reads a column as the slower way would, or text to leave it to that way."""
    seen = [cell for cell in cells if cell.strip().lower() not in MISSING]
    text = pa.string()
    if len(set(cells)) < len(cells) / 20:
        text = pa.dictionary(pa.int32(), text)
    if not seen or any(re.match(r"0\d", cell) for cell in seen) or options.time_format:
        return text
    if all(re.fullmatch(r"\s*-?\d+\s*", cell) for cell in seen):
        # Further down, 1.020 may be a thousand and twenty, unless commas part the fields.
        exact = separator != "," or options.decimal == "," or max(map(len, seen)) > 15
        return pa.int64() if exact else pa.float64()
    try:
        pa.array([cell.strip() for cell in seen]).cast(pa.float64())
    except pa.ArrowInvalid:
        return iso_type(seen) or text
    sure = separator == "," or any(re.search(r"\.(\d{1,2}|\d{4,})\b|\b0\.", cell) for cell in seen)
    return pa.float64() if sure and options.decimal != "," else text
