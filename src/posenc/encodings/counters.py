"""Three first attempts at an encoding. Each keeps the fault that leads on to the sinusoid."""

import torch
from torch import Tensor

from posenc.core.guards import positive
from posenc.core.positions import as_indices, is_index
from posenc.encodings.additive import Additive
from posenc.encodings.base import Abilities
from posenc.kernels.memo import constant

_BITS = 63  # of a non-negative int64


class Integer(Additive):
    """Adds `p` to every channel. It is unbounded, and soon swamps the token."""

    def __init__(self, *, scale: float = 1.0) -> None:
        super().__init__(None, scale)

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        return positions.to(dtype)[..., None]


class Fraction(Additive):
    """Adds `p / T` to every channel. One step means something else at each length `T`."""

    abilities = Abilities(length_independent=False)

    def __init__(self, *, scale: float = 1.0) -> None:
        super().__init__(None, scale)

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        return positions.to(dtype)[..., None] / positions.shape[1]


class Binary(Additive):
    """Adds bit `i` of `p` to channel `i`. It jumps: 3 and 4 differ in three bits."""

    dim: int

    def __init__(self, dim: int, *, scale: float = 1.0) -> None:
        super().__init__(positive("dim", dim), scale)
        self.abilities = Abilities(fractional=False, negative=False, unbounded=self.dim >= 32)
        self._bits = tuple(2**bit if bit < _BITS else 0 for bit in range(self.dim))

    @property
    def _limit(self) -> int:
        return 1 << min(self.dim, _BITS)

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and bool(is_index(rows, self._limit).all())

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        counts = as_indices(positions, self._limit, f"Binary({self.dim})")
        bits = constant(self._bits, torch.long, positions.device)
        return (counts[..., None].bitwise_and(bits) != 0).to(dtype)
