"""Every check, in the order of the report."""

from posenc.auditing.checks import (
    batch,
    cache,
    direction,
    length,
    offset,
    order,
    padding,
    positions,
    precision,
)
from posenc.auditing.context import Check

CHECKS = {
    "order": Check(order.check_order),
    "batch": Check(batch.check_batch),
    "direction": Check(direction.check_direction),
    "positions": Check(positions.check_positions),
    "offset": Check(offset.check_offset),
    "padding": Check(padding.check_padding),
    "precision": Check(precision.check_precision, in_own_dtype=True),
    "cache": Check(cache.check_cache, in_own_dtype=True),
    "length": Check(length.check_length, in_own_dtype=True),
}
