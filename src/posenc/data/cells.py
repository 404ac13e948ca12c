"""Cells as they come from a file, before anything is known about their meaning."""

import datetime
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from posenc.data.names import vocabulary

Cells = Any  # a pyarrow.ChunkedArray; pyarrow ships no types
Values = NDArray[np.float64]  # a column of numbers; NaN where missing

MISSING = vocabulary(
    "na n/a n.a. n.a nan -nan null none nil nat <na> nd n/d n.d. n/e k.a. missing unknown (na) (d) "
    ". .. ... - -- --- ? ?? * ** *** **** : / x m mm \u2013 \u2014 \u2026 \\n "
    "#n/a #na #nv #div/0! #value! #ref! #num! #name? #null! inf -inf infinity -infinity"
) | {"", "not available", "no data"}
_MISSING_CELLS = pa.array(MISSING)
_BLOCK_ROWS = 1 << 16


@dataclass(frozen=True)
class Table:
    """Named columns of one length, as text or in the types that their format gave them."""

    name: str
    columns: dict[str, Cells]
    named: bool = True  # False without a header: the names are then numbers from 0
    separator: str | None = None
    decimal: str | None = None  # the mark in the columns that were converted while reading
    ucr: bool = False  # in the UCR archive's form: no header, a label and then the readings
    aside: tuple[str, ...] = ()  # columns to keep, though they are no time, id or target
    origin: str | None = None  # where several tables were joined, the column that names them

    @property
    def rows(self) -> int:
        return len(next(iter(self.columns.values()), ()))


def is_text(cells: Cells) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_dictionary(cells.type))


def as_text(cells: Cells) -> Cells:
    return pc.utf8_trim_whitespace(cells.cast(pa.string()))


def blocks(cells: Cells) -> Iterator[tuple[slice, Cells]]:
    """A long column in pieces, each with its rows, so that work on it takes little memory."""
    for start in range(0, len(cells), _BLOCK_ROWS):
        yield slice(start, start + _BLOCK_ROWS), cells.slice(start, _BLOCK_ROWS)


def blank_missing(cells: Cells) -> Cells:
    """Trimmed text, with null for each spelling of "no reading"."""
    chunks = []
    for _, block in blocks(cells):
        text = as_text(block)
        text = pc.if_else(pc.is_in(pc.utf8_lower(text), _MISSING_CELLS), None, text)
        chunks += (block if text.equals(block) else text).chunks  # no copy of what was tidy
    return pa.chunked_array(chunks, pa.string())


def sample_of(cells: Cells, count: int = 200) -> list[Any]:
    """A few of the cells that are not null, from all over the column."""
    present = cells.drop_null() if cells.null_count else cells
    if len(present) <= count:
        return list(present.to_pylist())
    # Short runs, since `take` would first join every chunk of a long column.
    starts = np.linspace(0, len(present) - 4, count // 4).astype(int)
    return [cell for start in starts for cell in present.slice(start, 4).to_pylist()]


def to_array(cells: Cells, dtype: Any) -> NDArray[Any]:
    """A writable copy, made a chunk at a time so that no second copy exists."""
    array = np.empty(len(cells), dtype)
    start = 0
    for chunk in cells.chunks:
        array[start : start + len(chunk)] = chunk.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return array


def encode(cells: Cells) -> tuple[NDArray[np.int32], list[str]]:
    """The distinct texts in order of appearance, and each cell's place among them."""
    if pa.types.is_dictionary(cells.type) and not cells.null_count and cells.num_chunks:
        chunks = cells.unify_dictionaries().chunks
        places, texts = encode(pa.chunked_array([chunks[0].dictionary]))
        indices = to_array(pa.chunked_array([chunk.indices for chunk in chunks]), np.int32)
        met = pd.unique(places[pd.unique(indices)])  # a category may be out of order, or unused
        ranks = np.zeros(len(texts), np.int32)
        ranks[met] = np.arange(len(met))
        return ranks[places][indices], [texts[place] for place in met]
    text = as_text(cells).fill_null("")
    distinct = pc.unique(text)
    return to_array(pc.index_in(text, distinct), np.int32), distinct.to_pylist()


def cell_text(value: Any) -> str:
    """A typed value from a workbook, JSON or a column of objects, as text that reads back."""
    if isinstance(value, str):
        return value
    if isinstance(value, float | np.floating):
        text = repr(float(value)).removesuffix(".0")
        # The exponent marks the point as decimal, whatever the text cells around it use.
        return text + "e0" if re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text) else text
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds(), 3), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}"
    return "" if value is None else str(value)
