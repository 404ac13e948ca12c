"""Ladders of frequencies, in radians per position.

They are Python floats, not buffers, so no cast, checkpoint or `to_empty` can spoil them.
"""

import math


def geometric(width: int, base: float) -> tuple[float, ...]:
    """`w_i = base^(-2i / width)`, one for each pair of channels."""
    if not (math.isfinite(base) and base > 0):
        raise ValueError(f"base must be a positive number, got {base}; 10000 is usual.")
    return tuple(base ** (-2 * i / width) for i in range((width + 1) // 2))
