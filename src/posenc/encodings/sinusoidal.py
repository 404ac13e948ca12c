"""The sinusoid: a binary counter made continuous."""

import math

import torch
from torch import Tensor

from posenc.encodings.base import Additive
from posenc.frequencies import geometric
from posenc.kernels.pairs import Layout, checked_layout, join, turn
from posenc.kernels.phases import cos_sin


class Sinusoidal(Additive):
    """Adds `sin(w_i p)` and `cos(w_i p)` to pair `i`, with `w_i = base^(-2i / dim)`.

    Vaswani et al. 2017, "Attention Is All You Need". An odd `dim` drops the last cosine.
    """

    dim: int

    def __init__(
        self, dim: int, base: float = 10000, layout: Layout = "interleaved", *, scale: float = 1.0
    ) -> None:
        super().__init__(dim, scale)
        self.base = base
        self.layout = checked_layout(layout)
        self.frequencies = geometric(dim, base)

    def codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        cos, sin = cos_sin(positions, self.frequencies, dtype)
        return join(sin, cos, self.layout)[..., : self.dim]

    def wavelengths(self) -> Tensor:
        """How many positions each pair takes to come round, `2 pi / w_i`, in float64."""
        return 2 * math.pi / torch.tensor(self.frequencies, dtype=torch.float64)

    def shift_matrix(self, k: float, *, dtype: torch.dtype = torch.float32) -> Tensor:
        """`M_k`, `(D, D)`, such that `PE[p + k] = M_k @ PE[p]` at every position `p`."""
        if self.dim % 2:
            raise ValueError(
                f"A shift turns whole pairs, and width {self.dim} leaves a sine without its "
                "cosine. Use an even width."
            )
        cos, sin = cos_sin(torch.tensor(k, dtype=torch.float64), self.frequencies, dtype)
        return turn(torch.eye(self.dim, dtype=dtype), cos, sin, self.layout)

    def extra_repr(self) -> str:
        return f"dim={self.dim}, base={self.base}, layout={self.layout!r}"
