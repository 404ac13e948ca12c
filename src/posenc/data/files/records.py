"""JSON Lines, and JSON documents that hold a list of records or a set of columns."""

import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any, TextIO

import pyarrow as pa

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted
from posenc.data.cells import Cells, Table, cell_text
from posenc.data.files.frames import cells_of
from posenc.data.files.inputs import InputFile
from posenc.data.files.nested import JUDGED_RECORDS, flat, readings_each, readings_in
from posenc.data.files.rows import table_of_cells
from posenc.data.files.tsf_files import UNDATED
from posenc.data.limits import MOST_LINE_BYTES, MOST_WORKBOOK_BYTES, check_shape, check_size
from posenc.data.names import distinct
from posenc.data.options import Options

_BATCH = 20_000
_DEEPEST = 4
_NO_JSON = re.compile(r"\s*($|```|//|#)")
_BETWEEN_LINES = re.compile(rb"[}\]][ \t\0]*[\r\n][\s\0]*[{\[]")  # a document has a comma there
_UNNESTED = Note("Each record holds a series, so its readings became rows of their own")
JSON_START = r'\A\s*(```\w*\s*)?(\{\s*"[^"\n]*"\s*:|\[\s*[\[{]\s*["\d])'


def read_json(file: InputFile, options: Options) -> Noted[Table]:
    if not _BETWEEN_LINES.search(file.head(MOST_LINE_BYTES)):  # before any of it is decoded
        check_size(file.name, file.size, most=MOST_WORKBOOK_BYTES)
    with file.text() as text:
        records = _records(file, text)
        first = list(islice(records, JUDGED_RECORDS))
        records = chain(first, records)
        if first and isinstance(first[0], dict):
            options.refuse_rows(file.name)
            if readings_each(first) <= 1:
                return _from_records(file.name, records), ()
            rows = (row for n, record in enumerate(records, 1) for row in readings_in(record, n))
            table = _from_records(file.name, rows)
            undated = "start" in first[0] and "start" not in table.columns
            return table, (_UNNESTED, UNDATED) if undated else (_UNNESTED,)
        lists = (record if isinstance(record, list) else [record] for record in records)
        found = table_of_cells(file.name, (list(map(cell_text, row)) for row in lists), options)
    if found is None:
        raise InputError(f"{file.name} holds no records. Save one JSON object to a line.")
    return found


def _records(file: InputFile, text: TextIO) -> Iterator[Any]:
    """One for each line, or else those of the longest table in the document."""
    lines = ((n, line) for n, line in enumerate(text, 1) if not _NO_JSON.match(line))
    head = list(islice(lines, 2))
    if len(head) == 2 and re.fullmatch(r"\s*(\{.*\}|\[.*\])\s*", head[0][1]):
        return (_parse(file.name, *line) for line in chain(head, lines))
    document = _parse(file.name, 1, "".join(line for _, line in chain(head, lines)))
    return iter(max(_tables(document, _DEEPEST), key=_rows_in, default=[document]))


def _rows_in(records: list[Any]) -> float:
    return len(records) * max(1, readings_each(records))


def _parse(name: str, number: int, text: str) -> Any:
    try:
        return json.loads(text.rstrip())
    except (ValueError, RecursionError) as error:
        line, cause = number + getattr(error, "lineno", 1) - 1, getattr(error, "msg", "too large")
        raise InputError(
            f"{name} is truncated or damaged: line {line} is not valid JSON ({cause}). "
            "Mend or delete it."
        ) from None


def _tables(node: Any, depth: int) -> Iterator[list[Any]]:
    """Each part of a document that could be the table, as a list of records."""
    if isinstance(node, list):
        yield node
    if not isinstance(node, dict) or not node or not depth:
        return
    lists = {key: value for key, value in node.items() if isinstance(value, list) and value}
    columns = {key: value for key, value in lists.items() if not isinstance(value[0], list | dict)}
    listed_rows = "data" in lists and all(isinstance(row, list) for row in lists["data"])
    if "columns" in lists and listed_rows:  # the "split" form of pandas
        index = lists.get("index", range(len(node["data"])))
        yield [
            {"index": key} | dict(zip(map(str, node["columns"]), row, strict=False))
            for key, row in zip(index, node["data"], strict=False)
        ]
    elif len({len(column) for column in columns.values()}) == 1:
        yield [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if all(isinstance(value, dict) and value for value in node.values()):
        inner = next(iter(node.values()))
        key, value = next(iter(inner.items()))
        if re.match(r"\d", next(iter(node))):  # records keyed by their time
            yield [{"time": key} | record for key, record in node.items()]
        elif re.match(r"\d", key) and not isinstance(value, dict):  # columns keyed by their row
            keys = "index" if "0" in inner else "time"
            yield [{keys: key} | {name: node[name].get(key) for name in node} for key in inner]
    for value in node.values():
        yield from _tables(value, depth - 1)


def _cells(record: dict[str, Any]) -> dict[str, Any]:
    cells = flat(record).items()
    return {key: "(nested)" if isinstance(value, list | dict) else value for key, value in cells}


def _from_records(name: str, records: Iterator[Any]) -> Table:
    chunks: dict[str, list[Cells]] = {}
    rows = 0
    while batch := list(islice(records, _BATCH)):
        if not all(isinstance(record, dict) for record in batch):
            raise InputError(f"{name} mixes JSON objects with other values. Keep only objects.")
        batch = list(map(_cells, batch))
        keys = dict.fromkeys(chain(chunks, *batch))
        check_shape(name, rows + len(batch), len(keys))
        for key in keys:
            earlier = chunks.setdefault(key, [pa.repeat("", rows)])
            earlier += cells_of(record.get(key) for record in batch).chunks
        rows += len(batch)
    columns = map(pa.chunked_array, chunks.values())
    return Table(name, dict(zip(distinct(chunks), columns, strict=True)))
