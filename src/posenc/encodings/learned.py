"""A trained table with one row for each position."""

import torch
from torch import Tensor, nn

from posenc.core.guards import positive
from posenc.core.positions import as_indices, is_index
from posenc.encodings.additive import Additive
from posenc.encodings.base import Abilities


class Learned(Additive):
    """Adds row `p` of the trained `(length, dim)` table `weight`, and knows no other position.

    Gehring et al. 2017, "Convolutional Sequence to Sequence Learning".
    """

    abilities = Abilities(fractional=False, negative=False, unbounded=False)

    def __init__(self, dim: int, length: int, *, scale: float = 1.0) -> None:
        super().__init__(positive("dim", dim), scale)
        self.length = positive("length", length)
        self.weight = nn.Parameter(torch.empty(length, dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Standard normal, as large as the tokens: a faint table is slow to be noticed."""
        nn.init.normal_(self.weight)

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and bool(is_index(rows, self.length).all())

    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        rows = as_indices(positions, self.length, f"A learned table of length {self.length}")
        return nn.functional.embedding(rows, self.weight).to(dtype)
