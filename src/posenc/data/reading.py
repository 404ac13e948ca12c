"""One reader for every command: it tells the format, and sends the data down these stages.

`files/` turns each format into a table of cells, `values/` turns cells into numbers and times, and
`tables/` finds which columns are the time, the id, the label and the readings. Every stage adds
its guesses and repairs to one list of `notes`.
"""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib import resources
from os import PathLike
from typing import Any, TypeVar

import numpy as np

from posenc.core.errors import InputError
from posenc.data.cells import Table
from posenc.data.datasets import Cases, Dataset, SeriesSet, Text
from posenc.data.files.charsets import find_charset, open_text
from posenc.data.files.delimited import read_delimited
from posenc.data.files.frames import ARROW_MARKS, as_array, read_arrow_file, table_of
from posenc.data.files.records import is_json, read_json
from posenc.data.files.sources import Source, damaged, opened
from posenc.data.files.ts_files import is_ts, read_ts
from posenc.data.files.workbooks import WORKBOOK_MARKS, read_workbook
from posenc.data.names import match
from posenc.data.options import (
    DateOrder,
    DecimalMark,
    LayoutName,
    Merge,
    Options,
    TaskName,
    several,
)
from posenc.data.steps import Step
from posenc.data.tables.cases import as_cases, is_ucr
from posenc.data.tables.series import as_series
from posenc.data.tables.surveys import narrowed
from posenc.data.tables.wide_cases import cases_of_array
from posenc.data.values.epochs import known_format

_TABLE_SUFFIXES = (".csv", ".tsv", ".tab", ".psv", ".xls", ".xlsx", ".parquet")
_HEAD_CHARACTERS = 1 << 16

_Numeric = TypeVar("_Numeric", bound=SeriesSet | Cases)


def read(
    data: Any = None,
    *,
    task: TaskName | None = None,
    target: str | Sequence[str] | None = None,
    time: str | Sequence[str] | None = None,
    id: str | Sequence[str] | None = None,
    label: str | None = None,
    layout: LayoutName | None = None,
    charset: str | None = None,
    separator: str | None = None,
    sheet: str | int | None = None,
    header: int | None = None,
    first_row: int | None = None,
    last_row: int | None = None,
    decimal: DecimalMark | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    keep_sentinels: bool = False,
    date_order: DateOrder | None = None,
    time_format: str | None = None,
    timezone: str | None = None,
    repeats: Merge | None = None,
) -> Dataset:
    """Read series to forecast, cases to classify, or text.

    Whatever is not given is worked out from the data, and the result's `notes` list each guess
    and repair. What cannot be worked out raises `InputError`, naming the argument that settles it.

    Args:
        data: A path, `"-"` for standard input, an open file, a pandas or Polars DataFrame, an
            array, or a pair `(array, labels)`. Without it, the bundled temperatures. What `read`
            has returned may be passed again, with no new argument but `task` and `target`.
        task: What the data is for.
        target: The columns of readings.
        time: The column or columns of times; `"none"` for the order of the rows.
        id: The column or columns that name each series or case; `"none"` for no such column.
        label: The column of classes; `"none"` for no such column.
        layout: Whether time runs `"down"` the rows or `"across"` the columns; in a 3-d array,
            along the middle axis or the last.
        charset: The encoding of a text file.
        separator: One character, `"tab"`, `"space"`, or `"none"` for a single column.
        sheet: A workbook's sheet, by name or by number from 1.
        header: The row of column names, counted from 1; 0 if there is none.
        first_row: The first row of data, counted from 1.
        last_row: The last row of data.
        decimal: The decimal mark, for numbers such as 1.234 that can be read two ways.
        missing: More words or numbers that mean "no reading".
        keep_sentinels: Keep -999 and the like as readings.
        date_order: The order of day, month and year.
        time_format: A `strptime` pattern, `"unix-s"`, `"unix-ms"`, `"unix-us"`, `"unix-ns"`,
            `"excel"`, `"excel-1904"`, `"years"`, `"number"`, `"YYYYWW"`, or digits from
            `"YYYYMM"` to `"YYYYMMDDHHMMSS"`.
        timezone: The zone of times that have no offset, such as `"Europe/Berlin"`.
        repeats: How to merge the rows of one time; the mean by default.

    Returns:
        A `SeriesSet`, `Cases` or `Text`, which `posenc.compare` takes in place of a path. The
        first two give a DataFrame by `to_frame()`.
    """
    options = Options(
        task=task,
        target=several(target),
        time=several(time),
        id=several(id),
        label=None if label is None else str(label),
        layout=layout,
        charset=charset,
        separator=separator,
        sheet=sheet,
        header=header,
        first_row=first_row,
        last_row=last_row,
        decimal=decimal,
        missing=several(missing),
        keep_sentinels=bool(keep_sentinels),
        date_order=date_order,
        time_format=known_format(time_format) if time_format else None,
        timezone=timezone,
        repeats=repeats,
    )
    if isinstance(data, Dataset):
        return _read_again(data, options)
    return replace(_read_anything(data, options), arguments=options.given())


def _read_anything(data: Any, options: Options) -> Dataset:
    if data is None:
        with (
            resources.as_file(resources.files("posenc.data") / "nyc_temperatures.csv.gz") as path,
            opened(path) as file,
        ):
            return replace(_read_file(file, options), source="New York airport temperatures")
    if isinstance(data, str | PathLike) or hasattr(type(data), "read"):
        with opened(data) as file:
            return _read_file(file, options)
    return _read_object(data, options)


def _read_again(data: Dataset, options: Options) -> Dataset:
    """What was read before. The file is gone, so an argument about it could only be ignored."""
    task = {SeriesSet: "forecast", Cases: "classify", Text: "text"}[type(data)]
    if options.task not in (None, task):
        raise InputError(
            f"{data.source} was read for --task {task}, not {options.task}. Read it again with "
            f"task={options.task!r}."
        )
    usable = ("task",) if isinstance(data, Text) else ("task", "target")
    for name, value in options.given().items():
        if name not in usable and value != data.arguments.get(name):
            raise InputError(
                f"{data.source} has been read already, so {name}= comes too late. Give it to "
                "posenc.read along with the data itself."
            )
    if isinstance(data, Text) or not options.target:
        return data
    arguments = data.arguments | {"target": options.target}
    return replace(_with_targets(data, options), arguments=arguments)


def _read_object(data: Any, options: Options) -> Dataset:
    options.refuse_rows("an array or a DataFrame")
    if isinstance(data, tuple) and len(data) == 2 and (array := as_array(data[0])).ndim > 1:
        return _finish(cases_of_array(array, data[1], options, []), options)
    if getattr(data, "ndim", 0) == 3:
        return _finish(cases_of_array(as_array(data), None, options, []), options)
    return _read_table(table_of(data), options, [])


def _read_file(source: Source, options: Options) -> Dataset:
    notes: list[str] = []
    magic = source.head(8)
    if magic.startswith(WORKBOOK_MARKS):
        return _read_table(read_workbook(source, options, notes), options, notes)
    if magic.startswith(ARROW_MARKS):
        options.refuse_rows(source.name)
        return _read_table(read_arrow_file(source), options, notes)
    if magic.startswith(b"\x93NUMPY"):
        try:
            array = np.load(source.path, mmap_mode="r", allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise damaged(source.name, error) from None
        return replace(_read_object(array, options), source=source.name)
    charset = find_charset(source, options.charset, notes)
    if options.task != "text" and (dataset := _read_numbers(source, charset, options, notes)):
        return dataset
    options.refuse_rows("a text")
    with open_text(source, charset) as text:
        return Text(source.name, text.read().encode(), notes=tuple(notes))


def _read_numbers(
    source: Source, charset: str, options: Options, notes: list[str]
) -> Dataset | None:
    """The series or cases in a text file; None if it is prose."""
    with open_text(source, charset) as text:
        head = text.read(_HEAD_CHARACTERS)
        text.seek(0)
        if re.search(r"(?im)^@attribute\s", head):
            raise InputError(
                f"{source.name} is in the ARFF or TSF format, which is not read. Use the "
                "archive's .ts file, or save it as CSV."
            )
        if source.suffix == ".ts" or is_ts(head):
            options.refuse_rows(source.name)
            return _finish(read_ts(source.name, text, options, notes), options)
        if is_json(head) or source.suffix in (".json", ".jsonl", ".ndjson"):
            return _read_table(read_json(source, text, options, notes), options, notes)
    # Any option but the charset shows that the user expects a table.
    tabular = source.suffix in _TABLE_SUFFIXES or options != Options(charset=options.charset)
    if tabular and head.lstrip().lower().startswith(("<!doctype", "<html", "<?xml", "<table")):
        raise InputError(
            f"{source.name} is a web page or XML, not a table. Download the data itself, or open "
            "the file in a spreadsheet and save it as CSV."
        )
    if table := read_delimited(source, charset, options, notes, doubtful=not tabular):
        ucr = options.task != "forecast" and is_ucr(table, source.inner.name)
        return _read_table(table, options, notes, ucr=ucr)
    if tabular:
        raise InputError(
            f"{source.name} has no rows of numbers. Export it again with its data, check "
            "--separator, or add --task text if it is prose."
        )
    notes.append("Found no table, so the file is read as text (--task).")
    return None


def _read_table(table: Table, options: Options, notes: list[str], *, ucr: bool = False) -> Dataset:
    if options.task == "text":
        raise InputError(f"{table.name} is a table. --task text needs a plain text file.")
    if ucr and not options.classifies:
        notes.append("The file has the form of the UCR archive, so it is for classifying (--task).")
    if ucr or options.classifies:
        return as_cases(table, options, notes, ucr=ucr)
    return as_series(table, options, notes)


def _with_targets(data: _Numeric, options: Options) -> _Numeric:
    names = tuple(match(options.target, data.columns))
    if names in ((), data.columns):
        return data
    values = data.values[:, [data.columns.index(name) for name in names]]
    survey = data.survey and narrowed(data.survey, names)
    return replace(data, values=values, columns=names, survey=survey)


def _finish(cases: Cases, options: Options) -> Dataset:
    """Apply the options that still mean something once the cases are laid out."""
    if options.task == "text":
        raise InputError(f"{cases.source} holds numbers. --task text needs a plain text file.")
    cases = _with_targets(cases, options)
    if options.task != "forecast":
        return replace(cases, labels=None) if options.label == "none" else cases
    counts = np.arange(len(cases.values)) - np.repeat(cases.bounds[:-1], np.diff(cases.bounds))
    return SeriesSet(
        source=cases.source,
        values=cases.values,
        times=counts if cases.times is None else cases.times,
        bounds=cases.bounds,
        step=cases.step or Step("numbers", 1),
        columns=cases.columns,
        names=cases.names,
        time_column=cases.time_column,
        id_column="case",
        zone=cases.zone,
        notes=cases.notes,
    )
