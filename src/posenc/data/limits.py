"""How much the reader takes on. Past a limit it refuses before doing the work."""

from posenc.core.errors import InputError

MOST_BYTES = 4 << 30  # of a file, after decompression
MOST_WORKBOOK_BYTES = 1 << 30  # of the XML in a workbook, which is read whole
MOST_SHEET_CELLS = 100_000_000
_MOST_CELLS = 1_000_000_000
_MOST_COLUMNS = 20_000
MOST_LINE_BYTES = 4 << 20
_MOST_EXPANSION = 200  # real tables shrink 3 to 30 times; runs of one byte, 1,000 times
_FREE_EXPANSION_BYTES = 32 << 20


def check_size(name: str, size: int, packed: int | None = None, most: int | None = None) -> None:
    """Refuse `size` bytes if they are too many, or came from implausibly few `packed` ones."""
    most = most or MOST_BYTES
    if packed is not None and size > max(_FREE_EXPANSION_BYTES, _MOST_EXPANSION * packed):
        raise InputError(
            f"{name} expands to over {_MOST_EXPANSION} times its size, as a compression bomb "
            "does. If you trust it, decompress it first."
        )
    if size > most:
        raise InputError(
            f"{name} is larger than the limit of {most / (1 << 30):g} GiB. "
            "Keep fewer rows or columns."
        )


def check_shape(name: str, rows: int, columns: int, most: int | None = None) -> None:
    most = most or _MOST_CELLS
    if columns > _MOST_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns; the limit is {_MOST_COLUMNS:,}. Keep fewer, or use "
            "a long layout, with one column that names the series."
        )
    if rows * columns > most:
        raise InputError(
            f"{name} has {rows:,} rows of {columns:,} columns; the limit is {most:,} cells. "
            "Keep fewer rows or columns."
        )
