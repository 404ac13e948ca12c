"""Frequencies, in radians per position, and how axes share them out.

They are Python floats, not buffers, so no cast, checkpoint or `to_empty` can spoil them.
"""

from collections.abc import Sequence

from posenc.core.guards import above_zero

# A float64 angle below this is off by at most 7e-7, its frequency's rounding included.
LARGEST_ANGLE = 2**32

FULL_TURN = 2**30  # in fixed point; a position times this stays inside int64
_TAU_E30 = 6283185307179586476925286766559  # 2 pi, times 10^30


class Frequencies:
    """A frequency for each pair of channels, the axis that it reads, and one amplitude.

    It never changes once built and compares by value, so it can be the key of cached tables.
    """

    def __init__(
        self, values: Sequence[float], axes: Sequence[int] = (), amplitude: float = 1.0
    ) -> None:
        self.values = tuple(values)
        self.axes = tuple(axes)
        self.amplitude = amplitude
        self.reach = int(LARGEST_ANGLE / max((1.0, *self.values)))
        digits = [divmod(_turns_per_step(w), FULL_TURN) for w in self.values]
        self.high_digits = tuple(high for high, _ in digits)
        self.low_digits = tuple(low for _, low in digits)
        self._key = self.values, self.axes, self.amplitude
        self._hash = hash(self._key)  # once, since every decoding step asks for it

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frequencies) and self._key == other._key


def _turns_per_step(frequency: float) -> int:
    """The fractional part of `frequency / 2 pi`, to two fixed-point digits."""
    numerator, denominator = frequency.as_integer_ratio()
    return numerator * 10**30 * FULL_TURN**2 // (denominator * _TAU_E30) % FULL_TURN**2


def geometric(width: int, base: float, *, endpoint: bool = False) -> tuple[float, ...]:
    """`w_i = base^(-2i / width)`, one for each pair. With `endpoint` the last is `1 / base`."""
    base = above_zero("base", base)
    if endpoint:
        pairs = width // 2
        return tuple(base ** (-i / max(pairs - 1, 1)) for i in range(pairs))
    return tuple(base ** (-2 * i / width) for i in range((width + 1) // 2))


def even_shares(width: int, axes: int) -> tuple[int, ...]:
    """How many pairs of channels each axis gets. Earlier axes take those left over."""
    if width % 2 or width < 2 * axes:
        raise ValueError(
            f"Each of {axes} axes needs a whole pair of channels, so the width must be even and "
            f"at least {2 * axes}, got {width}."
        )
    each, left_over = divmod(width // 2, axes)
    return tuple(each + (axis < left_over) for axis in range(axes))


def in_bands(shares: Sequence[int]) -> tuple[int, ...]:
    """The axis of each pair, when each axis takes a run of neighbouring pairs."""
    return tuple(axis for axis, share in enumerate(shares) for _ in range(share))


def in_turn(shares: Sequence[int]) -> tuple[int, ...]:
    """The axis of each pair, dealt like cards. The first axis takes the turns of those now full."""
    axes = len(shares)
    return tuple(
        pair % axes if pair // axes < shares[pair % axes] else 0 for pair in range(sum(shares))
    )
