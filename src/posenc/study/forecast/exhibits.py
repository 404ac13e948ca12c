"""What the recommended forecaster shows of itself: intervals, their coverage and examples."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.data.seasons import variogram
from posenc.study.batches import Forward
from posenc.study.forecast.intervals import LEVEL, LEVELS, Intervals, calibrate
from posenc.study.forecast.plan import ForecastPlan, grid_pieces
from posenc.study.forecast.predictor import ForecastPredictor
from posenc.study.forecast.task import ForecastTask
from posenc.study.results import Example, Exhibits, Part, Series
from posenc.study.spacing import strides

_EXAMPLES = (0.1, 0.5, 0.9)  # of the way through the test windows
_CALIBRATION_VALUES = 4_000_000


def exhibit_forecaster(
    plan: ForecastPlan, task: ForecastTask, forward: Forward, by_time: bool
) -> tuple[Exhibits, ForecastPredictor]:
    def errors(part: Part) -> tuple[NDArray[Any], ...]:
        rows, window = [], task.window
        most = _CALIBRATION_VALUES // window.horizon
        for origins, columns, _ in task.examples(part, most, window.tokens):
            batch = task.timeline.batch(origins, columns, window, by_time)
            missed = batch.forecast(forward(batch), window) - batch.targets
            rows.append((missed.numpy(), batch.spread.numpy(), columns))
        return tuple(map(np.concatenate, zip(*rows, strict=True)))

    missed, spread, columns = errors("validation")
    intervals = calibrate(missed, spread, columns, task.columns)
    missed, spread, columns = errors("test")
    coverage = {
        str(level): float(
            (np.abs(missed) <= intervals.reach(spread, columns, level))[~np.isnan(missed)].mean()
        )
        for level in LEVELS
    }
    count = len(task.origins["test"].slots)
    places = np.unique((np.array(_EXAMPLES) * count).astype(int))
    examples = tuple(
        _example(plan, task, forward, by_time, intervals, place, (-1 - number) % task.columns)
        for number, place in enumerate(places)
    )
    exhibits = Exhibits(examples, coverage, autocorrelation=_autocorrelation(plan))
    data = plan.data
    spreads = dict(zip(data.names, map(tuple, task.spread.tolist()), strict=True))
    return exhibits, ForecastPredictor(
        task.window, data.columns, data.step, plan.on_grid, intervals, spreads
    )


def _example(
    plan: ForecastPlan,
    task: ForecastTask,
    forward: Forward,
    by_time: bool,
    intervals: Intervals,
    place: int,
    column: int,
) -> Example:
    data, timeline, window = plan.data, task.timeline, task.window
    origin, columns = task.origins["test"].slots[[place]], np.array([column])
    row = task.rows_before[place]
    series = int(np.searchsorted(data.bounds, row, side="right")) - 1
    batch = timeline.batch(origin, columns, window, by_time)
    forecast = batch.forecast(forward(batch), window).numpy()
    reach = intervals.reach(batch.spread.numpy(), columns, LEVEL)
    history, truth = timeline.readings(origin, columns, window.lookback, window.horizon)
    slots = timeline.slots(origin, window.lookback, window.horizon)[0]
    steps = slots.astype(float) if timeline.elapsed is None else timeline.elapsed[slots]
    before, after = np.split(steps - steps[window.lookback - 1], [window.lookback])

    def drawn(x: NDArray[Any], standard: NDArray[Any]) -> Series:
        y = standard[0].astype(float) * task.spread[series, column] + task.mean[series, column]
        return Series(
            tuple(x.round(3).tolist()), tuple(None if np.isnan(v) else float(f"{v:.7g}") for v in y)
        )

    moment = data.times[row]
    if data.times.dtype.kind == "M":
        moment = np.datetime_as_string(moment, "auto").replace("T", " ")
    return Example(
        title=f"{data.names[series]}{', ' if data.names[series] else ''}after {moment}",
        column=data.columns[column],
        history=drawn(before, history),
        truth=drawn(after, truth),
        forecast=drawn(after, forecast),
        low=drawn(after, forecast - reach),
        high=drawn(after, forecast + reach),
    )


def _autocorrelation(plan: ForecastPlan) -> Series | None:
    """Of the training rows without their trend, as far back as a window reaches."""
    lags = plan.window.lookback + plan.window.horizon
    apart = strides(plan.data.times, plan.data.bounds, plan.data.step)
    curves = [variogram(piece)[:lags] for piece in grid_pieces(plan.data, plan.borders, apart)]
    longest = max(map(len, curves), default=0)
    if not longest:
        return None
    change = np.mean([curve for curve in curves if len(curve) == longest], axis=0)
    return Series(tuple(map(float, range(longest))), tuple((1 - change / 2).round(4).tolist()))
