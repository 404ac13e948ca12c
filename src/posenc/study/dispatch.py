"""From a plan of any kind to its own task, and from that to its exhibits and its predictor."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch

from posenc.core.errors import InputError
from posenc.data.datasets import Cases, Dataset, SeriesSet, Text
from posenc.study.batches import Forward
from posenc.study.classify.plan import ClassifyPlan
from posenc.study.classify.predictor import ClassifyPredictor, exhibit_classifier
from posenc.study.classify.task import ClassifyTask
from posenc.study.forecast.exhibits import exhibit_forecaster
from posenc.study.forecast.plan import ForecastPlan
from posenc.study.forecast.predictor import ForecastPredictor
from posenc.study.forecast.task import ForecastTask
from posenc.study.planning import Plan
from posenc.study.results import Exhibits
from posenc.study.task import Task
from posenc.study.text.predictor import TextPredictor
from posenc.study.text.task import TextTask


@dataclass(frozen=True)
class Predictors:
    """The one for the run's task is set."""

    forecast: ForecastPredictor | None = None
    classify: ClassifyPredictor | None = None
    text: TextPredictor | None = None

    @torch.no_grad()
    def predict(self, data: Dataset, forward: Forward, by_time: bool, level: float) -> pd.DataFrame:
        if self.forecast and isinstance(data, SeriesSet):
            return self.forecast.predict(data, forward, by_time, level)
        if self.classify and isinstance(data, Cases):
            return self.classify.predict(data, forward, by_time)
        if self.text and isinstance(data, Text):
            return self.text.predict(data, forward)
        task = next(name for name, predictor in vars(self).items() if predictor)
        raise InputError(
            f"This run is for --task {task}, and {data.source} is not. "
            "Give data like that of the comparison."
        )


def make_task(plan: Plan, with_times: bool) -> Task[Any]:
    """Clock times are as large as the values, so a forecast holds them only if they are read."""
    if isinstance(plan, ForecastPlan):
        return ForecastTask(plan, with_times)
    return ClassifyTask(plan) if isinstance(plan, ClassifyPlan) else TextTask(plan)


@torch.no_grad()
def exhibit(
    plan: Plan, task: Task[Any], forward: Forward, by_time: bool
) -> tuple[Exhibits, Predictors]:
    """What to show of a trained model, and what it takes to predict with it."""
    match plan, task:
        case ForecastPlan(), ForecastTask():
            exhibits, forecaster = exhibit_forecaster(plan, task, forward, by_time)
            return exhibits, Predictors(forecast=forecaster)
        case ClassifyPlan(), ClassifyTask():
            exhibits, classifier = exhibit_classifier(plan, task, forward, by_time)
            return exhibits, Predictors(classify=classifier)
    return Exhibits(), Predictors(text=TextPredictor(task.sizes.length))
