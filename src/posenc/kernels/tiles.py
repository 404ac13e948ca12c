"""Attention by the native kernel, which meets the keys a tile at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm
from torch.nn.functional import pad

from posenc.kernels import native

_FEWEST_KEYS_TO_SKIP = 512


class Masks(NamedTuple):
    """Which keys a query may see."""

    causal: bool
    padding: Tensor | None  # (B, Tk), true for real tokens
    segments: Tensor | None  # (B, Tk)
    window: int | None = None  # a key is seen if it is fewer tokens away than this


# (q, k, v, dense bias, sinks) -> output, by operations that can be differentiated twice
_Twin = Callable[[Tensor, Tensor, Tensor, Tensor | None, Tensor | None], Tensor]


def unrolled(strip: Tensor, keys: int) -> Tensor:
    """The Toeplitz matrix of a strip as a view, `(B, H, Tq, Tk)` with the last query first.

    A strip `(B or 1, H, Tq + Tk - 1)` holds the bias of query `i` and key `j` at `Tq - 1 - i + j`.
    """
    return strip.unfold(2, keys, 1)


def attend_in_tiles(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    bias: Tensor | None,
    sinks: Tensor | None,
    masks: Masks,
    scale: float,
    twin: _Twin,
) -> Tensor:
    """The output for float32 `q`, `k` and `v`. `bias` is a strip or `(B or 1, H, Tq, Tk)`."""
    padding = None if masks.padding is None else native.in_rows(masks.padding)
    segments = None if masks.segments is None else native.in_rows(masks.segments.long())
    q, k, v = native.in_rows(q), native.in_rows(k), native.in_rows(v)
    if masks.window is not None:
        bias = _within(masks.window, bias, q, k.shape[2])
    masks = Masks(masks.causal, padding, segments)
    output: Tensor = _Tiles.apply(q, k, v, bias, sinks, masks, scale, twin)  # type: ignore[no-untyped-call]
    return output


def _within(window: int, bias: Tensor | None, q: Tensor, keys: int) -> Tensor:
    """The bias with -inf outside the window. On a strip, the kernel then skips those tiles."""
    ahead = torch.arange(1 - keys, q.shape[2], device=q.device)
    seen = (ahead.abs() < window)[None, None]
    if bias is None:
        bias = q.new_zeros(1, q.shape[1], 1)
    return bias.where(seen if bias.ndim == 3 else unrolled(seen, keys).flip(2), -torch.inf)


def _drain(out: Tensor, softmax: Tensor, sinks: Tensor) -> Tensor:
    """Take each sink's share of the weight from the kernel's results, in place, and give it.

    The backward kernel finds the weights again from `softmax`, so it needs to know of no sink.
    """
    top, inverse_total = softmax[..., :1], softmax[..., 1:]
    lead = sinks[:, None, None] - (top - inverse_total.log())
    kept = lead.neg().sigmoid()
    out.mul_(kept)
    inverse_total.mul_(kept)
    return lead.sigmoid()


def _by_key(bias: Tensor) -> Tensor:
    """A bias as the kernel reads it: queries run fastest, and padding follows them."""
    transposed = bias.flip(2)[:, :, None] if bias.ndim == 3 else bias.mT
    return native.in_rows(pad(transposed, (0, native.library.BIAS_PADDING)))


def _bounds(q: Tensor, k: Tensor, scale: float) -> Tensor:
    """What no score of a query can exceed before its bias, by Cauchy and Schwarz."""
    longest = vector_norm(k, dim=3, keepdim=True).amax(dim=2, keepdim=True) * abs(scale)
    longest = longest.repeat_interleave(q.shape[1] // k.shape[1], dim=1)
    bounds: Tensor = vector_norm(q, dim=3, keepdim=True) * longest
    return bounds


def _by_head(like: Tensor, heads: int, width: int) -> Tensor:
    """An empty `(B, heads, T, width)` laid out as `like` is, so that merging heads is a view."""
    batch, _, length, _ = like.shape
    if like.stride(1) < like.stride(2):
        steps = length * heads * width, width, heads * width, 1
        return like.new_empty_strided((batch, heads, length, width), steps)
    return like.new_empty(batch, heads, length, width)


class _Tiles(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        q: Tensor,
        k: Tensor,
        v: Tensor,
        bias: Tensor | None,
        sinks: Tensor | None,
        masks: Masks,
        scale: float,
        twin: _Twin,
    ) -> Tensor:
        strip = bias is not None and bias.ndim == 3
        bounds = _bounds(q, k, scale) if strip and k.shape[2] >= _FEWEST_KEYS_TO_SKIP else None
        by_key = None if bias is None else _by_key(bias)
        out, softmax = _by_head(q, q.shape[1], v.shape[3]), q.new_empty(*q.shape[:3], 2)
        tensors = q, k, v, by_key, bounds, masks.padding, masks.segments, out, softmax
        ctx.settings, ctx.twin = (scale, masks.causal, strip), twin
        native.library.attend(tensors, *ctx.settings)
        sunk = None if sinks is None else _drain(out, softmax, sinks)
        ctx.save_for_backward(bias, sinks, sunk, *tensors)
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        bias, sinks, sunk, *tensors = ctx.saved_tensors
        q, k, v, by_key, *_, out, _ = tensors
        strip, needed = ctx.settings[2], ctx.needs_input_grad[:5]
        if not native.takes_gradient(d_out):

            def twin(q: Tensor, k: Tensor, v: Tensor, bias: Tensor, sinks: Tensor) -> Any:
                dense = unrolled(bias, k.shape[2]).flip(2) if strip else bias
                return ctx.twin(q, k, v, dense, sinks)

            found = native.plain_gradients(twin, (q, k, v, bias, sinks), needed, d_out)
            return *found, None, None, None

        batch, heads = q.shape[:2]
        d_q, d_k, d_v = (_by_head(x, heads, x.shape[3]) for x in (q, k, v))
        d_bias = by_key.new_zeros(batch, *by_key.shape[1:]) if needed[3] else None
        gradients = native.in_rows(d_out), d_q, d_k.zero_(), d_v.zero_(), d_bias
        native.library.attend(tuple(tensors), *ctx.settings, gradients)
        if k.shape[1] != heads:
            d_k, d_v = (torch.unflatten(x, 1, (k.shape[1], -1)).sum(dim=2) for x in (d_k, d_v))
        if d_bias is not None:
            d_bias = d_bias.sum_to_size(by_key.shape)[..., : -native.library.BIAS_PADDING]
            d_bias = d_bias[:, :, 0].flip(2) if strip else d_bias.mT
        d_sinks = -(sunk * out * d_out).sum(dim=(0, 2, 3)) if needed[4] else None
        return d_q, d_k, d_v, d_bias, d_sinks, None, None, None
