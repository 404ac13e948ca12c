"""One known series, and a way to describe how a program would save it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

ROWS = 40
VALUES = np.round(np.random.default_rng(0).uniform(900, 1400, ROWS), 2)


def german(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@dataclass
class Export:
    """`row` is formatted with its time `t`, value `v`, German value `g` and number `n`."""

    top: str
    row: object
    column: str = "value"
    freq: str = "D"
    start: str = "2023-12-20"
    bottom: str = ""
    name: str = "data.csv"
    charset: str = "utf-8"
    newest_first: bool = False

    @property
    def times(self):
        return pd.date_range(self.start, periods=ROWS, freq=self.freq, unit="us")

    def text(self):
        spell = self.row.format if isinstance(self.row, str) else self.row
        rows = [
            spell(t=t, v=v, g=german(v), n=n, unix=int(t.timestamp()), later=t + self.times.freq)
            for n, (t, v) in enumerate(zip(self.times, VALUES, strict=True))
        ]
        rows = rows[::-1] if self.newest_first else rows
        return (self.top and self.top + "\n") + "\n".join(rows) + "\n" + self.bottom


def check(export, read):
    content = export.text().encode(export.charset)
    data = read(content, export.name)
    assert data.columns == (export.column,)
    np.testing.assert_array_equal(data.values[:, 0], VALUES)
    np.testing.assert_array_equal(data.times, export.times.to_numpy())
    assert data.survey.rows == ROWS

    # Naming the columns that were guessed, as a later prediction does, changes nothing.
    named = read(content, export.name, time=data.time_column, target=data.columns)
    np.testing.assert_array_equal(named.times, data.times)
