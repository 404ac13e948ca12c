"""Reading a rotation off queries and keys that were one vector before it."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

_STILL = 1e-6  # of a channel's size: it moves less than this if nothing rotates it
_DRIFT = 5e-3  # of a score; a true rotation leaves 1e-7 in float32, and 1e-3 in bfloat16
_ODD_STEPS = 2  # next to a class token, which is not rotated

Fault = Literal["queries only", "keys only", "unlike", "no rotation"]


@dataclass(frozen=True)
class Rotation:
    """How the channels of one head turn from each position to the next."""

    layout: Literal["halves", "interleaved"]
    channels: int  # that are in pairs, of `width`
    width: int
    frequencies: tuple[float, ...]  # radians a step; none if they vary, as they do over a grid

    @property
    def base(self) -> float | None:
        """From the fast pairs, which scalings such as YaRN leave as they are."""
        if (last := self._geometric - 1) < 1:
            return None
        ratio = abs(self.frequencies[0] / self.frequencies[last])
        return float(f"{ratio ** (self.channels / 2 / last):.3g}")

    @property
    def is_rescaled(self) -> bool:
        """Whether the slow pairs leave the geometric series of the fast ones."""
        return 1 < self._geometric < sum(map(bool, self.frequencies))

    @property
    def _geometric(self) -> int:
        """How many pairs, from the first, are on a falling geometric series."""
        speeds = torch.tensor(self.frequencies, dtype=torch.float64).abs()
        if len(speeds) < 2 or not speeds[0] > 1.001 * speeds[1] > 0:
            return 0
        series = speeds[0] * (speeds[1] / speeds[0]) ** torch.arange(len(speeds))
        return int(((speeds - series).abs() <= 2e-3 * series + 3e-8).cumprod(0).sum())


def moves(x: Tensor) -> Tensor:
    """For each channel of `(T, d)`, whether it varies with position."""
    return (x - x[0]).abs().amax(0) > _STILL * x.abs().amax(0)


def read_rotation(x: Tensor) -> Rotation | None:
    """Of `(T, d)`. The partner of a channel is the one whose square makes up what its own loses."""
    if not (moving := moves(x)).any():
        return None
    squares = x.square() - x.square().mean(0)
    fastest = int((squares.std(0) / x.square().amax(0)).nan_to_num().argmax())
    opposed = cosine_similarity(squares, squares[:, fastest, None], dim=0).where(moving, 1)
    apart = abs(int(opposed.argmin()) - fastest)
    if opposed.min() > -0.99:
        return None
    start, stop = int(moving.nonzero().min()), int(moving.nonzero().max()) + 1
    channels = stop - start if apart == 1 else 2 * apart
    if channels % 2 or start + channels > x.shape[1]:
        return None
    block = x[:, start : start + channels]
    first, second = (block[:, 0::2], block[:, 1::2]) if apart == 1 else block.chunk(2, dim=1)
    points = torch.complex(first, second)
    steps = (points[1:] * points[:-1].conj()).angle()
    usual = (steps - steps.median(0).values).abs() < 1e-2
    is_even = (~usual).sum(0).max() <= _ODD_STEPS and stop <= start + channels
    frequencies = steps.where(usual, torch.nan).nanmean(0).tolist() if is_even else []
    if not is_even:
        channels = stop - start
    layout: Literal["halves", "interleaved"] = "interleaved" if apart == 1 else "halves"
    return Rotation(layout, channels, x.shape[1], tuple(frequencies))


def own_score_drift(q: Tensor, k: Tensor) -> Tensor:
    """For each head of `(H, T, d)`, how far a token's score with itself varies with its position.

    A rotation turns both alike, on any number of axes, and so leaves that score as it is. The
    cosine allows for queries that are scaled by their position.
    """
    size = (q.norm(dim=2) * k.norm(dim=2)).mean(1, keepdim=True)
    forms = torch.stack(((q * k).sum(2) / size, cosine_similarity(q, k, dim=2))).nan_to_num()
    return (forms - forms.median(2, keepdim=True).values).abs().median(2).values.amin(0)


def rotation_fault(q: Tensor, k: Tensor) -> tuple[Fault, float] | None:
    """What is wrong, and the drift, if sines and cosines are applied but are no rotation."""
    drift, head = own_score_drift(q, k).max(0)
    q, k = q[head], k[head]
    if drift < _DRIFT or not _are_sinusoids(torch.cat((q, k), dim=1)):
        return None
    fault: Fault = "no rotation"
    if not moves(k).any() or not moves(q).any():
        fault = "queries only" if moves(q).any() else "keys only"
    elif _keeps_its_length(q) and _keeps_its_length(k):
        fault = "unlike"
    return fault, float(drift)


def _keeps_its_length(x: Tensor) -> bool:
    return bool(x.norm(dim=1).std() < _DRIFT * x.norm(dim=1).mean())


def _are_sinusoids(x: Tensor) -> bool:
    """Whether each channel obeys `x[p-1] + x[p+1] = c x[p]`, at least along the rows of a grid."""
    middle, around = x[1:-1], x[:-2] + x[2:]
    candidates = (around / middle).nan_to_num()[:, None]
    residuals = (around - candidates * middle).abs().quantile(0.4, dim=1).amin(0)
    return bool((residuals <= _DRIFT * x.abs().amax(0)).all())
