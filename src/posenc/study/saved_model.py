"""The recommended model as it is stored. `model.json` is a `SavedModel`."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn

from posenc.core.errors import InputError
from posenc.study.arms import Arm
from posenc.study.dispatch import Predictors
from posenc.study.models import ModelFactory, build_model
from posenc.study.options import Training
from posenc.study.task import Sizes
from posenc.study.trial import reproducible

Weights = dict[str, Tensor]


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
    predictors: Predictors


def restore(
    arm: Arm,
    sizes: Sizes,
    training: Training,
    factory: ModelFactory | None,
    seed: int,
    weights: Weights,
) -> nn.Module:
    """A trial's model with its trained weights, on the CPU and ready to predict."""
    with reproducible():
        model = build_model(arm, sizes, training, factory, seed)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        raise InputError(
            f"The stored weights are another model's ({' '.join(str(error).split())[:200]}). "
            "Pass the encoding and the model that the comparison had, or run it again."
        ) from None
    return model.eval()
