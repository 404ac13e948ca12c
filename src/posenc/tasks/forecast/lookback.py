"""The choice among lookbacks. Ridge regression makes it on validation, since that is cheap."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from posenc.core.notes import Note, joined
from posenc.tasks.forecast.baselines import Ridge
from posenc.tasks.forecast.plan import ForecastPlan

if TYPE_CHECKING:
    from posenc.tasks.forecast.task import Forecast

# A longer lookback needs a larger patch, which hides more order. So a shorter one is kept if it is
# only this share behind the best. The usual one, which may have no patch, is given more room.
_CLOSE = 0.05
_USUAL_CLOSE = 0.1, 0.25  # the larger share, where that is under `_LITTLE` of the variance
_LITTLE = 0.01
_VALUES = 6_000_000


def best_plan(plans: list[ForecastPlan], longest: "Forecast") -> ForecastPlan:
    """`plans` ascend in lookback. All are tried on the windows of the last one's task."""
    if len(plans) == 1:
        return plans[0]
    errors = {
        plan.window.lookback: Ridge(plan.window.lookback, _VALUES).fit(longest, None).error
        for plan in plans
    }
    least, plan = min(errors.values()), plans[0]
    if errors[plan.window.lookback] - least > np.clip(_LITTLE, *np.multiply(least, _USUAL_CLOSE)):
        plan = next(one for one in plans if errors[one.window.lookback] <= least * (1 + _CLOSE))
    note = Note(
        "Chose a lookback of {lookback}: on validation, ridge regression scored {scores}",
        flag="--lookback",
        lookback=plan.window.lookback,
        scores=joined(f"{longest.metric.format(error)} with {n}" for n, error in errors.items()),
    )
    return replace(plan, notes=(*plan.notes, note))
