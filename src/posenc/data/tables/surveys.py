"""A record of a table as it was read, before rows are merged and columns chosen."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from posenc.data.cells import is_text
from posenc.data.datasets import ColumnSurvey, Role, Survey
from posenc.data.tables.columns import Column, Columns


def take_survey(columns: Columns, times: NDArray[Any] | None, roles: dict[str, Role]) -> Survey:
    found = {}
    for name, column in columns.items():
        role = "unused" if roles[name] == "other" else roles[name]
        if column.numbers is None:
            found[name] = ColumnSurvey(role, _count(column, role))
        else:
            found[name] = survey_numbers(column.numbers, role)
    return Survey(next(iter(columns.values())).rows, *span_of(times), found)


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


def _count(column: Column, role: str) -> int:
    cells = column.text()
    if role == "time":
        return len(cells)
    if not is_text(cells):
        return int(len(cells) - cells.null_count)
    blanks = pc.sum(pc.is_in(cells, pa.array([""]))).as_py() or 0
    return int(len(cells) - cells.null_count - blanks)
