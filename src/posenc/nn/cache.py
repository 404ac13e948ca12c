"""The keys and values of the tokens so far, for decoding one step at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Keys(NamedTuple):
    """All that attention needs to know of the tokens that it attends to."""

    k: Tensor  # (B, H, T, d), already rotated
    v: Tensor  # (B, H, T, d)
    positions: Tensor  # (B or 1, T) or (B or 1, T, A)
    mask: Tensor | None  # (B, T)
    segments: Tensor | None  # (B, T)
    unrotated: Tensor | None = None  # k, for the terms of an encoding that also rotates
    x: Tensor | None = None  # (B, T, n), what its terms read of the layer's input

    def between(self, first: int, end: int | None = None) -> "Keys":
        """Those of some tokens, as views."""
        return self.mapped(lambda x, axis: x[(slice(None),) * axis + (slice(first, end),)])

    def mapped(self, change: Callable[[Tensor, int], Tensor]) -> "Keys":
        """With each tensor changed, given the axis along which its tokens run."""
        pairs = zip(self, TOKEN_AXES, strict=True)
        changed: list[Any] = [None if x is None else change(x, axis) for x, axis in pairs]
        return Keys(*changed)


TOKEN_AXES = (2, 2, 1, 1, 1, 2, 1)  # of the fields of `Keys`


class KVCache:
    """One attention layer's memory. Pass it to `posenc.attention` with only the new tokens.

    It keeps their positions, mask and segments too. `len(cache)` is the number of tokens so far,
    which is where default positions go on from. Each layer needs a cache of its own.
    """

    def __init__(self) -> None:
        self._keys: Keys | None = None

    def __len__(self) -> int:
        return 0 if self._keys is None else self._keys.k.shape[2]

    def __bool__(self) -> bool:
        return True  # so that `if cache:` does not skip an empty one

    def _extended(self, new: Keys) -> Keys:
        """The cached tokens and then the `new`. The cache itself stays as it is."""
        old = self._keys
        if old is None:  # copies, in case the caller reuses its buffers
            return new.mapped(lambda x, _: x.clone())
        for name, before, now in (("k", old.k, new.k), ("v", old.v, new.v)):
            if _kind(before) != _kind(now):
                raise ValueError(
                    f"The cache holds {name} with (B, H, d, dtype, device) = {_kind(before)}, got "
                    f"{_kind(now)}. Use a new KVCache for each layer and each batch."
                )
        if (old.segments is None) != (new.segments is None):
            raise ValueError("With a cache, pass segments in every call or in none.")
        if (old.x is None, old.unrotated is None) != (new.x is None, new.unrotated is None):
            raise ValueError("The cache was filled under another encoding. Use a new KVCache.")
        return Keys(
            torch.cat((old.k, new.k), dim=2),
            torch.cat((old.v, new.v), dim=2),
            _joined_positions(old.positions, new.positions),
            _joined_labels(old.mask, new.mask, old.k, new.k),
            _joined_labels(old.segments, new.segments, old.k, new.k),
            _joined(old.unrotated, new.unrotated, axis=2),
            _joined(old.x, new.x, axis=1),
        )


def _joined(old: Tensor | None, new: Tensor | None, axis: int) -> Tensor | None:
    return None if old is None or new is None else torch.cat((old, new), dim=axis)


def _kind(x: Tensor) -> tuple[object, ...]:
    return x.shape[0], x.shape[1], x.shape[3], x.dtype, x.device


def _joined_positions(old: Tensor, new: Tensor) -> Tensor:
    if old.ndim == new.ndim == 3 and old.shape[2] != new.shape[2]:
        raise ValueError(f"The cached positions have {old.shape[2]} axes, got {new.shape[2]}.")
    if old.ndim != new.ndim:  # text beside an image: one axis stands for all
        axes = (old if old.ndim == 3 else new).shape[2]
        old, new = (p if p.ndim == 3 else p[..., None].expand(-1, -1, axes) for p in (old, new))
    rows = max(old.shape[0], new.shape[0])
    return torch.cat([p.expand(rows, *p.shape[1:]) for p in (old, new)], dim=1)


def _joined_labels(
    old: Tensor | None, new: Tensor | None, old_k: Tensor, new_k: Tensor
) -> Tensor | None:
    """A mask or segments for all tokens, from ones for the new tokens or for all."""
    if old is None and new is None:
        return None
    if new is not None and new.shape[1] > new_k.shape[2]:
        return new.clone()
    return torch.cat(
        [
            k.new_ones(k.shape[0], k.shape[2], dtype=torch.bool) if labels is None else labels
            for labels, k in ((old, old_k), (new, new_k))
        ],
        dim=1,
    )
