"""Channels taken two at a time, and turned."""

from typing import Literal, get_args

import torch
from torch import Tensor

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
        first, second = x.unflatten(-1, (-1, 2)).unbind(-1)
    return first, second


def turn(x: Tensor, cos: Tensor, sin: Tensor, layout: Layout) -> Tensor:
    """Turn each pair of `x` by its angle, in the precision of `cos` and `sin`."""
    first, second = split(x.to(cos.dtype), layout)
    return join(first * cos - second * sin, first * sin + second * cos, layout).to(x.dtype)
