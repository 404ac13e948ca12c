"""The module of a trial: the reference transformer, or the user's own."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

import torch
from torch import nn

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding
from posenc.nn.transformer import Transformer
from posenc.tasks.base import Sizes
from posenc.tasks.options import Training
from posenc.training.arms import Arm

ModelFactory = Callable[..., nn.Module]


def build_model(
    arm: Arm, seed: int, training: Training, sizes: Sizes, factory: ModelFactory | None
) -> tuple[nn.Module, Encoding]:
    """The encoding draws from a stream of its own, so a seed gives every arm the same weights."""
    torch.manual_seed(2 * seed + 1)
    encoding = arm.build(dim=training.dim, heads=training.heads, length=sizes.length)
    torch.manual_seed(2 * seed)
    shape = {"dim": training.dim, "heads": training.heads, "layers": training.layers}
    offered: dict[str, Any] = asdict(sizes) | shape
    factory = factory or Transformer
    model = factory(encoding, **{name: offered[name] for name in taken_by(factory, offered)})
    if not isinstance(model, nn.Module):
        raise InputError(f"The model factory gave a {type(model).__name__}, not an nn.Module.")
    return model, encoding


def taken_by(function: Callable[..., Any], names: Iterable[str]) -> list[str]:
    """Those of the names that `function` takes as keywords."""
    parameters = inspect.signature(function).parameters
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return [name for name in names if takes_any or name in parameters]
