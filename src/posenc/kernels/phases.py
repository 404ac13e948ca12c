"""Positions times frequencies, as points on the unit circle."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from posenc.core.backend import widest_float
from posenc.core.guards import require_within
from posenc.kernels.memo import constant

# A float64 angle below this is off by at most 7e-7, its frequency's rounding included.
LARGEST_ANGLE = 2**32

_TURN = 2**30  # in fixed point; a position times this stays inside int64
_TAU_E30 = 6283185307179586476925286766559  # 2 pi, times 10^30


class Ladder:
    """A frequency for each pair of channels, the axis that it reads, and one amplitude.

    It never changes once built, so it can stand for its tables in a memo.
    """

    def __init__(
        self, frequencies: Sequence[float], axes: Sequence[int] = (), amplitude: float = 1.0
    ) -> None:
        self.frequencies = tuple(frequencies)
        self.axes = tuple(axes)
        self.amplitude = amplitude
        self.reach = int(LARGEST_ANGLE / max((1.0, *self.frequencies)))
        digits = [divmod(_turns_per_step(w), _TURN) for w in self.frequencies]
        self.high_digits = tuple(high for high, _ in digits)
        self.low_digits = tuple(low for _, low in digits)


def cos_sin(positions: Tensor, ladder: Ladder, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The amplitude times the cosine and sine of every angle, `(B, T, pairs)` each.

    Positions are `(B, T)`, or `(B, T, A)` for a ladder with axes. Angles are never formed in
    float32, where they are off by 0.02 at position 1,000,000.
    """
    require_within(positions, ladder.reach, "A sine or a rotation")
    if positions.ndim == 2:
        of_pairs = positions[..., None]
    else:
        of_pairs = positions.index_select(2, constant(ladder.axes, torch.long, positions.device))
    if widest_float(positions.device) == torch.float64:
        angles = of_pairs.double() * constant(ladder.frequencies, torch.float64, positions.device)
    else:
        angles = _fixed_point_angles(of_pairs, ladder)
    cos, sin = angles.cos(), angles.sin()
    if ladder.amplitude != 1:
        cos, sin = cos * ladder.amplitude, sin * ladder.amplitude
    return cos.to(dtype), sin.to(dtype)


def _fixed_point_angles(positions: Tensor, ladder: Ladder) -> Tensor:
    """Angles near `-pi..pi` in float32, with the whole turns dropped in integer arithmetic."""
    device = positions.device
    whole = positions.round().long() if positions.is_floating_point() else positions
    high = whole * constant(ladder.high_digits, torch.long, device)
    carry = (whole * constant(ladder.low_digits, torch.long, device)) // _TURN
    phase = (high + carry + _TURN // 2) % _TURN - _TURN // 2
    angles = phase.float() * (math.tau / _TURN)
    if positions.is_floating_point():
        angles = angles + (positions - whole) * constant(ladder.frequencies, torch.float32, device)
    return angles


def _turns_per_step(frequency: float) -> int:
    """The fractional part of `frequency / 2 pi`, to two fixed-point digits."""
    numerator, denominator = frequency.as_integer_ratio()
    return numerator * 10**30 * _TURN**2 // (denominator * _TAU_E30) % _TURN**2
