"""The label of each case."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note, Noted
from posenc.data.datasets import Cases
from posenc.data.options import Options, TaskName
from posenc.data.tables.columns import Column

_NUMBERS = Note(
    "The labels are fractional and mostly distinct, so this is regression", flag="--task"
)


def label_each(column: Column, cases: NDArray[np.int32]) -> list[str] | None:
    """The value of each case, if the column has but one for each; it may be written only once."""
    codes, texts = column.groups()
    written = codes != texts.index("") if "" in texts else slice(None)
    each = np.full(cases.max() + 1, -1)
    each[cases[written]] = codes[written]
    if (each[cases[written]] != codes[written]).any():
        return None
    return [texts[code] if code >= 0 else "" for code in each]


def guess_label(columns: Sequence[Column], cases: int) -> Column | None:
    """The first column, of text if there is one, with a few values that repeat."""
    for column in sorted(columns, key=lambda column: column.kind != "text"):
        discrete = column.kind == "text" or column.is_whole()
        if discrete and 1 < len(column.groups()[1]) <= max(cases / 2, 2):
            return column
    return None


def as_numbers(label: Column | None, options: Options) -> None:
    """A label of 1,5 or 12.5 % is a number, however it is spelt, unless it is to be a class."""
    if label is None or label.numbers is None or options.task == "classify":
        return
    if options.task == "regress" or not label.is_whole():
        label.cells = None


def with_kind_of_labels(cases: Cases, task: TaskName | None) -> Noted[Cases]:
    """Classes or numbers: as the task says, or the file, or else as they look."""
    if task or cases.continuous or not cases.labels:
        return replace(cases, continuous=task == "regress" if task else cases.continuous), ()
    numbers = pd.to_numeric(pd.Series(cases.labels), errors="coerce")
    if numbers.notna().all() and (numbers % 1).any() and numbers.nunique() > len(numbers) / 2:
        return replace(cases, continuous=True), (_NUMBERS,)
    return cases, ()


def checked_labels(
    labels: Sequence[str] | None, column: Column | None, names: Sequence[str], options: Options
) -> Noted[tuple[str, ...] | None]:
    if labels is None or column is None or not any(labels):
        return None, ()
    if "" in labels:
        raise InputError(
            f"Case {names[labels.index('')]!r} has no label in {column.name!r}. Label or delete "
            "it, or add --label none to read the cases without labels."
        )
    note = Note("Took the labels from column {column!r}", flag="--label", column=column.name)
    return tuple(labels), () if options.label else (note,)
