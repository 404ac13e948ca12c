"""What the encodings that are added to the tokens have in common."""

from abc import ABC, abstractmethod
from numbers import Integral

import torch
from torch import Tensor

from posenc.core.backend import working_dtype
from posenc.core.guards import check_tensor, finite, floating, positive
from posenc.core.positions import as_rows, axes_of, check_axes, for_tokens
from posenc.encodings.base import Abilities, Encoding


class Additive(Encoding, ABC):
    """An encoding that adds `scale` times a code for each position to the tokens."""

    abilities = Abilities()

    def __init__(self, dim: int | None, scale: float = 1.0, axes: int = 1) -> None:
        super().__init__()
        self.dim = None if dim is None else positive("dim", dim)
        self.scale = finite("scale", scale)
        self.axes = positive("axes", axes)

    @abstractmethod
    def _codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        """The codes `(B, T, D or 1)` of checked positions, `(B, T)` or `(B, T, A)`."""

    def _takes_axes(self, rows: Tensor) -> bool:
        return axes_of(rows) == self.axes

    def _checked(self, rows: Tensor) -> Tensor:
        if not self._takes_axes(rows):
            check_axes(rows, self.axes, type(self).__name__)
        return rows

    def _reaches(self, rows: Tensor) -> bool:
        return self._takes_axes(rows) and super()._reaches(rows)

    def table(self, positions: Tensor | int, *, dtype: torch.dtype | None = None) -> Tensor:
        """What `embed` adds, `(T, D or 1)` or `(B, T, D or 1)`. A number `T` means `0..T-1`."""
        dtype = floating(dtype)
        if isinstance(positions, int | Integral | torch.SymInt):
            if positions < 0:
                raise ValueError(f"A table's length must be at least 0, got {positions}.")
            device = next((weight.device for weight in self.parameters()), None)
            positions = torch.arange(positions, device=device)
        rows = self._checked(as_rows(positions))
        codes = self.scale * self._codes(rows, working_dtype(dtype))
        return (codes[0] if positions.ndim == 1 else codes).to(dtype)

    def embed(
        self, x: Tensor, positions: Tensor | None = None, *, times: Tensor | None = None
    ) -> Tensor:
        check_tensor("x", x, "(B, T, D)", self.dim)
        rows = self._checked(for_tokens(positions, x.shape[0], x.shape[1], x.device))
        return x.add(self._codes(rows, working_dtype(x.dtype)), alpha=self.scale).to(x.dtype)
