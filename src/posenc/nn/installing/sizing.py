"""An encoding that fits a model."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce
from operator import add

from torch import nn

from posenc.core.errors import InputError
from posenc.encodings.base import Encoding, parts_of, uses
from posenc.encodings.registry import create
from posenc.nn.installing.layers import HEADS, Layer
from posenc.nn.installing.names import Part, described, lineage
from posenc.nn.installing.removal import rows_of
from posenc.nn.installing.tracing import Trace

_DIM = ("embed_dim", "hidden_size", "d_model", "n_embd", "dim")
_HEAD_DIM = ("head_dim", "attention_head_size", "head_size", "d_head", "dim_head", "d_k")
_LENGTH = ("max_position_embeddings", "max_seq_len", "max_len", "block_size", "seq_len")


@dataclass(frozen=True)
class Shape:
    """None where the model does not show it."""

    dim: int | None
    heads: int | None
    head_dim: int | None
    length: int | None


def shape_of(
    model: nn.Module, layer: Layer | None, block: str, present: dict[str, Part], seen: Trace | None
) -> Shape:
    """Of the first attention `layer`, if there is one, whose tokens enter at `block`."""
    path, reachable = (layer.path, not layer.by_hand) if layer else (block, False)
    module = model.get_submodule(path)
    owners = list(_owners(model, path))
    first = next((x for x in module.modules() if isinstance(x, nn.Linear)), None)
    dim = first.in_features if first else _size(owners, _DIM)
    heads = _size(owners, HEADS)
    head_dim = _size(owners[:2], _HEAD_DIM) or (dim // heads if dim and heads else None)
    length = (rows_of(present, dim) if dim else None) or _size(owners, _LENGTH)
    if seen is not None and (tokens := seen.inputs.get(model.get_submodule(block))):
        dim = tokens[-1]
        length = max(seen.lengths, default=tokens[-2] if len(tokens) > 1 else length)
        if module in seen.queries:
            heads, _, head_dim = seen.queries[module]
        elif module in seen.by_hand:
            heads = heads or seen.by_hand[module][0]
    if not reachable:  # any size will do, so that the refusal is for the right reason
        heads, head_dim = heads or 1, head_dim or dim
    return Shape(dim, heads, head_dim, length)


def sized(spec: str, shape: Shape) -> Encoding:
    """`create`, for heads that need not add up to the width of the tokens."""
    inner = shape.heads * shape.head_dim if shape.heads and shape.head_dim else shape.dim
    try:
        encoding = create(spec, dim=inner, heads=shape.heads, length=shape.length)
        if inner == shape.dim:
            return encoding
        outer = create(spec, dim=shape.dim, heads=shape.heads, length=shape.length)
    except InputError as error:
        if None not in vars(shape).values() or not _is_sound(spec):
            raise
        unknown = " or ".join(name for name, size in vars(shape).items() if size is None)
        raise InputError(
            f"The model's attributes do not show its {unknown}, so {spec!r} cannot be sized. Pass "
            "example=, an input of the model, or build the encoding with posenc.create."
        ) from error
    pairs = zip(parts_of(encoding), parts_of(outer), strict=True)
    return reduce(add, [b if uses(b, "embed") or b.reads_input else a for a, b in pairs])


def check_fit(encoding: Encoding, layer: Layer, seen: Trace | None) -> None:
    """Where the layer's sizes are certain. Elsewhere the first call refuses a misfit."""
    if isinstance(layer.module, nn.MultiheadAttention):
        heads, head_dim = layer.module.num_heads, layer.module.head_dim
    elif seen is not None and layer.module in seen.queries:
        heads, _, head_dim = seen.queries[layer.module]
    else:
        return
    for part in parts_of(encoding):
        for name, size in (("heads", heads), ("head_dim", head_dim)):
            if isinstance(own := getattr(part, name, None), int) and own != size:
                raise InputError(
                    f"{type(part).__name__} has {name}={own}, and "
                    f"{described(layer.path, layer.module)} needs {name}={size}. Build it so, or "
                    "pass its name. Where layers differ, choose among them with attention=."
                )


def _is_sound(spec: str) -> bool:
    """Whether it names an encoding that can be built once every size is known."""
    try:
        create(spec, dim=64, heads=4, length=64)
    except InputError:
        return False
    return True


def _owners(model: nn.Module, path: str) -> Iterator[object]:
    """Whatever may hold the sizes of the module at `path`, nearest first."""
    for above in lineage(path):
        module = model.get_submodule(above)
        yield from (module, getattr(module, "config", None))


def _size(owners: Iterable[object], names: tuple[str, ...]) -> int | None:
    sizes = (getattr(owner, name, None) for owner in owners for name in names)
    return next((size for size in sizes if type(size) is int and size > 0), None)
