"""What the reader hands on: series to forecast, cases to classify, or text."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.steps import Step


@dataclass(frozen=True)
class ColumnSurvey:
    role: str  # time, id, label, target or unused
    count: int  # of the cells that are not missing
    mean: float | None = None
    min: float | None = None
    max: float | None = None


@dataclass(frozen=True)
class Survey:
    """Every column of a table as it was read, before repeated times were merged."""

    rows: int
    start: str | float | None  # ISO 8601; a number if the times are; None if there are none
    end: str | float | None
    columns: dict[str, ColumnSurvey]


@dataclass(frozen=True, eq=False)
class SeriesSet:
    """One or many series with the same columns, stored end to end.

    Series `s` is rows `bounds[s]:bounds[s + 1]`, in order of time, with no time repeated.
    `times` is `datetime64` without a zone, or plain numbers; without a time column it counts the
    rows of each series from 0.
    """

    source: str  # the file's name, or what kind of object was passed
    values: NDArray[np.float64]  # (rows, columns); NaN where a reading is missing
    times: NDArray[Any]  # (rows,)
    bounds: NDArray[np.int64]  # (series + 1,)
    step: Step
    columns: tuple[str, ...]
    names: tuple[str, ...]  # one for each series; "" for the only one, when there is no id
    time_column: str | None  # several columns are joined by commas, as `read` accepts them
    id_column: str | None  # likewise
    zone: str | None = None  # "UTC" when the times had offsets and were converted
    notes: tuple[str, ...] = ()  # each guess and repair, in words
    survey: Survey | None = None


@dataclass(frozen=True, eq=False)
class Cases:
    """Labelled sequences, stored end to end: case `c` is rows `bounds[c]:bounds[c + 1]`."""

    source: str
    values: NDArray[np.float64]  # (rows, channels); NaN where a reading is missing
    times: NDArray[Any] | None  # (rows,), ascending within a case; None if only the order is known
    bounds: NDArray[np.int64]  # (cases + 1,)
    step: Step | None  # of `times`
    columns: tuple[str, ...]  # the channels
    names: tuple[str, ...]  # one for each case: its id, or its number from 1
    labels: tuple[str, ...] | None  # one for each case; None when the file has none
    id_column: str | None = None
    notes: tuple[str, ...] = ()
    survey: Survey | None = None


@dataclass(frozen=True, eq=False)
class Text:
    source: str
    content: bytes  # UTF-8, whatever the file's encoding was
    notes: tuple[str, ...] = ()


Dataset = SeriesSet | Cases | Text
