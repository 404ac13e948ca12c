"""Channels taken two at a time, and rotated."""

from collections.abc import Callable
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from posenc.core.backend import is_eager
from posenc.kernels import native

Layout = Literal["interleaved", "halves"]
_How = tuple[Tensor, Tensor, Layout, bool]  # cos, sin, layout, back

NATIVE_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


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
    return torch.stack((first, second), dim=-1).reshape(*first.shape[:-1], 2 * first.shape[-1])


def _split(x: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """The first and the second channel of every pair: the inverse of `join`."""
    if layout == "halves":
        first, second = x.chunk(2, dim=-1)
    else:
        first, second = x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2).unbind(-1)
    return first, second


def rotate(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout, back: bool = False) -> Tensor:
    """Rotate the first `n` pairs of `x` by the angles `(..., n)`, or `back`, in their precision.

    Every rotation goes through here, and this is where a faster kernel is chosen.
    """
    if not cos.requires_grad:
        if x.dtype in NATIVE_DTYPES and native.takes(x, cos):
            return rotate_natively(x, native.in_rows(cos), native.in_rows(sin), layout, back)
        if layout == "interleaved" and is_eager() and x.is_cpu and x.shape[-1] == 2 * cos.shape[-1]:
            return _by_kernel(_as_complex, x, (cos, sin, layout, back))
    return rotate_plainly(x, cos, -sin if back else sin, layout)


def rotate_natively(
    x: Tensor, cos: Tensor, sin: Tensor, layout: Layout, back: bool = False
) -> Tensor:
    """`rotate`, where it is known that the native kernel takes the tensors."""
    return _by_kernel(_in_one_pass, x, (cos, sin, layout, back))


def rotate_plainly(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
    """`rotate` as its formula reads, for any device and for compilers."""
    width = 2 * cos.shape[-1]
    if width < x.shape[-1]:
        return torch.cat((rotate_plainly(x[..., :width], cos, sin, layout), x[..., width:]), dim=-1)
    first, second = _split(x.to(cos.dtype), layout)
    rotated = (first * cos).addcmul(second, -sin), (first * sin).addcmul(second, cos)
    return join(rotated[0].to(x.dtype), rotated[1].to(x.dtype), layout)


def _by_kernel(kernel: Callable[..., Tensor], x: Tensor, how: _How) -> Tensor:
    if x.requires_grad and torch.is_grad_enabled():
        rotated: Tensor = _FastRotation.apply(x, kernel, how)  # type: ignore[no-untyped-call]
        return rotated
    return kernel(x, *how)


class _FastRotation(torch.autograd.Function):
    """The gradient of a rotation is the rotation back."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, kernel: Callable[..., Tensor], how: _How) -> Tensor:
        ctx.how = how  # tables are never written to
        return kernel(x, *how)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        cos, sin, layout, back = ctx.how
        if native.has_memory(gradient):
            return rotate(gradient, cos, sin, layout, not back), None, None
        return rotate_plainly(gradient, cos, sin if back else -sin, layout), None, None


def _in_one_pass(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout, back: bool) -> Tensor:
    x = native.in_rows(x)
    out = native.in_rows(torch.empty_like(x))
    native.library.rotate(x, cos, sin, out, layout == "halves", back)
    return out


def _as_complex(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout, back: bool) -> Tensor:
    """Neighbouring channels already lie as complex numbers, so one product rotates them."""
    wide = x.to(cos.dtype)
    *outer, inner = wide.stride()
    if inner != 1 or any(step % 2 for step in (*outer, wide.storage_offset())):
        wide = wide.clone(memory_format=torch.contiguous_format)
    pairs = torch.view_as_complex(wide.view(*x.shape[:-1], cos.shape[-1], 2))
    rotated = pairs * torch.complex(cos, -sin if back else sin)
    # Detached, or autograd would take it for a view and forbid edits in place.
    return torch.view_as_real(rotated).reshape(x.shape).to(x.dtype).detach()
