"""Batches of cases whose labels are numbers."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from posenc.tasks.batches import Array, Index, Losses, beside
from posenc.tasks.classify.cases import CaseBatch, ScaledCases
from posenc.tasks.options import Training

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Scale:
    """Of the training labels. A model gives them less the `mean` and over the `spread`."""

    mean: float
    spread: float


class NumberBatch(CaseBatch):
    """Predictions are `(B,)`, in the labels' own units."""

    def __init__(
        self,
        scaled: ScaledCases,
        cases: Index,
        scale: Scale,
        shuffler: np.random.Generator | None = None,
    ) -> None:
        super().__init__(scaled, cases, shuffler)
        self.scale = scale

    def objective(self, outputs: "Tensor", training: Training) -> "Tensor":
        standard = ((self.targets - self.scale.mean) / self.scale.spread).astype(np.float32)
        return (self._pooled(outputs)[:, 0] - beside(outputs, standard)).square().mean()

    def read_out(self, outputs: "Tensor") -> Array:
        standard = self._pooled(outputs)[:, 0].cpu().double().numpy()
        return np.asarray(standard * self.scale.spread + self.scale.mean)

    def losses(self, predictions: Array) -> Losses:
        squares = np.square(predictions - self.targets)
        return Losses(squares, np.ones(len(squares)), squares)
