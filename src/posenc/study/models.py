"""The model of a trial: the reference transformer, or the user's own."""

import inspect
from collections.abc import Callable
from dataclasses import asdict, replace
from typing import Any

import torch
from torch import Tensor, nn

from posenc.core.errors import InputError
from posenc.nn.transformer import Transformer
from posenc.study.arms import Arm
from posenc.study.batches import Batch, Forward
from posenc.study.options import Training
from posenc.study.task import Sizes

ModelFactory = Callable[..., nn.Module]


def build_model(
    arm: Arm, sizes: Sizes, training: Training, factory: ModelFactory | None, seed: int
) -> nn.Module:
    """The encoding draws from a stream of its own, so a seed gives every arm the same weights."""
    torch.manual_seed(2 * seed + 1)
    encoding = arm.build(dim=training.dim, heads=training.heads, length=sizes.length)
    torch.manual_seed(2 * seed)
    shape = {"dim": training.dim, "heads": training.heads, "layers": training.layers}
    offered = asdict(sizes) | shape
    factory = factory or Transformer
    model = factory(encoding, **_named_by(factory, offered))
    if not isinstance(model, nn.Module):
        raise InputError(f"The model factory gave a {type(model).__name__}, not an nn.Module.")
    return model


def as_forward(model: nn.Module) -> Forward:
    """Calls the model with the tokens and positions, and the mask and times if it takes them."""
    taken = list(_named_by(model.forward, {"mask": None, "times": None}))

    def forward(batch: Batch) -> Tensor:
        extras = {name: getattr(batch, name) for name in taken}
        outputs: Tensor = model(batch.tokens, batch.positions, **extras)
        return outputs

    return forward


class Renumbering:
    """A forward pass for test data, which must not rule an encoding out.

    A table that took every position in training may have no code for a longer test case, or one
    with a gap. Its tokens are then numbered by row, and any past `length` share the last number.
    """

    def __init__(self, forward: Forward, length: int) -> None:
        self.forward, self.length = forward, length
        self.needed = False

    def __call__(self, batch: Batch) -> Tensor:
        try:
            return self.forward(batch)
        except ValueError:
            self.needed = True
        rows = torch.arange(batch.tokens.shape[1], device=batch.tokens.device)
        return self.forward(replace(batch, positions=rows.clamp(max=self.length - 1)))


def _named_by(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return offered
    return {name: value for name, value in offered.items() if name in parameters}
