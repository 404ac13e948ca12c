"""All that it takes to build the recommended model again. `model.json` is a `Recipe`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import nn

from posenc.errors import InputError
from posenc.study.arms import Arm
from posenc.study.dispatch import Predictors
from posenc.study.models import ModelFactory, build_model
from posenc.study.options import Training
from posenc.study.task import Sizes
from posenc.study.trial import reproducible


@dataclass(frozen=True)
class Recipe:
    name: str
    spec: str | None  # None when the encoding was an object in Python
    by_time: bool
    own_model: bool
    seed: int
    sizes: Sizes
    training: Training
    reading: dict[str, Any]  # arguments of `read` that hold for new data too
    predictors: Predictors


def restore(
    arm: Arm, sizes: Sizes, training: Training, factory: ModelFactory | None, seed: int, file: Path
) -> nn.Module:
    """A trial's model with its trained weights, on the CPU and ready to predict."""
    with reproducible():
        model = build_model(arm, sizes, training, factory, seed)
    try:
        model.load_state_dict(safetensors.torch.load(file.read_bytes()))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise InputError(
            f"The weights in {file} are missing, damaged or another model's ({error}). "
            "Run the comparison again."
        ) from None
    return model.eval()
