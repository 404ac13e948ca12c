"""Rotary encoding: the sinusoid's shift, applied to queries and keys."""

from torch import Tensor

from posenc.encodings.base import Encoding, check_tensor, positive, working_dtype
from posenc.frequencies import geometric
from posenc.kernels.pairs import Layout, checked_layout, turn
from posenc.kernels.phases import cos_sin
from posenc.positions import for_attention


class Rotary(Encoding):
    """Turns pair `i` of each query and key by `w_i p`, so a score sees only their distance.

    Su et al. 2021, "RoFormer". `w_i = base^(-2i / head_dim)`.
    """

    def __init__(self, head_dim: int, base: float = 10000, layout: Layout = "interleaved") -> None:
        super().__init__()
        if positive("head_dim", head_dim) % 2:
            raise ValueError(f"Rotary turns pairs, so head_dim must be even, got {head_dim}.")
        self.head_dim = head_dim
        self.base = base
        self.layout = checked_layout(layout)
        self.frequencies = geometric(head_dim, base)

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        positions: Tensor | None = None,
        key_positions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        check_tensor("q", q, "(B, H, T, d)", self.head_dim)
        check_tensor("k", k, "(B, H, T, d)", self.head_dim)
        positions, key_positions = for_attention(q, k, positions, key_positions)
        return self._turn(q, positions), self._turn(k, key_positions)

    def _turn(self, x: Tensor, positions: Tensor) -> Tensor:
        cos, sin = cos_sin(positions[:, None], self.frequencies, working_dtype(x.dtype))
        return turn(x, cos, sin, self.layout)

    def extra_repr(self) -> str:
        return f"head_dim={self.head_dim}, base={self.base}, layout={self.layout!r}"
