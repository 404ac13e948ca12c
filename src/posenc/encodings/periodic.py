"""Waves whose frequencies are trained."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

from posenc.core.backend import widest_float, without_autocast
from posenc.core.frequencies import LARGEST_ANGLE, geometric
from posenc.core.guards import above_zero, positive, require_within, within
from posenc.encodings.additive import Additive
from posenc.encodings.base import Abilities
from posenc.kernels.memo import constant

_FLOAT32_REACH = 2**16  # on a device without float64, angles up to here are good to 0.01


class Time2Vec(Additive):
    """Adds `w_0 p + phi_0` to channel 0 and `sin(w_i p + phi_i)` to the rest, all trained.

    Kazemi et al. 2019, "Time2Vec". `w_i` is a fixed start times `1 + stretch_i`, so that one step
    of the optimiser moves slow and fast waves by the same share. The waves start as a sinusoid
    with this `base`, and `w_0` as `1 / base`. `stretch` and `phase` are `(D,)` each.
    """

    dim: int

    def __init__(self, dim: int, *, base: float = 100, scale: float = 1.0) -> None:
        super().__init__(positive("dim", dim), scale)
        self.base = above_zero("base", base)
        waves = geometric(self.dim, self.base)
        self._starts = (1 / self.base, *(waves[channel // 2] for channel in range(self.dim - 1)))
        self.stretch = nn.Parameter(torch.empty(self.dim))
        self.phase = nn.Parameter(torch.empty(self.dim))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """Start as a line, and then a sine and a cosine at each frequency."""
        self.stretch.zero_()
        self.phase.zero_()
        self.phase[2::2] = math.pi / 2

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and bool(within(rows, _reach_on(rows.device)).all())

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        wide = _widened(positions, "Time2Vec")
        starts = constant(self._starts, wide.dtype, wide.device)
        angles = wide[..., None] * (starts * (1 + self.stretch.to(wide.dtype))) + self.phase
        return torch.cat((angles[..., :1], angles[..., 1:].sin()), dim=-1).to(dtype)


class Fourier(Additive):
    """Adds `MLP([cos(W p), sin(W p)] / sqrt(F))`, with `W` and the MLP trained.

    Li et al. 2021, "Learnable Fourier Features for Multi-Dimensional Spatial Positional Encoding".
    `W = frequencies / gamma` starts normal, so that codes start alike within about `gamma`
    positions, in any direction. There are `F` features, `dim` rounded up to an even number.
    The MLP is `outer_weight gelu(inner_weight x + inner_bias)`.
    """

    dim: int
    abilities = Abilities(several_axes=True)

    def __init__(self, dim: int, axes: int = 1, *, gamma: float = 4, scale: float = 1.0) -> None:
        super().__init__(positive("dim", dim), scale, axes)
        self.gamma = above_zero("gamma", gamma)
        pairs = (self.dim + 1) // 2
        self.frequencies = nn.Parameter(torch.empty(pairs, self.axes))
        self.inner_weight = nn.Parameter(torch.empty(self.dim, 2 * pairs))
        self.inner_bias = nn.Parameter(torch.empty(self.dim))
        self.outer_weight = nn.Parameter(torch.empty(self.dim, self.dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Codes start about as large as the sinusoid's."""
        nn.init.normal_(self.frequencies)
        nn.init.normal_(self.inner_weight, std=math.sqrt(2))
        nn.init.zeros_(self.inner_bias)
        nn.init.normal_(self.outer_weight, std=self.dim**-0.5)

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and bool(within(rows, _reach_on(rows.device)).all())

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        wide = _widened(positions, "Fourier")
        points = wide[..., None] if self.axes == 1 else wide
        with without_autocast(wide.device):
            angles = linear(points, self.frequencies.to(wide.dtype) / self.gamma)
            features = torch.cat((angles.cos(), angles.sin()), dim=-1).to(dtype)
            features = features / math.sqrt(features.shape[-1])
            hidden = linear(features, self.inner_weight.to(dtype), self.inner_bias.to(dtype))
            return linear(gelu(hidden), self.outer_weight.to(dtype))


def _reach_on(device: torch.device) -> int:
    return LARGEST_ANGLE if widest_float(device) == torch.float64 else _FLOAT32_REACH


def _widened(positions: Tensor, owner: str) -> Tensor:
    require_within(positions, _reach_on(positions.device), owner)
    return positions.to(widest_float(positions.device))
