"""What goes into each self-attention call of a forward pass, fused or written out as a softmax."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn.functional import linear

from posenc.auditing import names
from posenc.auditing.batches import Batch
from posenc.auditing.modes import Mode, StopPass
from posenc.auditing.runner import Runner

_FEWEST = 4  # tokens; fewer are more likely the rows of the batch, or a few channels
_HIDDEN = -5e3  # a score below this has been masked: the mildest mask in use adds -1e4
_FUSED = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal", "scale")
_EQUATION = re.compile(r"(.+),(.+)->.*(\w)(\w)")

Kept = TypeVar("Kept")


@dataclass(frozen=True)
class AttentionCall:
    """Its scores are `scale * q @ k.mT + offsets`. `N` runs over the rows and then the heads."""

    module: str
    q: Tensor | None  # (N, T, d); None where the product could not be taken apart
    k: Tensor | None
    offsets: Tensor  # (N, or fewer that repeat, T, T)
    scale: float = 0.0

    @property
    def tokens(self) -> int:
        return self.offsets.shape[-1]

    @property
    def heads(self) -> int:
        return max(len(self.offsets), 0 if self.q is None else len(self.q))

    @property
    def visible(self) -> Tensor:
        """`(T, T)`: the keys that each query sees, in the first head."""
        return ~(self.offsets[0] < _HIDDEN).cpu()

    def scores(self, heads: slice, tokens: int | None = None) -> Tensor:
        """Of some heads and the first `tokens`, with NaN where a key is hidden."""
        index = torch.arange(self.heads)[heads] % len(self.offsets)
        offsets = self.offsets[:, :tokens, :tokens][index].cpu().float()
        scores = offsets.masked_fill(offsets < _HIDDEN, torch.nan)
        if not self.scale or self.q is None or self.k is None:
            return scores
        q, k = (x[heads, :tokens].cpu().float() for x in (self.q, self.k))
        return scores + self.scale * q @ k.mT


class Watcher(Mode, Generic[Kept]):
    """Hands each call to `keep`, and ends the pass after the `most` that are wanted."""

    def __init__(self, keep: Callable[[AttentionCall], Kept], most: int | None = None) -> None:
        self.keep, self.most = keep, most
        self.kept: list[Kept] = []
        self._names: dict[int, str] = {}
        self._is_audited: Callable[[str], bool] = lambda module: True
        self._product: tuple[torch.Size, Tensor | None, Tensor | None] | None = None

    def watch(self, runner: Runner, batch: Batch) -> list[Kept]:
        """What was kept of each call over the audited sequence. Raises `ModelError`."""
        self._names = {id(module): name for name, module in runner.modules.items()}
        self._is_audited = _side_under_audit(runner)
        # Under forward differentiation, posenc's own layers leave their native kernels aside.
        with suppress(StopPass), forward_ad.dual_level():
            runner.run(batch, self)
        return self.kept

    def compute(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        """An operation's result, for a subclass to alter."""
        return func(*args, **kwargs)

    def handle(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name == "scaled_dot_product_attention":
            self._fused(dict(zip(_FUSED, args, strict=False)) | kwargs)
        elif name == "multi_head_attention_forward":
            self._multihead(inspect.signature(func).bind(*args, **kwargs).arguments)
        elif name == "softmax" and args:
            self._softmax(args[0], args[1] if len(args) > 1 else kwargs.get("dim"))
        result = self.compute(name, func, args, kwargs)
        if name in ("matmul", "bmm", "baddbmm", "einsum") and _is_square(result):
            self._note_product(name, [*args, *kwargs.values()], result)
        return result

    def _fused(self, given: dict[str, Any]) -> None:
        q, k, mask = given["query"], given["key"], given.get("attn_mask")
        if q.is_nested or not q.shape[-2] == k.shape[-2] >= _FEWEST:
            return
        square = (q.shape[-2],) * 2
        if type(mask).__name__ == "CausalBias" or (mask is None and given.get("is_causal")):
            mask = torch.ones(square, dtype=torch.bool).tril()
        elif given.get("is_causal"):
            later = torch.full(square, -torch.inf, device=q.device).triu(1)
            mask = _additive(mask, square) + later
        offsets = _additive(mask, square)
        if offsets.ndim > 3 and offsets.shape[-4] > 1:
            offsets = offsets.expand(*q.shape[:-2], *square)
        if q.ndim > 3 and 1 < k.shape[-3] < q.shape[-3]:
            k = k.repeat_interleave(q.shape[-3] // k.shape[-3], dim=-3)
        self._record(q, k, offsets, given.get("scale") or q.shape[-1] ** -0.5)

    def _multihead(self, given: dict[str, Any]) -> None:
        inputs, mask = (given["query"], given["key"]), given.get("attn_mask")
        if not len(inputs[0]) == len(inputs[1]) >= _FEWEST:
            return
        weights = given.get("q_proj_weight"), given.get("k_proj_weight")
        if not given.get("use_separate_proj_weight"):
            weights = given["in_proj_weight"].chunk(3)
        biases = (None, None) if given["in_proj_bias"] is None else given["in_proj_bias"].chunk(3)
        width = given["embed_dim_to_check"] // given["num_heads"]
        q, k = (
            self.compute("linear", linear, operands, {}).reshape(len(inputs[0]), -1, width)
            for operands in zip(inputs, weights, biases, strict=False)
        )
        mask = ~mask if mask is not None and mask.dtype == torch.bool else mask
        offsets = _additive(mask, (len(q), len(q)))
        self._record(q.transpose(0, 1), k.transpose(0, 1), offsets, width**-0.5)

    def _note_product(self, name: str, operands: list[Any], result: Tensor) -> None:
        factors = [x for x in _flat(operands) if isinstance(x, Tensor)][-2:]
        if len(factors) < 2 or min(x.ndim for x in factors) < 2 or any(map(is_weight, factors)):
            return
        q, k = factors
        pair = _from_einsum(operands[0], q, k) if name == "einsum" else (q, k.mT)
        self._product = (result.shape, *pair)

    def _softmax(self, scores: Tensor, dim: int | None) -> None:
        if not self._product or scores.ndim < 3 or dim not in (-1, scores.ndim - 1):
            return
        shape, q, k = self._product
        length = shape[-1]
        if scores.shape[-2] == length and scores.shape[-1] - length in (0, 1):  # 1 for a sink
            self._product = None
            self._record(q, k, scores[..., :length], 0.0)

    def _record(self, q: Tensor | None, k: Tensor | None, offsets: Tensor, scale: float) -> None:
        if not self._is_audited(module := self._running_module()):
            return
        if q is not None and k is not None:
            pair = torch.broadcast_tensors(q, k)  # type: ignore[no-untyped-call]
            q, k = (x.reshape(-1, *x.shape[-2:]) for x in pair)
        offsets = offsets.reshape(-1, *offsets.shape[-2:])
        self.kept.append(self.keep(AttentionCall(module, q, k, offsets, scale)))
        if len(self.kept) == self.most:
            raise StopPass

    def _running_module(self) -> str:
        """Read off the stack, since hooks would alter the model."""
        frame = inspect.currentframe()
        while frame and id(frame.f_locals.get("self")) not in self._names:
            frame = frame.f_back
        return self._names[id(frame.f_locals["self"])] if frame else ""


def is_weight(x: object) -> bool:
    """Whether `x` is a parameter, or a view of one such as its transpose."""
    return isinstance(x, nn.Parameter) or isinstance(getattr(x, "_base", None), nn.Parameter)


def _side_under_audit(runner: Runner) -> Callable[[str], bool]:
    """Tells the audited side of an encoder-decoder from the other, by the names of modules."""
    sides = {names.side_of(module) for module in runner.modules}
    wanted = "decoder" if names.is_of_other_sequence(runner.inputs.main) else "encoder"
    if not sides >= {"encoder", "decoder"}:
        return lambda module: names.side_of(module) != "cross"
    return lambda module: names.side_of(module) in (wanted, None)


def _flat(operands: list[Any]) -> list[Any]:
    return [x for held in operands for x in (held if isinstance(held, list | tuple) else [held])]


def _is_square(x: Tensor) -> bool:
    return x.ndim > 2 and not x.is_nested and x.shape[-1] == x.shape[-2] >= _FEWEST


def _additive(mask: Tensor | None, square: tuple[int, ...]) -> Tensor:
    """A mask that is true for visible keys, or a bias, as what it adds to the scores."""
    if mask is None:
        mask = torch.zeros(())
    elif mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, -torch.inf)
    return mask.expand(*mask.shape[:-2], *square)


def _from_einsum(equation: Any, *factors: Tensor) -> tuple[Tensor | None, Tensor | None]:
    """The queries and the keys as `(..., T, d)`, if the product is of that plain kind."""
    if not (parts := _EQUATION.fullmatch(str(equation).replace(" ", ""))):
        return None, None
    axes = [parts[1], parts[2]]
    if parts[3] not in axes[0]:
        axes, factors = axes[::-1], factors[::-1]
    summed = set(axes[0]) & set(axes[1]) - set(parts[0].partition("->")[2])
    query, key = parts[3], parts[4]
    if (
        len(summed) != 1
        or key in axes[0]
        or query in axes[1]
        or ("." in axes[0]) != ("." in axes[1])
    ):
        return None, None
    leading, channel = parts[0].partition("->")[2][:-2], summed.pop()
    pair = []
    for own, time, x in zip(axes, (query, key), factors, strict=True):
        lacking = "".join(letter for letter in leading if letter not in own)  # as for shared keys
        x = x[(None,) * len(lacking)]
        pair.append(torch.einsum(f"{lacking}{own}->{leading}{time}{channel}", x))
    return pair[0], pair[1]
