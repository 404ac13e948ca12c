"""Channels taken two at a time, and turned."""

from typing import Any, Literal, get_args

import torch
from torch import Tensor

from posenc.backend import is_eager

Layout = Literal["interleaved", "halves"]


def checked_layout(layout: Layout) -> Layout:
    if layout not in get_args(Layout):
        raise ValueError(
            "layout must be 'interleaved' (pairs 2i, 2i+1) or 'halves' (pairs i, i + d/2), "
            f"got {layout!r}."
        )
    return layout


def join(first: Tensor, second: Tensor, layout: Layout) -> Tensor:
    """Two of `(..., n)` as `n` pairs of channels, `(..., 2n)`."""
    if layout == "halves":
        return torch.cat((first, second), dim=-1)
    return torch.stack((first, second), dim=-1).flatten(-2)


def split(x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The first and the second channel of every pair: the inverse of `join`."""
    if layout == "halves":
        first, second = x.chunk(2, dim=-1)
    else:
        first, second = torch.unflatten(x, -1, (-1, 2)).unbind(-1)
    return first, second


def turn(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
    """Turn the first `n` pairs of `x` by the angles `(..., n)`, in their precision.

    Every rotation goes through here, and this is where a faster kernel is chosen.
    """
    fast = layout == "interleaved" and is_eager() and x.is_cpu and not cos.requires_grad
    if not fast or x.shape[-1] != 2 * cos.shape[-1]:
        return turn_plainly(x, cos, sin, layout)
    if x.requires_grad:
        turned: Tensor = _FastTurn.apply(x, cos, sin)  # type: ignore[no-untyped-call]
        return turned
    return _turn_as_complex(x, cos, sin)


def turn_plainly(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
    """`turn` as its formula reads, for any device and for compilers."""
    width = 2 * cos.shape[-1]
    if width < x.shape[-1]:
        return torch.cat((turn_plainly(x[..., :width], cos, sin, layout), x[..., width:]), dim=-1)
    first, second = split(x.to(cos.dtype), layout)
    return join(first * cos - second * sin, first * sin + second * cos, layout).to(x.dtype)


class _FastTurn(torch.autograd.Function):
    """The gradient of a turn is the turn back. Autograd's own fails on oddly aligned memory."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        ctx.save_for_backward(cos, sin)
        return _turn_as_complex(x, cos, sin).detach()  # no view, so the caller may edit it

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin = ctx.saved_tensors
        return turn(gradient, cos, -sin, "interleaved"), None, None


def _turn_as_complex(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """Neighbouring channels are already laid out as complex numbers, so one product turns them."""
    wide = x.to(cos.dtype)
    *outer, inner = wide.stride()
    if inner != 1 or any(step % 2 for step in (*outer, wide.storage_offset())):
        wide = wide.clone(memory_format=torch.contiguous_format)
    turned = torch.view_as_complex(wide.view(*x.shape[:-1], cos.shape[-1], 2)) * torch.complex(
        cos, sin
    )
    return torch.view_as_real(turned).reshape(x.shape).to(x.dtype)
