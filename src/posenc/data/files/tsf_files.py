"""The `.tsf` format of the Monash forecasting archive: a series to a line."""

import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted
from posenc.data.cells import Table
from posenc.data.files.inputs import InputFile, damaged_line
from posenc.data.files.ts_files import readings_of
from posenc.data.options import Options
from posenc.data.steps import Step

# Its header, or a first line such as `T1:2000-01-01 00-00-00:27,16,...` where that was cut off.
TSF_START = (
    r"(?im)^@attribute series_name\s|^@frequency\s"
    r"|\A(#.*\n|\s)*+[a-z][\w-]*(:(?!\d\d:)[^:,\n]*)*:([-\d.e?]+,){8}"
)
_STEPS = {
    "yearly": Step("months", 12),
    "quarterly": Step("months", 3),
    "monthly": Step("months", 1),
    "weekly": Step("seconds", 604_800),
    "daily": Step("seconds", 86_400),
    "hourly": Step("seconds", 3600),
    "half_hourly": Step("seconds", 1800),
    "minutely": Step("seconds", 60),
}
_START = re.compile(r"(\d{4}-\d\d-\d\d)(?: (\d\d)-(\d\d)-(\d\d))?")
UNDATED = Note("The series have a start but no frequency, so their steps are numbered from 0")


def read_tsf(file: InputFile, options: Options) -> Noted[Table]:
    options.refuse_rows(file.name)
    step, names, starts, series = None, [], [], []
    with file.text() as text:
        for number, line in enumerate(map(str.strip, text), 1):
            if line.lower().startswith("@frequency"):
                step = _step(line.split()[-1].lower())
            elif line and line[0] not in "#@":
                *attributes, readings = line.split(":")
                try:
                    if not attributes or not readings:
                        raise ValueError("it is not a name, a colon and readings")
                    series.append(readings_of(readings.split(",")))
                    starts.append(_start(attributes))
                except ValueError as error:
                    raise damaged_line(file.name, number, error) from None
                names.append(attributes[0])
    if not series:
        raise InputError(f"{file.name} has no series after @data. Download it again.")
    lengths = list(map(len, series))
    steps = np.concatenate([np.arange(length) for length in lengths])
    columns: dict[str, Any] = {"series_name": np.repeat(names, lengths)}
    if step and None not in starts:
        columns["time"] = step.after(np.array(starts, "M8[us]").repeat(lengths), steps)
    else:
        columns["step"] = steps
    columns["value"] = np.concatenate(series)
    table = Table(file.name, {name: pa.chunked_array([c]) for name, c in columns.items()})
    return table, (UNDATED,) if "step" in columns and any(starts) else ()


def _step(frequency: str) -> Step | None:
    if counted := re.fullmatch(r"(\d+)_(seconds|minutes|hours)", frequency):
        return Step("seconds", pd.Timedelta(" ".join(counted.groups())).total_seconds())
    return _STEPS.get(frequency)


def _start(attributes: list[str]) -> np.datetime64 | None:
    found = next(filter(None, map(_START.fullmatch, attributes)), None)
    return found and np.datetime64("{}T{}:{}:{}".format(*found.groups("00")))
