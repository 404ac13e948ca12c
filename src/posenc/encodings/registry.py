"""Encodings by name."""

import ast
import inspect
from collections.abc import Callable

from posenc.encodings.alibi import ALiBi
from posenc.encodings.base import Encoding
from posenc.encodings.counters import Binary, Fraction, Integer
from posenc.encodings.learned import Learned
from posenc.encodings.rotary import Rotary
from posenc.encodings.sinusoidal import Sinusoidal
from posenc.errors import InputError, unknown

REGISTRY: dict[str, type[Encoding]] = {
    "none": Encoding,
    "integer": Integer,
    "fraction": Fraction,
    "binary": Binary,
    "sinusoidal": Sinusoidal,
    "learned": Learned,
    "rotary": Rotary,
    "alibi": ALiBi,
}


def create(
    spec: str, *, dim: int | None = None, heads: int | None = None, length: int | None = None
) -> Encoding:
    """Build an encoding from its name, such as `"rotary"` or `"rotary(base=1000)"`.

    It takes the sizes that it needs from the model's width `dim`, its `heads` and the training
    `length`. The text is parsed and never run.
    """
    name, options = _parse(spec)
    return construct(REGISTRY[name], options, dim=dim, heads=heads, length=length)


def construct(
    factory: Callable[..., Encoding],
    options: dict[str, object],
    *,
    dim: int | None,
    heads: int | None,
    length: int | None,
) -> Encoding:
    """Call `factory` with `options`, and with those of the model's sizes that it names."""
    head_dim = dim // heads if dim and heads else None
    sizes = {"dim": dim, "heads": heads, "head_dim": head_dim, "length": length}
    label = getattr(factory, "__name__", "The encoding")
    parameters = {
        name: parameter
        for name, parameter in inspect.signature(factory).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }
    for option in options:
        if option not in parameters:
            raise unknown(f"option of {label}", option, parameters)
    arguments = {
        name: sizes[name]
        for name, parameter in parameters.items()
        if sizes.get(name) is not None and parameter.default is parameter.empty
    } | options
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in arguments:
            needed = "dim= and heads=" if name == "head_dim" else f"{name}="
            raise InputError(f"{label} needs {name}. Pass {needed}.")
    return factory(**arguments)


def _parse(spec: str) -> tuple[str, dict[str, object]]:
    try:
        match ast.parse(spec.strip(), mode="eval").body:
            case ast.Name(id=name):
                options = {}
            case ast.Call(func=ast.Name(id=name), args=[], keywords=keywords):
                options = {str(word.arg): ast.literal_eval(word.value) for word in keywords}
            case _:
                raise SyntaxError
    except (SyntaxError, ValueError):
        raise InputError(
            f"{spec!r} does not name an encoding. Write a name with optional settings, "
            "such as rotary or rotary(base=1000)."
        ) from None
    if name.lower() not in REGISTRY:
        raise unknown("encoding", name, REGISTRY)
    return name.lower(), options
