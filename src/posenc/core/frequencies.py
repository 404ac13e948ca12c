"""Frequencies, in radians per position, and how axes share them out.

They are Python floats, not buffers, so no cast, checkpoint or `to_empty` can spoil them.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Literal

from posenc.core.guards import above_zero, positive

SectionOrder = Literal["bands", "turns"] | Sequence[int]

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
        self.reach = int(LARGEST_ANGLE / max((1.0, *map(abs, self.values))))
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


def in_turn(shares: Sequence[int], pairs: int | None = None) -> tuple[int, ...]:
    """The axis of each pair, dealt like cards. The first axis takes the turns of those now full."""
    axes = len(shares)
    return tuple(
        pair % axes if pair // axes < shares[pair % axes] else 0
        for pair in range(sum(shares) if pairs is None else pairs)
    )


def shares_of(
    width: int, axes: int | None, sections: Sequence[int] | None, axes_dim: Sequence[int] | None
) -> tuple[int, ...]:
    """How many of the `width / 2` pairs each axis gets."""
    if sections is not None and axes_dim is not None:
        raise ValueError(
            "Pass sections, for axes that share one range of frequencies, or axes_dim, for axes "
            "that each have their own; not both."
        )
    for_axes = "." if axes is None else f" for {axes} axes."
    if sections is not None:
        shares = _whole_numbers("Each section", sections)
        if sum(shares) != width // 2 or axes not in (None, len(shares)):
            raise ValueError(
                f"sections must give each axis its share of the {width // 2} pairs, "
                f"got {shares}{for_axes}"
            )
        return shares
    if axes_dim is not None:
        widths = _whole_numbers("Each of axes_dim", axes_dim)
        if sum(widths) != width or any(n % 2 for n in widths) or axes not in (None, len(widths)):
            raise ValueError(
                f"axes_dim must give each axis an even share of the {width} rotated channels, "
                f"got {widths}{for_axes} To rotate fewer channels, set rotary_dim."
            )
        return tuple(n // 2 for n in widths)
    return even_shares(width, 1 if axes is None else positive("axes", axes))


def _whole_numbers(name: str, values: Sequence[int]) -> tuple[int, ...]:
    return tuple(positive(name, n) for n in (values if isinstance(values, Sequence) else [values]))


def axis_of_each_pair(
    shares: Sequence[int], order: SectionOrder, *, one_range: bool
) -> tuple[int, ...]:
    bands = in_bands(shares)
    if order in ("bands", "turns"):
        return in_turn(shares) if order == "turns" and one_range else bands
    if not isinstance(order, list | tuple) or Counter(order) != Counter(bands):
        raise ValueError(
            "section_order must be 'bands' or 'turns', or list the axis of each pair so that the "
            f"axes get {tuple(shares)} pairs; got {order!r}."
        )
    return tuple(map(int, order))
