"""Ladders of frequencies, in radians per position, and how axes share them out.

They are Python floats, not buffers, so no cast, checkpoint or `to_empty` can spoil them.
"""

from collections.abc import Sequence

from posenc.core.guards import above_zero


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
