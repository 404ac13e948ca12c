"""What the recommended forecaster shows of itself: intervals, their coverage and examples."""

from typing import TYPE_CHECKING, Any

import numpy as np

from posenc.data.datasets import SeriesSet
from posenc.data.seasons import variogram
from posenc.tasks.base import Part, Predictor, View
from posenc.tasks.batches import Array
from posenc.tasks.exhibits import Curve, Example, Exhibits
from posenc.tasks.forecast.intervals import LEVEL, LEVELS, Intervals, calibrate
from posenc.tasks.forecast.plan import ForecastPlan
from posenc.tasks.forecast.windows import Windows
from posenc.tasks.forms import moment

if TYPE_CHECKING:
    from posenc.tasks.forecast.task import Forecast

_EXAMPLES = (0.1, 0.5, 0.9)  # of the way through the test windows
_CALIBRATION_VALUES = 4_000_000

_Forecaster = Predictor[Any, Windows]


def exhibit(
    plan: ForecastPlan, task: "Forecast", predictor: _Forecaster
) -> tuple[Exhibits, Intervals]:
    intervals = calibrate(*_errors(task, predictor, "validation"), task.columns)
    errors, spread, columns = _errors(task, predictor, "test")
    sizes, seen = np.abs(errors), ~np.isnan(errors)
    coverage = {
        str(level): float((sizes <= intervals.reach(spread, columns, level))[seen].mean())
        for level in LEVELS
    }
    places = np.unique((np.array(_EXAMPLES) * task.sample("test").scored).astype(int))
    examples = tuple(
        _example(plan.data, task, predictor, intervals, place, (-1 - number) % task.columns)
        for number, place in enumerate(places)
    )
    return Exhibits(examples, coverage, autocorrelation=_autocorrelation(plan)), intervals


def _errors(task: "Forecast", predictor: _Forecaster, part: Part) -> tuple[Array, Array, Array]:
    """Each example's errors `(horizon,)`, its window's spread `(1,)` and its column."""
    rows = [
        (predictor.predict(batch) - batch.targets, batch.spread, batch.columns)
        for batch, _ in task.batches(View(part, most=_CALIBRATION_VALUES // task.window.horizon))
    ]
    errors, spread, columns = map(np.concatenate, zip(*rows, strict=True))
    return errors, spread, columns


def _example(
    data: SeriesSet,
    task: "Forecast",
    predictor: _Forecaster,
    intervals: Intervals,
    place: int,
    column: int,
) -> Example:
    """One column of the test window at `place`."""
    timeline, window = task.timeline, task.window
    batch = Windows(timeline, task.test.slots[[place]], np.array([column]), window)
    series = timeline.series(batch.origins)[0]
    forecast, reach = predictor.predict(batch), intervals.reach(batch.spread, batch.columns, LEVEL)
    slots = timeline.slots(batch.origins, window.lookback, window.horizon)[0]
    steps = slots.astype(float) if timeline.elapsed is None else timeline.elapsed[slots]
    before, after = np.split(steps - steps[window.lookback - 1], [window.lookback])

    def drawn(x: Array, standard: Array) -> Curve:
        y = standard[0].astype(float) * task.spread[series, column] + task.mean[series, column]
        rounded = (None if np.isnan(value) else float(f"{value:.7g}") for value in y)
        return Curve(tuple(x.round(3).tolist()), tuple(rounded))

    name, time = data.names[series], moment(data, task.rows_before[place])
    return Example(
        title=f"{name}, after {time}" if name else f"after {time}",
        column=data.columns[column],
        history=drawn(before, batch.history),
        truth=drawn(after, batch.targets),
        forecast=drawn(after, forecast),
        low=drawn(after, forecast - reach),
        high=drawn(after, forecast + reach),
    )


def _autocorrelation(plan: ForecastPlan) -> Curve | None:
    """Of the training rows without their trend, as far back as a window reaches."""
    lags = plan.window.lookback + plan.window.horizon
    curves = [variogram(piece)[:lags] for piece in plan.pieces]
    longest = max(map(len, curves), default=0)
    if not longest:
        return None
    change = np.mean([curve for curve in curves if len(curve) == longest], axis=0)
    return Curve(tuple(map(float, range(longest))), tuple((1 - change / 2).round(4).tolist()))
