"""What `posenc predict --using` chooses among: the model, the baselines, and a blend."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np

from posenc.study.baselines import BaselineLosses
from posenc.study.results import BLEND, MODEL, PredictorScore
from posenc.tasks.base import Pipeline, Plan, Predictor, Task, View
from posenc.tasks.batches import Array, Batch
from posenc.tasks.exhibits import Exhibits
from posenc.tasks.scoring import score
from posenc.training.evaluation import Measured

_Predictor = Predictor[Any, Any]


class Blend(Predictor[Task[Any], Batch]):
    """The mean of a model and a baseline, whose errors partly cancel."""

    def __init__(self, model: _Predictor, baseline: _Predictor) -> None:
        self.model, self.baseline, self.by_time = model, baseline, model.by_time

    def fit(self, task: Task[Any], fold: int | None) -> Self:
        self.model.fit(task, fold)
        self.baseline.fit(task, fold)
        return self

    def predict(self, batch: Batch) -> Array:
        return np.asarray((self.model.predict(batch) + self.baseline.predict(batch)) / 2)


@dataclass(frozen=True)
class Presented:
    score: PredictorScore
    exhibits: Exhibits
    pipeline: Pipeline


def present_all(
    task: Task[Any],
    plan: Plan,
    models: Mapping[int, _Predictor],
    seed: int,
    measured: Measured,
    baselines: Mapping[str, BaselineLosses],
) -> dict[str, Presented]:
    """Each is validated on the folds of one `seed`, whose `models` come with the tested first."""

    def presented(predictor: _Predictor, *losses: float) -> Presented:
        exhibits, pipeline = task.present(plan, predictor)
        validation, test = map(task.metric.from_loss, losses)
        mae, mase = (exhibits.errors.mae, exhibits.errors.mase) if exhibits.errors else (None, None)
        return Presented(
            PredictorScore(validation, test, mae, mase, exhibits.coverage), exhibits, pipeline
        )

    model = next(iter(models.values()))
    found = {MODEL: presented(model, measured.validation.mean, measured.test.mean)}
    for name, one in baselines.items():
        found[name] = presented(one.fitted[None], one.validation[seed].mean, one.test.mean)
    if task.blended and task.blended in baselines:
        fitted = baselines[task.blended].fitted
        folds = (
            score(Blend(models[fold], fitted[fold]), task, View("validation", fold)).loss
            for fold in models
        )
        blend = Blend(model, fitted[None])
        test = score(blend, task, View("test")).loss
        found[BLEND] = presented(blend, reduce(add, folds).mean, test.mean)
    return found
