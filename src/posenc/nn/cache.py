"""The keys and values of the tokens so far, for decoding one step at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral

import torch
from torch import Tensor

from posenc.core.guards import positive, require
from posenc.kernels.tiles import Masks
from posenc.nn.keys import Keys, alike, joined
from posenc.nn.ring import Ring, overflow


class KVCache:
    """One attention layer's memory. Pass it to `posenc.attention` with only the new tokens.

    It keeps their positions, mask and segments too. `len(cache)` is the number of tokens so far,
    which is where default positions go on from. Each layer needs a cache of its own.

    It grows with every call, unless it has a `capacity`. It then allocates that many slots once,
    and a compiled step does not recompile as they fill. When they are full it drops the oldest keys
    if attention has a `window` no longer than `capacity`, and raises otherwise.
    """

    capacity: int | None = None  # these two are missing from a cache that posenc 0.1.0 saved
    _ring: Ring | None = None

    def __init__(self, capacity: int | None = None) -> None:
        self.capacity = None if capacity is None else positive("capacity", capacity)
        self._keys: Keys | None = None

    def __len__(self) -> int:
        if self._ring is not None:
            return int(self._ring.count)
        return 0 if self._keys is None else self._keys.k.shape[2]

    def __bool__(self) -> bool:
        return True  # so that `if cache:` does not skip an empty one

    def next_positions(self, length: int, device: torch.device | str | None = None) -> Tensor:
        """The default positions of the next `length` tokens. Unlike `len`, it always compiles."""
        steps = torch.arange(length, device=device)
        return steps + (len(self) if self._ring is None else self._ring.count.to(steps.device))

    def crop(self, length: int) -> None:
        """Keep the first `length` tokens, or if that is negative, forget so many of the last."""
        if isinstance(length, bool) or not isinstance(length, Integral):
            raise ValueError(f"length must be a whole number, got {length!r}.")
        kept = len(range(len(self))[:length])
        if self._keys is not None:
            self._keys = self._keys.between(0, kept) if kept else None
        if (ring := self._ring) is not None:
            if not ring.holds(torch.full_like(ring.count, kept), ring.window):
                raise ValueError(
                    f"The cache has dropped keys that token {kept} would see. To go back n tokens "
                    f"under a window of {ring.window}, give it a capacity of {ring.window} + n."
                )
            ring.count.fill_(kept)

    def reorder(self, rows: Tensor | Sequence[int]) -> None:
        """Make row `i` what row `rows[i]` was, as beam search needs. Rows may repeat or go."""
        old = self._keys if self._ring is None else self._ring.slots
        if old is None:
            return
        batch, index = old.k.shape[0], torch.as_tensor(rows, device=old.k.device)
        if index.ndim != 1 or index.dtype not in (torch.int32, torch.int64):
            raise ValueError(
                f"rows must be integer indices (B,), got {tuple(index.shape)} and {index.dtype}."
            )
        message = f"The cache has the rows 0 to {batch - 1}, got {{}}."
        require((index >= 0) & (index < batch), message, index)
        shared = old.positions if old.positions.shape[0] == 1 else None
        new = old.mapped(lambda x, _: x if x is shared else x.index_select(0, index))
        if self._ring is None:
            self._keys = new
        elif len(index) != batch:
            self._ring.slots = new
        else:
            for held, x in zip(old, new, strict=True):
                if held is not None and x is not None:
                    held.copy_(x)

    def _is_unused(self) -> bool:
        return self._keys is None and self._ring is None

    def _seen(self, new: Keys, masks: Masks, copy: bool) -> tuple[Keys, Masks, Callable[[], None]]:
        """What the `new` tokens attend to and how, and a function that adds them to the cache.

        `copy` asks for keys in token order, which no later step writes to.
        """
        length, window = new.k.shape[2], masks.window
        if self._ring is not None:
            keys, masks, unwritten = self._ring.seen(new, masks, copy)
            add = partial(self._ring.add, length, unwritten, window)
        elif self.capacity is not None:
            if length > self.capacity and (window is None or window > self.capacity):
                raise ValueError(overflow(self.capacity, length))
            keys, add = new, partial(self._allocate, new, self.capacity, window)
        else:  # at first a copy, in case the caller reuses its buffers
            old = self._keys
            keys = new.mapped(lambda x, _: x.clone()) if old is None else joined(*alike(old, new))
            add = partial(self._keep, keys)
        # Not `_replace`, which torch 2.7 cannot compile.
        return keys, Masks(masks.causal, keys.mask, keys.segments, masks.window), add

    def _keep(self, keys: Keys) -> None:
        self._keys = keys

    def _allocate(self, first: Keys, capacity: int, window: int | None) -> None:
        self._ring = Ring(first, capacity)
        self._ring.add(first.k.shape[2], first, window)
