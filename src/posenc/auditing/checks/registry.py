"""Every check, in the order of the report."""

from posenc.auditing.checks import (
    attention,
    batch,
    cache,
    causal,
    direction,
    length,
    offset,
    order,
    packing,
    padding,
    positions,
    precision,
)
from posenc.auditing.context import Check

CHECKS = {
    "order": Check(order.check_order),
    "attention": Check(attention.check_attention),
    "batch": Check(batch.check_batch, passes_by_no_change=True),
    "direction": Check(direction.check_direction),
    "causal": Check(causal.check_causal, passes_by_no_change=True),
    "positions": Check(positions.check_positions),
    "offset": Check(offset.check_offset),
    "padding": Check(padding.check_padding, passes_by_no_change=True),
    "packing": Check(packing.check_packing, passes_by_no_change=True),
    "precision": Check(precision.check_precision, in_own_dtype=True),
    "cache": Check(cache.check_cache, in_own_dtype=True),
    "length": Check(length.check_length, in_own_dtype=True),
}
