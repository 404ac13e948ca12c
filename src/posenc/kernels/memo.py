"""A bounded cache of tensors that would otherwise be made again in every layer.

Nobody can observe it: entries are found by value, callers never hand them on to users, and it is
bypassed under compilation, tracing and autograd.
"""

from collections.abc import Callable, Hashable
from functools import lru_cache

import torch
from torch import Tensor

from posenc.core.backend import is_eager, is_readable
from posenc.core.frequencies import Frequencies

# An LRU cache counts entries, not bytes, so there is one for many small and one for a few large.
_SMALL_ENTRIES, _SMALL_BYTES = 16, 2 << 20
_LARGE_ENTRIES, _LARGE_BYTES = 2, 64 << 20

_Tables = tuple[Tensor, ...]


def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`values` as a tensor, copied to the device only once. It must not be written to."""
    if is_eager():
        return _constant(values, dtype, device)
    return torch.tensor(values, dtype=dtype, device=device)


@lru_cache(64)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.tensor(values, dtype=dtype, device=device)


@lru_cache(4)
def arange(length: int) -> Tensor:
    """`0..length-1` on the CPU, for eager mode. It must not be written to."""
    with torch.inference_mode(False):
        return torch.arange(length, device="cpu")


def cached(
    compute: Callable[..., _Tables],
    positions: Tensor,
    frequencies: Frequencies,
    dtype: torch.dtype,
    *settings: Hashable,
) -> _Tables:
    """The tables that a pure function makes of these arguments. They must not be written to."""
    if is_eager() and is_readable(positions) and not positions.requires_grad:
        size = positions.numel() * (8 + 2 * len(frequencies.values) * dtype.itemsize)
        if 0 < size <= _LARGE_BYTES:
            key = positions.numpy().tobytes(), positions.dtype, positions.shape
            cache = _small if size <= _SMALL_BYTES else _large
            return cache(compute, key, frequencies, dtype, *settings)
    return compute(positions, frequencies, dtype, *settings)


def _from_key(
    compute: Callable[..., _Tables], key: tuple[bytes, torch.dtype, torch.Size], *settings: Hashable
) -> _Tables:
    values, dtype, shape = key
    with torch.inference_mode(False):
        return compute(torch.frombuffer(bytearray(values), dtype=dtype).view(shape), *settings)


_small = lru_cache(_SMALL_ENTRIES)(_from_key)
_large = lru_cache(_LARGE_ENTRIES)(_from_key)
