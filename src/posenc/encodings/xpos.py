"""xPos: rotary encoding whose fast pairs fade with distance."""

import math

import torch
from torch import Tensor

from posenc.core.backend import widest_float
from posenc.core.guards import above_zero, finite, require
from posenc.encodings.base import Abilities
from posenc.encodings.rotary import Rotary
from posenc.kernels.memo import constant
from posenc.kernels.pairs import Layout, rotate

_GAMMA = 0.4
# The largest gain, in bits, that leaves the dtype room for the values that it multiplies.
_FLOAT16_BITS, _WIDER_BITS = 8, 110


class XPos(Rotary):
    """Rotary, with pair `i` of a score also multiplied by `zeta_i^((m - n) / scale_base)`.

    Sun et al. 2023, "A Length-Extrapolatable Transformer". The query is at `m`, the key at `n`,
    and `zeta_i = (2i / head_dim + 0.4) / 1.4`. It is meant for causal attention: later keys grow.

    Queries shrink and keys grow exponentially with their distance from `centre`, so positions that
    would overflow are refused. The centre is fixed, so that keys rotated in one call fit queries
    rotated in another.
    """

    abilities = Abilities(unbounded=False)

    def __init__(
        self,
        head_dim: int,
        *,
        base: float = 10000,
        layout: Layout = "interleaved",
        scale_base: float = 512,
        centre: float = 0,
    ) -> None:
        super().__init__(head_dim, base, layout)
        self.scale_base = above_zero("scale_base", scale_base)
        self.centre = finite("centre", centre)
        zetas = [(i / head_dim + _GAMMA) / (1 + _GAMMA) for i in range(0, head_dim, 2)]
        self._decays = tuple(math.log(zeta) / self.scale_base for zeta in zetas)
        self._float16_reach = int(_FLOAT16_BITS * math.log(2) / -self._decays[0])
        self._reach = int(_WIDER_BITS * math.log(2) / -self._decays[0])

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        positions: Tensor | None = None,
        key_positions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        of_queries, of_keys = self._positions(q, k, positions, key_positions)
        rotated = self._rotate(q, of_queries, 1), self._rotate(k, of_keys, -1)
        if q.shape[2] and k.shape[2]:  # a score overflows before a causal mask can hide it
            ahead = _farthest_ahead(of_queries, of_keys)
            message = (
                f"XPos overflows for a key more than {self._reach} positions after a query, "
                "got {}. Raise scale_base, or attend in shorter blocks with a cache."
            )
            require(ahead <= self._reach, message, ahead)
        return rotated

    def _reaches(self, rows: Tensor) -> bool:
        reach = self._float16_reach if _autocasts_to_float16(rows) else self._reach
        return (
            super()._reaches(rows)
            and bool((self._offsets(rows).abs() <= reach).all())
            and (not rows.shape[1] or bool((_farthest_ahead(rows, rows) <= self._reach).all()))
        )

    def _offsets(self, rows: Tensor) -> Tensor:
        return rows.to(widest_float(rows.device)) - self.centre

    def _rotate(self, x: Tensor, rows: Tensor, sign: int) -> Tensor:
        cos, sin = self._tables(rows, x.dtype)
        offsets = self._offsets(rows)
        narrow = x.dtype == torch.float16 or _autocasts_to_float16(x)
        reach = self._float16_reach if narrow else self._reach
        message = (
            f"XPos stays finite in {torch.float16 if narrow else x.dtype} within {reach} "
            "positions of its centre, got {}. Move centre, raise scale_base, "
            + ("or use bfloat16." if narrow else "or count from nearer, as posenc.timestamps does.")
        )
        require(offsets.abs() <= reach, message, rows)
        decays = constant(self._decays, offsets.dtype, rows.device)
        gain = (sign * offsets[:, None, :, None] * decays).exp().to(cos.dtype)
        return rotate((x,), cos * gain, sin * gain, self.layout)[0]


def _farthest_ahead(of_queries: Tensor, of_keys: Tensor) -> Tensor:
    return of_keys.amax(dim=1) - of_queries.amin(dim=1)


def _autocasts_to_float16(x: Tensor) -> bool:
    """If so, the product of queries and keys may be rounded to it, whatever their own dtype."""
    return (
        not x.is_meta
        and torch.is_autocast_enabled(x.device.type)
        and torch.get_autocast_dtype(x.device.type) == torch.float16
    )
