"""A task's baselines, fitted and scored on the folds that the models saw."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posenc.tasks.base import Baseline, Task, View
from posenc.tasks.scoring import Tally, score


@dataclass(frozen=True)
class BaselineLosses:
    validation: float
    test: Tally
    constant: bool = False  # see `Baseline`


def score_baselines(task: Task[Any], folds: Sequence[int]) -> dict[str, BaselineLosses]:
    """`folds` has the fold of each of an arm's trials."""
    return {kind.name: _losses(kind(), task, folds) for kind in task.baselines}


def _losses(baseline: Baseline[Any, Any], task: Task[Any], folds: Sequence[int]) -> BaselineLosses:
    by_fold = {
        fold: score(baseline.fit(task, fold), task, View("validation", fold)).loss.mean
        for fold in dict.fromkeys(folds)
    }
    if task.folds > 1:  # as its user would; a model has to beat it at its strongest
        baseline.fit(task, None)
    return BaselineLosses(
        validation=float(np.mean([by_fold[fold] for fold in folds])),
        test=score(baseline, task, View("test")).loss,
        constant=baseline.constant,
    )
