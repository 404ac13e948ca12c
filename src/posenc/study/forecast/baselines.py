"""Three forecasts that need no transformer."""

from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from posenc.study.batches import Index
from posenc.study.forecast.plan import Window
from posenc.study.forecast.timeline import Timeline

Forecaster = Callable[[Index, Index], NDArray[np.floating]]  # origins, columns -> (B, horizon)

_PENALTIES = np.logspace(-5, 2, 15)  # for each example, in units of the inputs' mean variance
_REFILLS = 4


def last_value(timeline: Timeline, window: Window) -> Forecaster:
    def forecast(origins: Index, columns: Index) -> NDArray[np.floating]:
        history = _held(timeline.readings(origins, columns, window.lookback, 0)[0])
        return history[:, -1:].repeat(window.horizon, axis=1)

    return forecast


def last_season(timeline: Timeline, window: Window, season: int) -> Forecaster:
    """The latest reading from a whole number of seasons before each target."""
    back = max(window.lookback, season)

    def forecast(origins: Index, columns: Index) -> NDArray[np.floating]:
        history = _held(timeline.readings(origins, columns, back, 0)[0])
        if timeline.elapsed is None:
            return history[:, back - season + np.arange(window.horizon) % season]
        now = timeline.elapsed[origins - 1, None]
        then = timeline.elapsed[timeline.slots(origins, 0, window.horizon)]
        then = then - np.ceil((then - now) / season) * season
        found = np.searchsorted(timeline.elapsed, then + 0.1) - 1 - (origins[:, None] - back)
        return np.take_along_axis(history, found.clip(0, back - 1), axis=1)

    return forecast


def ridges(
    timeline: Timeline, window: Window, examples: Iterable[tuple[Index, Index]]
) -> list[Forecaster]:
    """Ridge regression on mean-centred windows, one for each penalty; columns share weights."""

    def inputs(origins: Index, columns: Index) -> tuple[NDArray[np.float64], ...]:
        history, future = timeline.readings(origins, columns, window.lookback, window.horizon)
        held = _held(history).astype(np.float64)
        centre = held.mean(axis=1, keepdims=True)
        return held - centre, future - centre, centre

    gram = np.zeros((window.lookback, window.lookback))
    cross = np.zeros((window.lookback, window.horizon))
    gappy = []
    for origins, columns in examples:
        x, y, _ = inputs(origins, columns)
        gram += x.T @ x
        cross += x.T @ np.nan_to_num(y)
        if (some := np.isnan(y).any(axis=1)).any():
            gappy.append((x[some].astype(np.float32), np.isnan(y[some])))
    strengths, axes = linalg.eigh(gram)

    def fitted(penalty: float) -> Forecaster:
        inverse = axes / (strengths + penalty * strengths.mean() + 1e-12) @ axes.T
        weights = inverse @ cross
        # A missing target takes the fit's own value, and so comes to pull on it no longer.
        for _ in range(_REFILLS if gappy else 0):
            rough = weights.astype(np.float32)
            weights = inverse @ sum((x.T @ (x @ rough * gap) for x, gap in gappy), cross)

        def forecast(origins: Index, columns: Index) -> NDArray[np.floating]:
            x, _, centre = inputs(origins, columns)
            return np.asarray(x @ weights + centre)

        return forecast

    return [fitted(penalty) for penalty in _PENALTIES]


def _held(history: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each missing value replaced by the reading before it, or failing that by the first one."""
    seen = ~np.isnan(history)
    if seen.all():
        return history
    latest = np.where(seen, np.arange(history.shape[1]), seen.argmax(axis=1)[:, None])
    return np.nan_to_num(np.take_along_axis(history, np.maximum.accumulate(latest, axis=1), axis=1))
