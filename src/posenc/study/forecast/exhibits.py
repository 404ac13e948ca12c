"""What the recommended forecaster shows of itself: intervals, their coverage and examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.datasets import SeriesSet
from posenc.data.seasons import variogram
from posenc.study.batches import Forward, Index
from posenc.study.forecast.intervals import LEVEL, LEVELS, Intervals, calibrate
from posenc.study.forecast.plan import ForecastPlan
from posenc.study.forecast.predictor import ForecastPredictor
from posenc.study.forecast.task import ForecastTask
from posenc.study.forecast.timeline import WindowBatch
from posenc.study.forms import is_dated
from posenc.study.results import Example, Exhibits, Part, Series

_EXAMPLES = (0.1, 0.5, 0.9)  # of the way through the test windows
_CALIBRATION_VALUES = 4_000_000


def exhibit_forecaster(
    plan: ForecastPlan, task: ForecastTask, forward: Forward, by_time: bool
) -> tuple[Exhibits, ForecastPredictor]:
    data, forecaster = plan.data, _Forecaster(plan.data, task, forward, by_time)
    intervals = calibrate(*forecaster.errors("validation"), task.columns)
    errors, spread, columns = forecaster.errors("test")
    sizes, seen = np.abs(errors), ~np.isnan(errors)
    coverage = {
        str(level): float((sizes <= intervals.reach(spread, columns, level))[seen].mean())
        for level in LEVELS
    }
    places = np.unique((np.array(_EXAMPLES) * task.sample("test").scored).astype(int))
    examples = tuple(
        forecaster.example(place, (-1 - number) % task.columns, intervals)
        for number, place in enumerate(places)
    )
    spreads = dict(zip(data.names, map(tuple, task.spread.tolist()), strict=True))
    return (
        Exhibits(examples, coverage, autocorrelation=_autocorrelation(plan)),
        ForecastPredictor(task.window, data.columns, data.step, plan.on_grid, intervals, spreads),
    )


@dataclass(frozen=True)
class _Forecaster:
    data: SeriesSet
    task: ForecastTask
    forward: Forward
    by_time: bool

    def errors(self, part: Part) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """Each example's errors `(horizon,)`, its window's spread `(1,)` and its column."""
        rows, window = [], self.task.window
        most = _CALIBRATION_VALUES // window.horizon
        for origins, columns, _ in self.task.examples(part, most, window.tokens):
            forecast, batch = self._forecast(origins, columns)
            rows.append((forecast - batch.targets.numpy(), batch.spread.numpy(), columns))
        errors, spread, columns = map(np.concatenate, zip(*rows, strict=True))
        return errors, spread, columns

    def example(self, place: int, column: int, intervals: Intervals) -> Example:
        """One column of the test window at `place`."""
        task, timeline, window = self.task, self.task.timeline, self.task.window
        origin, columns = task.origins["test"].slots[[place]], np.array([column])
        series = timeline.series(origin)[0]
        forecast, batch = self._forecast(origin, columns)
        reach = intervals.reach(batch.spread.numpy(), columns, LEVEL)
        history, truth = timeline.readings(origin, columns, window.lookback, window.horizon)
        slots = timeline.slots(origin, window.lookback, window.horizon)[0]
        steps = slots.astype(float) if timeline.elapsed is None else timeline.elapsed[slots]
        before, after = np.split(steps - steps[window.lookback - 1], [window.lookback])

        def drawn(x: NDArray[Any], standard: NDArray[Any]) -> Series:
            y = standard[0].astype(float) * task.spread[series, column] + task.mean[series, column]
            rounded = (None if np.isnan(value) else float(f"{value:.7g}") for value in y)
            return Series(tuple(x.round(3).tolist()), tuple(rounded))

        name, moment = self.data.names[series], self.data.times[task.rows_before[place]]
        if is_dated(self.data):
            moment = np.datetime_as_string(moment, "auto").replace("T", " ")
        return Example(
            title=f"{name}, after {moment}" if name else f"after {moment}",
            column=self.data.columns[column],
            history=drawn(before, history),
            truth=drawn(after, truth),
            forecast=drawn(after, forecast),
            low=drawn(after, forecast - reach),
            high=drawn(after, forecast + reach),
        )

    def _forecast(self, origins: Index, columns: Index) -> tuple[NDArray[Any], WindowBatch]:
        batch = self.task.timeline.batch(origins, columns, self.task.window, self.by_time)
        return batch.forecast(self.forward(batch), self.task.window).numpy(), batch


def _autocorrelation(plan: ForecastPlan) -> Series | None:
    """Of the training rows without their trend, as far back as a window reaches."""
    lags = plan.window.lookback + plan.window.horizon
    curves = [variogram(piece)[:lags] for piece in plan.pieces]
    longest = max(map(len, curves), default=0)
    if not longest:
        return None
    change = np.mean([curve for curve in curves if len(curve) == longest], axis=0)
    return Series(tuple(map(float, range(longest))), tuple((1 - change / 2).round(4).tolist()))
