"""Fitting other data to the form of the training data: the same columns and kind of times."""

from dataclasses import replace
from typing import TypeVar

import numpy as np

from posenc.core.errors import InputError
from posenc.data.datasets import Cases, Dataset, SeriesSet
from posenc.data.steps import Step

_Data = TypeVar("_Data", SeriesSet, Cases)


def with_columns(data: _Data, columns: tuple[str, ...]) -> _Data:
    """Just those columns, in that order, if `data` has them by name; otherwise as it is."""
    if data.columns == columns or not set(columns) <= set(data.columns):
        return data
    order = [data.columns.index(name) for name in columns]
    return replace(data, values=data.values[:, order], columns=columns)


def refuse_test_data(test: Dataset | None) -> None:
    if test is not None:
        raise InputError(
            "--test takes labelled cases, for classification. A series or a text is tested on "
            "its own last part: set its size with --split."
        )


def is_dated(data: SeriesSet | Cases) -> bool:
    return data.times is not None and data.times.dtype.kind == "M"


def moment(data: SeriesSet | Cases, row: int) -> str:
    """The time of a row: an ISO date, with the clock if it has one, or a number."""
    assert data.times is not None
    time = data.times[row]
    return np.datetime_as_string(time, "auto").replace("T", " ") if is_dated(data) else str(time)


def check_dates(data: SeriesSet | Cases, trained_on: Step) -> None:
    dated = is_dated(data)
    if dated == (trained_on.unit == "numbers"):
        raise InputError(
            f"The model was trained {'without' if dated else 'with'} dates, and {data.source} "
            f"has {'them' if dated else 'none'}. Give data of the same form, or use --time."
        )
