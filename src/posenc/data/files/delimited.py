"""CSV and its relatives: whether a text file holds a table, and that table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import TextIO

from posenc.core.errors import InputError
from posenc.data.cells import Table
from posenc.data.files.charsets import open_text
from posenc.data.files.grids import build_table
from posenc.data.files.layout import SAMPLE_ROWS, Layout, Row, filled, find_layout, is_comment
from posenc.data.files.regular import read_regular
from posenc.data.files.separators import find_splitter
from posenc.data.files.sources import Source
from posenc.data.limits import MOST_LINE_BYTES, check_shape
from posenc.data.options import Options

_SAMPLE_BYTES = 2 << 20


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
    if table := read_regular(source, charset, splitter, layout, rows, options, notes):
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
        # A logger that loses power leaves NULs, and DOS ended a file with a mark of its own.
        yield line.replace("\0", "").removesuffix("\x1a")


def _sample(lines: Iterator[str], options: Options) -> list[str]:
    sample = list(islice(lines, max(options.header or 0, options.first_row or 0) + 20))
    size = 0
    for line in islice(lines, SAMPLE_ROWS):
        sample.append(line)
        if (size := size + len(line)) > _SAMPLE_BYTES:
            break
    return sample


def _is_prose(rows: Sequence[Row], layout: Layout) -> bool:
    body = [row for row in rows[layout.first :] if any(map(str.strip, row)) and not is_comment(row)]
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
