"""Finding a model's self-attention layers, from its code or from a trace."""

import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType

from torch import nn
from torch.nn.functional import scaled_dot_product_attention

from posenc.nn.installing.names import Named, chosen
from posenc.nn.installing.tracing import Trace

HEADS = ("num_heads", "n_heads", "n_head", "nhead", "heads", "num_attention_heads", "h")

_DOT_PRODUCT = "scaled_dot_product_attention"
_INTERFACE = "ALL_ATTENTION_FUNCTIONS"  # where a layer of transformers looks its function up
_CROSS = re.compile(r"(?i:(?<!a)cross|encoder_att|encdec)")
_SELF = re.compile(r"self_?att(n|ention)$")
_PROJECTION = re.compile(r"(to_|w_?|in_)?(qkv|k|key)(_?(proj|linear|projection))?", re.IGNORECASE)


@dataclass(frozen=True)
class Layer:
    path: str
    module: nn.Module
    by_hand: bool  # it computes its own softmax, where no encoding can be put
    settled: bool  # it is self-attention in every call


def self_attentions(model: nn.Module, named: Named | None, seen: Trace | None) -> list[Layer]:
    """In the order of the trace, or else of the model's definition."""
    modules = dict(model.named_modules())
    exact = [] if named is None else chosen("attention", named, modules, "module")
    layers = []
    for path, module in modules.items():
        by_hand = _is_by_hand(module, seen)
        within = any(path.startswith(f"{above}.") or not above for above in exact)
        if by_hand is None:
            # A module that is named may attend in a way that its code does not show.
            if path in exact and all(_is_by_hand(x, seen) is None for x in module.modules()):
                layers.append(Layer(path, module, by_hand=False, settled=True))
        elif path in exact:
            layers.append(Layer(path, module, by_hand, settled=True))
        elif (named is None or within) and not _is_cross(model, path, seen):
            layers.append(Layer(path, module, by_hand, settled=bool(_SELF.search(path))))
    if seen is not None:
        order = {module: place for place, module in enumerate(seen.inputs)}
        layers.sort(key=lambda layer: order.get(layer.module, len(order)))
    return layers


def uses_the_interface(module: nn.Module) -> bool:
    """Whether it is a layer of transformers, whose config chooses its attention function."""
    return hasattr(module, "config") and _INTERFACE in names_in(module)


def _is_by_hand(module: nn.Module, seen: Trace | None) -> bool | None:
    """None for a module that does not attend at all."""
    if isinstance(module, nn.MultiheadAttention):
        return False
    if seen is not None and module in seen.inputs:
        return False if module in seen.callers else True if module in seen.by_hand else None
    names = names_in(module)
    if _DOT_PRODUCT in names or _INTERFACE in names:
        return False
    children = dict(module.named_children())
    softmax = "softmax" in names or any(isinstance(x, nn.Softmax) for x in children.values())
    has_heads = any(isinstance(getattr(module, name, None), int) for name in HEADS)
    return True if softmax and (has_heads or any(map(_PROJECTION.fullmatch, children))) else None


def _is_cross(model: nn.Module, path: str, seen: Trace | None) -> bool:
    module = model.get_submodule(path)
    if _SELF.search(path):
        return False
    *above, name = path.split(".")
    parent = model.get_submodule(".".join(above))
    if isinstance(parent, nn.TransformerDecoderLayer) and name == "multihead_attn":
        return True
    if seen is not None and module in seen.callers and module not in seen.queries:
        return True
    if isinstance(module, nn.MultiheadAttention) and module.kdim != module.embed_dim:
        return True
    # An owner's name counts only if it is an attention too: a cross_encoder holds self-attention.
    owner = above[-1] if above and "att" in above[-1].lower() else ""
    return bool(_CROSS.search(f"{owner}.{name}") or getattr(module, "is_cross_attention", False))


def names_in(module: nn.Module) -> set[str]:
    """The names that its `forward` uses, and the methods and functions that it may call."""
    names: set[str] = set()
    waiting: list[object] = [vars(kind).get("forward") for kind in type(module).__mro__]
    waiting, visited = [next(filter(None, waiting))], set()
    while waiting:
        function = waiting.pop()
        if function is scaled_dot_product_attention:
            names.add(_DOT_PRODUCT)
        if isinstance(function, FunctionType | staticmethod):
            function = inspect.unwrap(function)
        if not isinstance(function, FunctionType) or function in visited or _is_library(function):
            continue
        visited.add(function)
        own = set(_names_of(function.__code__))
        names |= own
        scopes = [function.__globals__, vars(module), *map(vars, type(module).__mro__)]
        imported = (function.__globals__.get(name) for name in own)
        scopes += [vars(found) for found in imported if isinstance(found, ModuleType)]
        waiting += [scope[name] for scope in scopes for name in own if name in scope]
    return names


def _names_of(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _names_of(inner)


def _is_library(function: FunctionType) -> bool:
    home = function.__module__ or ""
    if home.startswith("transformers."):  # its own helpers reach every attention function there is
        return not home.startswith("transformers.models.")
    return home.partition(".")[0] in ("torch", "posenc")
