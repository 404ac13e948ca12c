"""The recommended model as it is stored. `model.json` is a `SavedModel`."""

from dataclasses import dataclass, replace
from typing import Any

from posenc.tasks.base import Sizes
from posenc.tasks.options import Training
from posenc.training.arms import Arm
from posenc.training.determinism import reproducible
from posenc.training.models import ModelFactory
from posenc.training.network import Network, Weights


@dataclass(frozen=True)
class SavedModel:
    """With the weights, all that it takes to build the model again and predict with it."""

    name: str
    spec: str | None  # None when the encoding was an object in Python
    by_time: bool
    own_model: bool
    seed: int  # for whatever a module draws at random and keeps out of its weights
    sizes: Sizes
    training: Training
    reading: dict[str, Any]  # arguments of `read` that hold for new data too
    predictors: dict[str, Any]  # each one's `Pipeline`; the model's is under the task's name

    def restore(self, arm: Arm, factory: ModelFactory | None, weights: Weights) -> Network:
        """On the CPU, and ready to predict."""
        arm = replace(arm, by_time=self.by_time)
        with reproducible():
            return Network(arm, self.seed, self.training, self.sizes, factory).load(weights)
