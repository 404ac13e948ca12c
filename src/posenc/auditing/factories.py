"""A model and its example from `package.module:factory`."""

import importlib
import runpy
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from posenc.auditing.batches import generator
from posenc.auditing.names import is_clock
from posenc.auditing.subject import one_line
from posenc.core.errors import InputError, unknown

_RETURNS = "It must take no arguments and return (model, example)."
_WIDTHS = {nn.Linear: "in_features", nn.RNNBase: "input_size", nn.MultiheadAttention: "embed_dim"}


def is_factory(name: str) -> bool:
    """Whether `name` is `place:function`, rather than a Hugging Face name or a folder."""
    place, colon, attribute = name.rpartition(":")
    named = all(part.isidentifier() for part in attribute.split("."))
    return bool(place and colon and named) and not Path(name).exists()


def build(name: str) -> dict[str, Any]:
    """The arguments of `posenc.audit` that the factory gives: at least a model and an example.

    It returns `(model, example)`, `(model, example, options)`, or a model whose first layer shows
    what it takes.
    """
    place, _, attribute = name.rpartition(":")
    first, *rest = attribute.split(".")
    with _importable(Path(place).parent if place.endswith(".py") else Path()):
        namespace = _imported(place)
        if first not in namespace:
            public = [key for key, value in namespace.items() if callable(value) and key[0] != "_"]
            raise unknown(f"factory in {place}", first, public)
        try:
            made = reduce(getattr, rest, namespace[first])
            made = made if isinstance(made, nn.Module | tuple) else made()
        except (Exception, SystemExit) as error:
            raise InputError(f"{name} raised {one_line(error)}. {_RETURNS}") from None
    match made:
        case (model, example):
            return {"model": model, "example": example}
        case (model, example, Mapping() as options):
            return {**options, "model": model, "example": example}
        case nn.Module() if (example := _guessed_example(made)) is not None:
            return {"model": made, "example": example}
    raise InputError(f"{name} returned {type(made).__name__} and no example. {_RETURNS}")


def cast(example: Any, dtype: torch.dtype) -> Any:
    """The example with its values in `dtype`. Positions and times keep their own, as they must."""
    if isinstance(example, Tensor):
        return example.to(dtype) if example.is_floating_point() else example
    if isinstance(example, Mapping):
        return {name: x if is_clock(name) else cast(x, dtype) for name, x in example.items()}
    if isinstance(example, tuple | list) and example:
        return [cast(example[0], dtype), *example[1:]]
    return example


def _imported(place: str) -> dict[str, Any]:
    try:
        if place.endswith(".py"):
            return runpy.run_path(place)
        return vars(importlib.import_module(place))
    except (Exception, SystemExit) as error:
        raise InputError(
            f"Cannot import {place}: {one_line(error)}. Name a module that can be imported "
            "from this folder, as in package.module:factory."
        ) from None


@contextmanager
def _importable(folder: Path) -> Iterator[None]:
    """As `python -m` does for the current folder."""
    entry = str(folder.resolve())
    sys.path.insert(0, entry)
    try:
        yield
    finally:
        sys.path.remove(entry)


def _guessed_example(model: nn.Module) -> Any:
    if (declared := getattr(model, "example_input_array", None)) is not None:  # Lightning
        return declared
    for layer in model.modules():
        if isinstance(layer, nn.Embedding):
            return torch.randint(layer.num_embeddings, (2, 32), generator=generator(0))
        for kind, width in _WIDTHS.items():
            if isinstance(layer, kind):
                example = torch.randn(2, 32, getattr(layer, width), generator=generator(0))
                return example.to(next(layer.parameters()))
    return None
