"""Forecasts for new data, in its own units and with their future times."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note
from posenc.data.datasets import SeriesSet
from posenc.data.steps import Step
from posenc.tasks.base import Pipeline, Predictions, Predictor
from posenc.tasks.batches import in_passes
from posenc.tasks.forecast.intervals import Intervals
from posenc.tasks.forecast.timeline import lay_out
from posenc.tasks.forecast.window import Window
from posenc.tasks.forecast.windows import Windows
from posenc.tasks.forms import check_dates, with_columns
from posenc.tasks.scaling import moments

_DIGITS = 6
_MOST_DECIMALS = 308  # NumPy rounds by way of 10**decimals


@dataclass(frozen=True)
class ForecastPipeline(Pipeline):
    window: Window
    columns: tuple[str, ...]
    step: Step
    on_grid: bool
    intervals: Intervals
    spreads: dict[str, tuple[float, ...]]  # in training, by series

    def reading(self) -> dict[str, Any]:
        return {"target": self.columns}

    def run(self, data: SeriesSet, predictor: Predictor[Any, Windows], level: float) -> Predictions:
        """One row for each series, column and future step."""
        data = with_columns(data, self.columns)
        if len(data.columns) != len(self.columns):
            raise InputError(
                f"The model forecasts {', '.join(self.columns)}. Name one column for each with "
                "--target."
            )
        check_dates(data, self.step)
        self._check_step(data)
        kept, notes = self._long_enough(data)
        ahead = self._with_future(data, kept)
        outputs = self._forecast(ahead, predictor, level)
        empty = np.isnan(outputs["forecast"][:, 0]).reshape(len(kept), -1)
        if empty.any():
            notes.append(
                Note(
                    "Left {count:#forecast} of {columns:names} empty, where the lookback holds no "
                    "reading",
                    count=int(empty.sum()),
                    columns=np.array(self.columns)[empty.any(axis=0)].tolist(),
                )
            )
        table = _as_table(ahead, outputs, named=bool(data.id_column) or len(data.names) > 1)
        return Predictions(table, tuple(notes))

    def _forecast(
        self, ahead: SeriesSet, predictor: Predictor[Any, Windows], level: float
    ) -> dict[str, NDArray[np.float64]]:
        """The forecasts and the bounds of their intervals, `(series * columns, horizon)` each."""
        mean, spread = self._scales(ahead)
        gap = self.window.longest_gap if self.on_grid else None
        timeline, _ = lay_out(ahead, mean, spread, gap, with_times=True)
        horizon = self.window.horizon
        series, columns = np.indices(mean.shape).reshape(2, -1)
        forecast, reach = np.empty((2, len(series), horizon))
        for some in in_passes(np.arange(len(series)), self.window.tokens):
            origins = timeline.bounds[series[some] + 1] - horizon
            batch = Windows(timeline, origins, columns[some], self.window)
            blank = np.isnan(batch.history).all(axis=1, keepdims=True)
            forecast[some] = np.where(blank, np.nan, predictor.predict(batch))
            reach[some] = self.intervals.reach(batch.spread, batch.columns, level)
        found = {"forecast": forecast, "lower": forecast - reach, "upper": forecast + reach}
        return {name: _in_units(x, mean.ravel(), spread.ravel()) for name, x in found.items()}

    def _scales(self, ahead: SeriesSet) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """A series has its spread from training, or if it is new that of its lookback."""
        usual = np.median(list(self.spreads.values()), axis=0)
        means, spreads = [], []
        for name, rows in zip(ahead.names, np.split(ahead.values, ahead.bounds[1:-1]), strict=True):
            mean, spread = moments(rows)
            means.append(mean)
            spreads.append(self.spreads.get(name) or np.where(spread > 0, spread, usual))
        return np.array(means), np.array(spreads)

    def _check_step(self, data: SeriesSet) -> None:
        """Gaps only lengthen steps, so the lower quartile shows the usual one."""
        lengths = np.diff(data.bounds)
        if self.on_grid and lengths.max() > 1:
            longest = lengths.argmax()
            times = data.times[data.bounds[longest] : data.bounds[longest + 1]]
            if not 0.9 <= np.quantile(self.step.count(times[1:], times[:-1]), 0.25) <= 1.1:
                raise InputError(
                    f"The model was trained on steps of {self.step}, and {data.source} has steps "
                    f"of {data.step}. Resample it, or run posenc compare on it."
                )

    def _long_enough(self, data: SeriesSet) -> tuple[NDArray[np.int64], list[Note]]:
        lengths, needed = np.diff(data.bounds), self.window.lookback
        if self.on_grid:
            spans = self.step.count(data.times[data.bounds[1:] - 1], data.times[data.bounds[:-1]])
            lengths = np.maximum(lengths, np.rint(spans).astype(np.int64) + 1)
        if lengths.max() < needed:
            raise InputError(
                f"Too few rows: the model looks back {needed} steps and {data.source} has "
                f"{lengths.max()}. Give at least {needed} rows of each series."
            )
        short = [data.names[series] for series in np.flatnonzero(lengths < needed)]
        note = Note(
            "Left out {count} series shorter than {needed} steps: {names:names}",
            count=len(short),
            needed=needed,
            names=short,
        )
        return np.flatnonzero(lengths >= needed), [note] if short else []

    def _with_future(self, data: SeriesSet, kept: NDArray[np.int64]) -> SeriesSet:
        """The end of each series, followed by empty rows at the times to be forecast."""
        steps = np.arange(1, self.window.horizon + 1)
        blank = np.full((len(steps), len(self.columns)), np.nan)
        values, times = [], []
        for series in kept:
            stop = data.bounds[series + 1]
            rows = slice(max(data.bounds[series], stop - self.window.lookback), stop)
            values.append(np.concatenate((data.values[rows], blank)))
            times.append(np.append(data.times[rows], self.step.after(data.times[stop - 1], steps)))
        return replace(
            data,
            values=np.concatenate(values),
            times=np.concatenate(times),
            bounds=np.cumsum([0, *map(len, times)]),
            names=tuple(data.names[series] for series in kept),
            step=self.step,
        )


def _in_units(
    standard: NDArray[np.float64], mean: NDArray[np.float64], spread: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Rounded to a millionth of each row's spread. The model's float32 holds no more."""
    values = standard * spread[:, None] + mean[:, None]
    decimals = np.minimum(_DIGITS - np.floor(np.log10(spread)).astype(int), _MOST_DECIMALS)
    for count in np.unique(decimals):
        values[decimals == count] = values[decimals == count].round(count)
    return values


def _as_table(
    ahead: SeriesSet, outputs: dict[str, NDArray[np.float64]], named: bool
) -> pd.DataFrame:
    horizon = outputs["forecast"].shape[1]
    series, columns, steps = np.indices((len(ahead.names), len(ahead.columns), horizon))
    table = pd.DataFrame({name: values.ravel() for name, values in outputs.items()})
    table.insert(0, "column", np.array(ahead.columns)[columns.ravel()])
    future = ahead.times[ahead.bounds[series + 1] - horizon + steps].ravel()
    heading = ahead.time_column if ahead.time_column and "," not in ahead.time_column else "time"
    table.insert(0, _free(heading, table), _as_column(future, ahead))
    if named:
        names = np.array(ahead.names)[series.ravel()]
        table.insert(0, _free(ahead.id_column or "series", table), names)
    return table


def _free(name: str, table: pd.DataFrame) -> str:
    return name + "_" if name in table else name


def _as_column(times: NDArray[Any], data: SeriesSet) -> "pd.Series[Any]":
    if times.dtype.kind == "M":
        index = pd.DatetimeIndex(times).tz_localize(data.zone)
        local = data.step.zone or data.arguments.get("timezone")
        return pd.Series(index.tz_convert(local) if data.zone and local else index)
    return pd.Series(times.astype(np.int64) if (times % 1 == 0).all() else times)
