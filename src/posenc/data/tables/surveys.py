"""A record of a table as it was read, before rows are merged and columns chosen."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from posenc.data.cells import is_text
from posenc.data.datasets import ColumnSurvey, Survey
from posenc.data.tables.columns import Column, Columns


def take_survey(columns: Columns, times: NDArray[Any] | None, roles: dict[str, str]) -> Survey:
    found = {
        name: survey_numbers(column.numbers, roles.get(name, "unused"))
        if column.numbers is not None
        else ColumnSurvey(roles.get(name, "unused"), _count(column, roles.get(name)))
        for name, column in columns.items()
    }
    return Survey(next(iter(columns.values())).rows, *span_of(times), found)


def narrowed(survey: Survey, targets: tuple[str, ...]) -> Survey:
    """`survey` once only these of its targets are kept."""
    dropped = {
        name: replace(column, role="unused")
        for name, column in survey.columns.items()
        if column.role == "target" and name not in targets
    }
    return replace(survey, columns=survey.columns | dropped)


def survey_numbers(values: NDArray[np.float64], role: str) -> ColumnSurvey:
    seen = ~np.isnan(values)
    count = int(seen.sum())
    if not count:
        return ColumnSurvey(role, 0)
    low, high = float(np.fmin.reduce(values)), float(np.fmax.reduce(values))
    if max(-low, high) < 1e290:  # else the sum could overflow
        return ColumnSurvey(role, count, float(values.sum(where=seen)) / count, low, high)
    return ColumnSurvey(role, count, float((values / count).sum(where=seen)), low, high)


def span_of(times: NDArray[Any] | None) -> tuple[str | float | None, str | float | None]:
    if times is None:
        return None, None
    if times.dtype.kind == "M":
        return pd.Timestamp(times.min()).isoformat(), pd.Timestamp(times.max()).isoformat()
    return float(times.min()), float(times.max())


def _count(column: Column, role: str | None) -> int:
    cells = column.text()
    if role == "time":
        return len(cells)
    if not is_text(cells):
        return int(len(cells) - cells.null_count)
    blanks = pc.sum(pc.is_in(cells, pa.array([""]))).as_py() or 0
    return int(len(cells) - cells.null_count - blanks)
