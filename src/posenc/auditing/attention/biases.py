"""Reading a bias and a mask off scores that hold nothing else."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

_FLAT = 1e-5  # of a score


@dataclass(frozen=True)
class Bias:
    """What a layer adds to its scores for the distance to each key."""

    slope: Literal["falls", "rises", "varies"]  # with distance, in every head that has one
    slopes: tuple[float, ...] = ()  # of each head, if it is linear in the distance behind


@dataclass(frozen=True)
class Rise:
    """Heads whose bias favours keys for being far."""

    heads: int
    of: int
    side: Literal["earlier", "later", "other"]
    like_alibi: bool  # straight lines, whose slopes halve at an even rate


@dataclass(frozen=True)
class Mask:
    """Which keys a query sees."""

    causal: bool
    window: int | None = None  # the most keys in a row that it sees, going back from its own
    in_blocks: bool = False  # the window starts afresh, rather than slides


def read_mask(visible: Tensor) -> Mask:
    """Of `(T, T)`. Sinks and global tokens lie outside the run of keys that a window is."""
    steps = torch.arange(len(visible))
    causal = not visible.triu(1).any()
    last_hidden = torch.where(~visible.tril(-1) & (steps < steps[:, None]), steps, -1).amax(1)
    run = (steps - last_hidden)[last_hidden >= 0]
    if not len(run):
        return Mask(causal)
    in_blocks = bool(run[0] == 1 and (steps - last_hidden).max() > 1)
    return Mask(causal, int((steps - last_hidden).max() if in_blocks else run.median()), in_blocks)


def gains_of(scores: Tensor) -> Tensor:
    """`(H, T, T)` less each query's score with itself, since a softmax ignores a constant."""
    return scores - scores.diagonal(dim1=1, dim2=2).nan_to_num()[..., None]


def is_flat(scores: Tensor) -> bool:
    """Whether each query gives one score to most of its keys. A class token may differ."""
    size = scores.nan_to_num().abs().max()
    apart = (scores - scores.nanmedian(2, keepdim=True).values).abs() > _FLAT * size + 1e-12
    return bool(apart.sum((1, 2)).max() <= 0.3 * (~scores[0].isnan()).sum())


def read_bias(scores: Tensor) -> Bias | None:
    if is_flat(scores):
        return None
    gains = _sloped(gains_of(scores))
    slack = _FLAT * scores.nan_to_num().abs().max()
    slope: Literal["falls", "rises", "varies"] = "varies"
    if not (gains > slack).any():
        slope = "falls"
    elif not (gains < -slack).any():
        slope = "rises"
    slopes = _slopes(gains, "earlier")
    return Bias(slope, tuple(slopes.tolist()) if slopes.isfinite().all() else ())


def find_rise(scores: Tensor) -> Rise | None:
    """A bias that climbs in a straight line in some head, or in any shape in all of them."""
    if (bias := read_bias(scores)) is None:
        return None
    gains = _sloped(gains_of(scores))
    for side in ("earlier", "later"):
        if (rising := (slopes := _slopes(gains, side)) > 0).any():
            halvings = slopes.log2().diff()
            like_alibi = len(slopes) > 2 and halvings[0] < 0 and halvings[:3].std() < 1e-2
            return Rise(int(rising.sum()), len(gains), side, bool(like_alibi))
    # With fewer levels it is a soft mask, such as one on each query's own key.
    levels = len(torch.unique(gains[0].nan_to_num().round(decimals=4)))
    return (
        Rise(len(gains), len(gains), "other", False)
        if bias.slope == "rises" and levels > 3
        else None
    )


def _sloped(gains: Tensor) -> Tensor:
    """Each head that has a bias, once, though the rows of the batch repeat it."""
    filled = gains.nan_to_num().flatten(1)
    repeats = (torch.cdist(filled, filled, p=torch.inf) == 0).tril(-1).any(1)
    return gains[filled.any(1) & ~repeats]


def _slopes(gains: Tensor, side: str) -> Tensor:
    """Each head's gain for a step further to one side; NaN where that is no straight line."""
    steps = torch.arange(gains.shape[1])
    distance = (steps[:, None] - steps) * (1 if side == "earlier" else -1)
    ratios = (gains / distance)[:, distance > 0]
    slopes = ratios.nanmedian(1).values
    is_off = (ratios - slopes[:, None]).abs() > 0.02 * slopes[:, None].abs()
    return slopes.where(is_off.sum(1) <= 0.2 * ratios.isfinite().sum(1), torch.nan)
