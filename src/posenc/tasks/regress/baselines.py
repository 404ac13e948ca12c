"""Two estimates that need no transformer."""

from typing import TYPE_CHECKING, Self

import numpy as np
from scipy import linalg

from posenc.tasks.base import Baseline
from posenc.tasks.batches import Array, evenly
from posenc.tasks.classify.baselines import resampled
from posenc.tasks.regress.cases import NumberBatch

if TYPE_CHECKING:
    from posenc.tasks.regress.task import Regress

_PENALTIES = np.logspace(-9, 3, 25)  # in units of the inputs' mean variance
_MOST_INPUTS = 2048
_MOST_CASES = 10_000


class Mean(Baseline["Regress", NumberBatch]):
    name = "mean"
    description = "the mean of the training labels"
    constant = True

    def fit(self, task: "Regress", fold: int | None) -> Self:
        self.mean = task.scaled.labels[task.training_cases(fold)].mean()
        return self

    def predict(self, batch: NumberBatch) -> Array:
        return np.full(len(batch.cases), self.mean)


class Ridge(Baseline["Regress", NumberBatch]):
    """On cases stretched to one length, with the penalty that is best for each case left out."""

    name = "ridge"
    description = "ridge regression"

    def fit(self, task: "Regress", fold: int | None) -> Self:
        scaled, known = task.scaled, task.training_cases(fold)
        known = known[evenly(len(known), _MOST_CASES)]
        longest = _MOST_INPUTS // scaled.values.shape[1]
        self.length = max(1, min(int(np.median(scaled.lengths[known])), longest))
        x, y = resampled(scaled, known, self.length), scaled.labels[known]
        left, sizes, right = linalg.svd(x - x.mean(axis=0), full_matrices=False)
        strengths, along = sizes**2, left.T @ (y - y.mean())
        penalties = _PENALTIES * (strengths.mean() or 1)

        def left_out(penalty: float) -> float:
            kept = strengths / (strengths + penalty)
            leverage = left**2 @ kept + 1 / len(y)
            errors = (y - y.mean() - left @ (kept * along)) / np.maximum(1 - leverage, 1e-12)
            return float(np.square(errors).mean())

        self.weights = right.T @ (sizes / (strengths + min(penalties, key=left_out)) * along)
        self.intercept = y.mean() - x.mean(axis=0) @ self.weights
        return self

    def predict(self, batch: NumberBatch) -> Array:
        x = resampled(batch.scaled, batch.cases, self.length)
        return np.asarray(x @ self.weights + self.intercept)
