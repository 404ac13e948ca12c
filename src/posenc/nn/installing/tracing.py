"""What a model does with an example."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import multi_head_attention_forward, scaled_dot_product_attention
from torch.overrides import BaseTorchFunctionMode, TorchFunctionMode

from posenc.core.errors import InputError
from posenc.nn.installing.calls import Catcher, Function, own_forward

_SOFTMAX = (torch.softmax, Tensor.softmax, nn.functional.softmax)


@dataclass
class Trace:
    """Each is by module, in the order of the calls."""

    inputs: dict[nn.Module, torch.Size] = field(default_factory=dict)  # of its first tensor
    callers: list[nn.Module] = field(default_factory=list)  # of PyTorch's attention, of any kind
    queries: dict[nn.Module, tuple[int, int, int]] = field(default_factory=dict)  # own: H, T, d
    by_hand: dict[nn.Module, tuple[int, int]] = field(default_factory=dict)  # its softmax: H, T

    @property
    def lengths(self) -> list[int]:
        """The number of tokens in each self-attention."""
        return [sizes[1] for sizes in (*self.queries.values(), *self.by_hand.values())]


def trace(model: nn.Module, example: object) -> Trace:
    """The model is left as it was found."""
    found = Trace()
    finder = _Finder(found)
    with _wrapped(model.modules(), finder.run), finder:
        _call(model, example)
    # Under any mode, PyTorch's layers leave the fused path, which would bypass their attention.
    with _wrapped(found.callers, partial(_measure, found)), BaseTorchFunctionMode():
        _call(model, example)
    return found


def _call(model: nn.Module, example: object) -> None:
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            model.eval()
            if isinstance(example, Mapping):
                model(**example)
            else:
                model(*example if isinstance(example, tuple) else (example,))
    except Exception as error:
        raise InputError(
            f"{type(model).__name__} raised {type(error).__name__} on the example: {error}. An "
            "example is the model's input, or a tuple or a dictionary of its arguments."
        ) from error
    finally:
        for module, training in modes.items():
            module.training = training


@contextmanager
def _wrapped(modules: Iterable[nn.Module], run: Function) -> Iterator[None]:
    """Meanwhile each module's `forward` is `run(module, forward, ...)`."""
    with ExitStack() as undo:
        for module in modules:
            if "forward" in vars(module):
                undo.callback(setattr, module, "forward", module.forward)
            else:
                undo.callback(delattr, module, "forward")
            module.forward = partial(run, module, own_forward(module))
        yield


class _Finder(TorchFunctionMode):
    """Which modules attend."""

    def __init__(self, found: Trace) -> None:
        super().__init__()
        self.found = found
        self.running: list[nn.Module] = []

    def run(self, module: nn.Module, forward: Function, /, *args: Any, **kwargs: Any) -> Any:
        if tensors := [x for x in (*args, *kwargs.values()) if isinstance(x, Tensor)]:
            self.found.inputs.setdefault(module, tensors[0].shape)
        if isinstance(module, nn.Softmax):  # its owner is the one that attends
            return forward(*args, **kwargs)
        self.running.append(module)
        result = forward(*args, **kwargs)
        self.running.pop()
        return result

    def __torch_function__(
        self, func: Function, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if func in (multi_head_attention_forward, scaled_dot_product_attention):
            if self.running[-1] not in self.found.callers:
                self.found.callers.append(self.running[-1])
        elif func in _SOFTMAX and result.ndim > 2 and result.shape[-1] == result.shape[-2] > 1:
            heads = result.shape[-3] if result.ndim > 3 else 1
            self.found.by_hand.setdefault(self.running[-1], (heads, result.shape[-1]))
        return result


class _Measurer(Catcher):
    queries: tuple[int, int, int] | None = None

    def multi_head(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        assert isinstance(self.module, nn.MultiheadAttention)
        self.queries = self.module.num_heads, len(args[1]), self.module.head_dim
        return plain(*args, **kwargs)

    def dot_product(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        call = dict(zip(("query", "key"), args, strict=False)) | kwargs
        q, k = call["query"], call["key"]
        if not self.is_unclear(q, k):
            self.queries = q.shape[-3] if q.ndim > 3 else 1, k.shape[-2], q.shape[-1]
        return plain(*args, **kwargs)


def _measure(
    found: Trace, module: nn.Module, forward: Function, /, *args: Any, **kwargs: Any
) -> Any:
    with _Measurer(module, (*args, *kwargs.values()), settled=False) as measurer:
        result = forward(*args, **kwargs)
    if measurer.queries:
        found.queries.setdefault(module, measurer.queries)
    return result
