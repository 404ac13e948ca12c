"""Tables whose columns already have types: DataFrames, arrays, Parquet and Feather."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import feather, parquet

from posenc.core.errors import InputError
from posenc.core.notes import Noted
from posenc.data.cells import Cells, Table, cell_text
from posenc.data.files.inputs import InputFile, damaged
from posenc.data.limits import MOST_BYTES, check_shape, check_size
from posenc.data.names import distinct
from posenc.data.options import Options, Orientation


class Labelled(NamedTuple):
    """Cases in an array, or in a list of arrays of any lengths, and their labels or None."""

    cases: Any
    labels: Any
    layout: Orientation | None = None  # where the format says which way time runs


def table_of(data: Any) -> Table:
    """The table in a pandas, Polars or Arrow object, a mapping of columns or an array."""
    if isinstance(data, Mapping):
        try:
            data = pd.DataFrame(data)
        except ValueError as error:
            raise InputError(f"The mapping is not a table: {error}.") from None
    if isinstance(data, pd.Index):
        data = data.to_frame(index=False)
    if hasattr(type(data), "collect"):  # a lazy frame; on a pandas one this could be a column
        data = data.collect()
    if hasattr(type(data), "to_frame"):  # a single column
        data = data.to_frame(data.name or "value")
    if isinstance(data, pd.DataFrame):
        return _from_pandas("DataFrame", data)
    if hasattr(data, "__arrow_c_stream__"):
        return _from_arrow("DataFrame", pa.table(data))
    if isinstance(data, list | tuple | range) or hasattr(data, "__array__"):
        return _from_array(data)
    raise InputError(
        f"A {type(data).__name__} cannot be read. Pass a path, a DataFrame or a NumPy array."
    )


def read_arrow(file: InputFile, options: Options) -> Noted[Table]:
    options.refuse_rows(file.name)
    try:
        if file.head(4) == b"PAR1":
            with parquet.ParquetFile(file.path) as stored:
                about = stored.metadata
                check_shape(file.name, about.num_rows, about.num_columns)
                size = sum(about.row_group(n).total_byte_size for n in range(about.num_row_groups))
                check_size(file.name, size, file.size, 2 * MOST_BYTES)
                table = stored.read()
        else:
            table = feather.read_table(file.path, memory_map=False)
    except (pa.ArrowException, OSError) as error:
        raise damaged(file.name, error) from None
    if any(getattr(field.type, "extension_name", "") or field.metadata for field in table.schema):
        return _from_pandas(file.name, table.to_pandas()), ()  # periods, which only pandas knows
    return _from_arrow(file.name, table), ()


def read_npy(file: InputFile, options: Options) -> Noted[NDArray[Any]]:
    options.refuse_rows(file.name)
    try:
        return np.load(file.path, mmap_mode="r", allow_pickle=False), ()
    except (ValueError, EOFError) as error:
        raise damaged(file.name, error) from None


def cells_of(values: Iterable[Any]) -> Cells:
    """Python values of mixed types, as text."""
    texts = list(map(cell_text, values))
    try:
        return pa.chunked_array([texts], pa.string())
    except UnicodeEncodeError:  # half of a surrogate pair, as where a program cut an emoji in two
        return pa.chunked_array([[text.encode(errors="replace") for text in texts]], pa.string())


def as_array(data: Any) -> NDArray[Any]:
    """Anything like an array as one, with NaN for the masked numbers."""
    if isinstance(data, np.ma.MaskedArray) and data.dtype.kind in "iufb":
        return np.where(np.ma.getmaskarray(data), np.nan, np.asarray(data))
    try:
        array: NDArray[Any] = np.asanyarray(data)
    except ValueError:
        return _padded(data)
    return array


def ragged_axis(data: Any) -> int | None:
    """For a list of arrays of unequal length, the axis along which they differ."""
    if not isinstance(data, list | tuple):
        return None
    if not all(isinstance(part, list | tuple) or getattr(part, "ndim", 0) for part in data):
        return None
    shapes = {as_array(part).shape for part in data}
    if len({len(shape) for shape in shapes}) != 1:
        return None
    uneven = np.flatnonzero(np.ptp(list(shapes), axis=0))
    return int(uneven[0]) if len(uneven) == 1 else None


def _padded(data: Any) -> NDArray[np.float64]:
    """Arrays of unequal length as one, with NaN after the end of the shorter."""
    try:
        parts = [np.asarray(as_array(part), np.float64) for part in data]
    except (ValueError, TypeError):
        parts = []
    if ragged_axis(parts) is None:
        raise InputError("The rows differ in length. Pad their ends with NaN.")
    block = np.full((len(parts), *np.max([part.shape for part in parts], axis=0)), np.nan)
    for place, part in zip(block, parts, strict=True):
        place[tuple(map(slice, part.shape))] = part
    return block


def _from_array(data: Any) -> Table:
    if isinstance(data, list | tuple) and data and isinstance(data[0], Mapping):
        if not all(isinstance(record, Mapping) for record in data):
            raise InputError("The list mixes records with other values. Keep only the records.")
        return _from_pandas("records", pd.json_normalize(list(map(dict, data))))
    array = as_array(data)
    if array.ndim not in (1, 2):
        raise InputError(
            f"An array of shape {array.shape} cannot be read as a table. Pass (rows,) or "
            "(rows, columns), or (cases, channels, steps) to classify."
        )
    check_shape("The array", len(array), array.shape[1] if array.ndim == 2 else 1)
    return _from_pandas("array", pd.DataFrame(array, copy=False))


def _from_pandas(name: str, frame: pd.DataFrame) -> Table:
    check_shape(name, *frame.shape)
    labels = [" ".join(map(str, c)) if isinstance(c, tuple) else str(c) for c in frame.columns]
    columns: list[Any] = [column for _, column in frame.items()]
    for level in reversed(range(frame.index.nlevels)):
        index = frame.index.get_level_values(level)
        # An unnamed index of whole numbers is only what is left of the rows' numbering.
        if (index.name is not None and str(index.name) not in labels) or (
            index.name is None and index.dtype.kind not in "iu"
        ):
            timed = index.dtype.kind in "Mmf" or isinstance(index, pd.PeriodIndex)
            default = "time" if timed and "time" not in labels else "index"
            labels.insert(0, default if index.name is None else str(index.name))
            columns.insert(0, pd.Series(index))
    named = labels != list(map(str, range(len(labels))))
    return Table(name, dict(zip(distinct(labels), map(_from_series, columns), strict=True)), named)


def _from_series(column: "pd.Series[Any]") -> Cells:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind == "c":
        raise InputError(f"Column {column.name!r} is complex. Pass its real and imaginary parts.")
    if column.dtype == object:  # Arrow would give times with different offsets the first one
        return cells_of(column.where(column.notna(), None))
    try:
        cells = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError):
        return cells_of(column)
    return _usual(cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells]))


def _from_arrow(name: str, table: Any) -> Table:
    while any(pa.types.is_struct(field.type) for field in table.schema):
        table = table.flatten()
    check_shape(name, table.num_rows, table.num_columns)
    names = distinct(n.replace("__index_level_0__", "index") for n in table.column_names)
    return Table(name, dict(zip(names, map(_usual, table.columns), strict=True)))


def _usual(cells: Cells) -> Cells:
    """The column as numbers, times or text: the only types that the reader goes on with."""
    kind, types = cells.type, pa.types
    if types.is_dictionary(kind):
        if types.is_string(kind.value_type):
            return cells
        chunks = [_usual(pa.chunked_array([c.dictionary])).take(c.indices) for c in cells.chunks]
        return pa.chunked_array([part for chunk in chunks for part in chunk.chunks] or [[]])
    if types.is_date(kind):
        return cells.cast(pa.timestamp("ms"))
    if types.is_decimal(kind) or types.is_float16(kind):
        return cells.cast(pa.float64())
    if types.is_integer(kind) or types.is_floating(kind):
        return cells
    if types.is_timestamp(kind) or types.is_duration(kind):
        return cells
    try:
        return cells.cast(pa.string())
    except pa.ArrowException:
        return pa.chunked_array([pa.repeat("(nested)", len(cells))])
