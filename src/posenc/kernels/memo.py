"""A bounded memory of tensors that would otherwise be made again in every layer.

Nobody can observe it: entries are found by value, callers never hand them on to users, and it is
bypassed under compilation, tracing and autograd.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from functools import lru_cache

import torch
from torch import Tensor

from posenc.core.backend import is_eager, is_readable

_MOST_BYTES = 64 << 20
_MOST_ENTRIES = 64

_tables: OrderedDict[Hashable, tuple[tuple[Tensor, ...], int]] = OrderedDict()
_lock = threading.Lock()


def constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`values` as a tensor, copied to the device only once. It must not be written to."""
    if is_eager():
        return _constant(values, dtype, device)
    return torch.tensor(values, dtype=dtype, device=device)


@lru_cache(_MOST_ENTRIES)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):  # or it could never be saved for a backward pass
        return torch.tensor(values, dtype=dtype, device=device)


@lru_cache(4)
def counting(length: int) -> Tensor:
    """`0..length-1` on the CPU, for eager mode. It must not be written to."""
    with torch.inference_mode(False):
        return torch.arange(length, device="cpu")


def remembered(
    compute: Callable[..., tuple[Tensor, ...]], positions: Tensor, *settings: Hashable
) -> tuple[Tensor, ...]:
    """`compute(positions, *settings)`, a pure function. The result must not be written to."""
    if not (is_eager() and is_readable(positions)) or positions.requires_grad:
        return compute(positions, *settings)
    values = positions.numpy().tobytes()
    mode = torch.is_inference_mode_enabled()
    key = (compute, settings, mode, positions.dtype, positions.shape, values)
    with _lock:
        if entry := _tables.get(key):
            _tables.move_to_end(key)
            return entry[0]
    tables = compute(positions, *settings)
    size = len(values) + sum(table.untyped_storage().nbytes() for table in tables)
    if size <= _MOST_BYTES:
        with _lock:
            _tables[key] = tables, size
            held = sum(entry_size for _, entry_size in _tables.values())
            while held > _MOST_BYTES or len(_tables) > _MOST_ENTRIES:
                held -= _tables.popitem(last=False)[1][1]
    return tables
