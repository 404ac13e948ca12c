"""Catching the calls of attention that a module makes, and telling self- from cross-attention."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import multi_head_attention_forward, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

from posenc.core.guards import require

Function = Callable[..., Any]


def own_forward(module: nn.Module) -> Function:
    """Its `forward` as it is now, in a form that copies and pickles along with the module."""
    return vars(module).get("forward") or partial(type(module).forward, module)


class Catcher(TorchFunctionMode):
    """While one module runs on its `inputs`, this hands each self-attention to a method.

    With `settled`, every call counts as self-attention. `calls` counts those of either kind.
    """

    def __init__(self, module: nn.Module, inputs: Iterable[object], settled: bool) -> None:
        super().__init__()
        self.module, self.settled, self.calls = module, settled, 0
        tensors = [x for x in inputs if isinstance(x, Tensor)]
        self.tokens = tensors[0] if tensors else None
        self.derived = tensors[:1]
        handed = len(tensors) > 2 and not settled and not isinstance(module, nn.MultiheadAttention)
        if handed and _attends_to_itself(tensors[0], tensors[1], tensors[2], axis=-2):
            self.derived = tensors[:3]

    def multi_head(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `plain`, which is `multi_head_attention_forward`."""
        raise NotImplementedError

    def dot_product(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        """Stands in for `plain`, which is `scaled_dot_product_attention`."""
        raise NotImplementedError

    def is_unclear(self, q: Tensor, k: Tensor) -> bool:
        """Handed its queries and keys ready made, a module may be decoding or looking across."""
        ready_made = self.tokens is not None and self.tokens.ndim == 4
        return ready_made and not self.settled and q.shape[-2] != k.shape[-2]

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is multi_head_attention_forward and isinstance(self.module, nn.MultiheadAttention):
            self.calls += 1
            if self.settled or _attends_to_itself(args[0], args[1], args[2], axis=0):
                return self.multi_head(func, *args, **kwargs)
        elif func is scaled_dot_product_attention and not _is_replayed():
            self.calls += 1
            q = args[0] if args else kwargs["query"]
            k = args[1] if len(args) > 1 else kwargs["key"]
            if self.settled or (self._is_derived(q) and self._is_derived(k)):
                return self._followed(self.dot_product(func, *args, **kwargs))
        elif func is Tensor.unflatten:  # under a mode, torch.compile cannot follow the method
            return self.__torch_function__(torch.unflatten, types, args, kwargs)
        result = func(*args, **kwargs)
        if not self.settled and self._is_derived([args, list(kwargs.values())]):
            self._followed(args[0] if func is Tensor.__setitem__ else result)
        return result

    def _is_derived(self, value: object) -> bool:
        """Whether it is, or holds, a tensor that was computed from the module's first input."""
        if isinstance(value, (tuple, list)):
            return any(self._is_derived(item) for item in value)
        return isinstance(value, Tensor) and any(value is x for x in self.derived)

    def _followed(self, result: Any) -> Any:
        for x in result if isinstance(result, (tuple, list)) else [result]:
            if isinstance(x, Tensor) and (x.is_floating_point() or x.is_complex()):
                self.derived.append(x)
        return result


def _is_replayed() -> bool:
    """Whether the call that was just caught comes from a graph that already holds the encoding.

    After a graph break, torch.compile's "eager" backend runs its graph under the mode once more.
    """
    if torch.compiler.is_compiling():
        return False
    return sys._getframe(2).f_code.co_filename.startswith("<eval_with_key>")


def _attends_to_itself(query: Tensor, key: Tensor, value: Tensor, axis: int) -> bool:
    """For a module that is handed all three, with their tokens along `axis`."""
    if query is key:
        return True
    if query.ndim != key.ndim or query.ndim != value.ndim or query.ndim < 2:
        return False
    if key is not value and (query.ndim == 4 or query.shape == key.shape == value.shape):
        return True
    query, key = query.movedim(axis, 0), key.movedim(axis, 0)
    if query.shape[1:] != key.shape[1:] or len(query) > len(key):
        return False
    latest = (query == key[len(key) - len(query) :]).all()  # as in a step of decoding
    if not torch.compiler.is_compiling():
        return bool(latest)
    message = (
        "A compiled model cannot tell that this is self-attention, since its query and key are "
        "different tensors. Name the module with install(..., attention=)."
    )
    require(~latest, message, latest)
    return False
