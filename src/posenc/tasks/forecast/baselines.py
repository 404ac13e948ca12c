"""Three forecasts that need no transformer."""

from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from posenc.tasks.base import Baseline, View
from posenc.tasks.batches import Array
from posenc.tasks.forecast.windows import Windows
from posenc.tasks.scoring import score

if TYPE_CHECKING:
    from posenc.tasks.forecast.task import Forecast

_PENALTIES = np.logspace(-5, 2, 15)  # for each example, in units of the inputs' mean variance
_PENALTY_EXAMPLES = 4096
_RIDGE_VALUES = 30_000_000
_REFILLS = 4


class LastValue(Baseline["Forecast", Windows]):
    name = "last"
    description = "repeating the last value"

    def fit(self, task: "Forecast", fold: int | None) -> Self:
        return self

    def predict(self, batch: Windows) -> Array:
        return _held(batch.history)[:, -1:].repeat(batch.window.horizon, axis=1)


class LastSeason(Baseline["Forecast", Windows]):
    """The latest reading from a whole number of seasons before each target."""

    name = "seasonal"
    description = "repeating the last season"

    def fit(self, task: "Forecast", fold: int | None) -> Self:
        self.season = task.season
        return self

    def predict(self, batch: Windows) -> Array:
        timeline, origins, horizon = batch.timeline, batch.origins, batch.window.horizon
        season, back = self.season, max(batch.window.lookback, self.season)
        history = _held(timeline.readings(origins, batch.columns, back, 0)[0])
        if timeline.elapsed is None:
            return history[:, back - season + np.arange(horizon) % season]
        now = timeline.elapsed[origins - 1, None]
        then = timeline.elapsed[timeline.slots(origins, 0, horizon)]
        then = then - np.ceil((then - now) / season) * season
        found = np.searchsorted(timeline.elapsed, then + 0.1) - 1 - (origins[:, None] - back)
        return np.take_along_axis(history, found.clip(0, back - 1), axis=1)


class Ridge(Baseline["Forecast", Windows]):
    """On mean-centred windows, with the penalty that is best on validation. Columns share it."""

    name = "ridge"
    description = "ridge regression"

    def fit(self, task: "Forecast", fold: int | None) -> Self:
        lookback, horizon = task.window.lookback, task.window.horizon
        gram, cross, gappy = np.zeros((lookback, lookback)), np.zeros((lookback, horizon)), []
        for batch in task.training_windows(most=_RIDGE_VALUES // (lookback + horizon)):
            x, centre = _centred(batch)
            y = batch.targets - centre
            gram += x.T @ x
            cross += x.T @ np.nan_to_num(y)
            if (some := np.isnan(y).any(axis=1)).any():
                gappy.append((x[some].astype(np.float32), np.isnan(y[some])))
        strengths, axes = linalg.eigh(gram)

        def solved(penalty: float) -> Array:
            inverse = axes / (strengths + penalty * strengths.mean() + 1e-12) @ axes.T
            weights: Array = inverse @ cross
            # A missing target takes the fit's own value, and so comes to pull on it no longer.
            for _ in range(_REFILLS if gappy else 0):
                rough = weights.astype(np.float32)
                weights = inverse @ sum((x.T @ (x @ rough * gap) for x, gap in gappy), cross)
            return weights

        def error(weights: Array) -> float:
            self.weights = weights
            return score(self, task, View("validation", most=_PENALTY_EXAMPLES)).loss.mean

        self.weights = min(map(solved, _PENALTIES), key=error)
        return self

    def predict(self, batch: Windows) -> Array:
        x, centre = _centred(batch)
        return np.asarray(x @ self.weights + centre)


def _centred(batch: Windows) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    held = _held(batch.history).astype(np.float64)
    centre = held.mean(axis=1, keepdims=True)
    return held - centre, centre


def _held(history: NDArray[np.float32]) -> NDArray[np.float32]:
    """Each missing value replaced by the reading before it, or failing that by the first one."""
    seen = ~np.isnan(history)
    if seen.all():
        return history
    latest = np.where(seen, np.arange(history.shape[1]), seen.argmax(axis=1)[:, None])
    return np.nan_to_num(np.take_along_axis(history, np.maximum.accumulate(latest, axis=1), axis=1))
