"""Rotary encoding: the sinusoid's shift, applied to queries and keys."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from posenc.core.backend import is_readable, working_dtype
from posenc.core.frequencies import Frequencies, even_shares, in_bands, in_turn
from posenc.core.guards import above_zero, check_tensor, positive, within
from posenc.core.positions import axes_of, check_axes, for_attention
from posenc.encodings.base import Abilities, Encoding
from posenc.encodings.scalings import Unscaled, scale
from posenc.kernels import native
from posenc.kernels.angles import cos_sin
from posenc.kernels.memo import arange, cached
from posenc.kernels.pairs import NATIVE_DTYPES, Layout, checked_layout, rotate, rotate_natively

_SECTION_ORDERS = {"bands": in_bands, "turns": in_turn}


class Rotary(Encoding):
    """Rotates pair `i` of each query and key by `w_i p`, so a score sees only their distance.

    Su et al. 2021, "RoFormer". `w_i = base^(-2i / rotary_dim)`; only the first `rotary_dim`
    channels rotate, by default all. Keys may have fewer heads than queries.

    `scaling` stretches the context, with transformers' keys: `{"rope_type": "linear", "factor":
    2}`. The types are linear, ntk, dynamic, yarn, longrope, llama3 and proportional. Dynamic and
    longrope depend on the sequence's length, which `length` fixes once for all calls.

    With several `axes`, each takes a band of the pairs and has the whole range of frequencies.
    `sections` instead deals the pairs of one range out to the axes, in "bands" (Qwen2-VL) or in
    "turns" (Qwen3-VL); positions on one axis then stand for all, as they do for text.
    """

    abilities = Abilities(several_axes=True)

    def __init__(
        self,
        head_dim: int,
        base: float = 10000,
        layout: Layout = "interleaved",
        *,
        rotary_dim: int | None = None,
        scaling: Mapping[str, object] | None = None,
        length: int | None = None,
        axes: int | None = None,
        sections: Sequence[int] | None = None,
        section_order: Literal["bands", "turns"] = "bands",
    ) -> None:
        super().__init__()
        self.head_dim = positive("head_dim", head_dim)
        self.rotary_dim = positive("rotary_dim", head_dim if rotary_dim is None else rotary_dim)
        if self.rotary_dim % 2 or self.rotary_dim > self.head_dim:
            raise ValueError(
                f"Rotary acts on pairs, so the rotated width must be even and at most head_dim="
                f"{head_dim}, got {self.rotary_dim}. Use an even head_dim, or set rotary_dim."
            )
        if section_order not in tuple(_SECTION_ORDERS):
            raise ValueError(f"section_order must be 'bands' or 'turns', got {section_order!r}.")
        self.base = above_zero("base", base)
        self.layout = checked_layout(layout)
        self.length = None if length is None else positive("length", length)
        self.sections = None if sections is None else self._checked_sections(sections, axes)
        self.section_order = section_order
        if self.sections:
            self.axes = len(self.sections)
        else:
            self.axes = 1 if axes is None else positive("axes", axes)

        shares = self.sections or even_shares(self.rotary_dim, self.axes)
        widths = [self.rotary_dim] if self.sections else [2 * share for share in shares]
        scaled = [scale(Unscaled(width, self.base, self.length), scaling) for width in widths]
        self.scaling = None if scaling is None else dict(scaling)
        self._assumed_length = scaled[0].assumed_length
        self._frequencies = Frequencies(
            [w for band in scaled for w in band.frequencies],
            _SECTION_ORDERS[section_order if self.sections else "bands"](shares),
            scaled[0].amplitude,
        )

    def _checked_sections(self, sections: Sequence[int], axes: int | None) -> tuple[int, ...]:
        listed = sections if isinstance(sections, Sequence) else [sections]
        shares = tuple(positive("Each section", share) for share in listed)
        if sum(shares) != self.rotary_dim // 2 or axes not in (None, len(shares)):
            raise ValueError(
                f"sections must give each axis its share of the {self.rotary_dim // 2} pairs, "
                f"got {shares}" + ("." if axes is None else f" for {axes} axes.")
            )
        return shares

    @property
    def frequencies(self) -> tuple[float, ...]:
        """`w_i` after any scaling, in radians per position."""
        return self._frequencies.values

    @property
    def amplitude(self) -> float:
        """What the scaling multiplies the rotated channels by."""
        return self._frequencies.amplitude

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        positions: Tensor | None = None,
        key_positions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        if key_positions is None and self._is_usual(q, k, positions):
            steps = arange(q.shape[2]) if positions is None else positions
            cos, sin = cached(_of_one_row, steps, self._frequencies, torch.float32)
            rotated = rotate_natively(q, cos, sin, self.layout)
            return rotated, rotate_natively(k, cos, sin, self.layout)
        of_queries, of_keys = self._positions(q, k, positions, key_positions)
        cos, sin = self._tables(of_queries, q.dtype)
        rotated = rotate(q, cos, sin, self.layout)
        if of_keys is not of_queries or k.dtype != q.dtype:
            cos, sin = self._tables(of_keys, k.dtype)
        return rotated, rotate(k, cos, sin, self.layout)

    def _reaches(self, rows: Tensor) -> bool:
        return self._takes_axes(rows) and bool(within(rows, self._frequencies.reach).all())

    def _takes_axes(self, rows: Tensor) -> bool:
        return axes_of(rows) == self.axes or (rows.ndim == 2 and self.sections is not None)

    def _is_usual(self, q: Tensor, k: Tensor, positions: Tensor | None) -> bool:
        """Whether every check would pass and the native kernel would serve.

        In a decoding step, finding that out the general way takes longer than the rotation.
        """
        if q is None or k is None or not native.takes(q, k, positions):
            return False
        if self.axes > 1 or self._assumed_length or not q.ndim == k.ndim == 4:
            return False
        (batch, _, length, width), of_k = q.shape, k.shape
        return (
            (batch, length, width, width) == (of_k[0], of_k[2], of_k[3], self.head_dim)
            and q.dtype in NATIVE_DTYPES
            and k.dtype in NATIVE_DTYPES
            and (positions is None or (positions.dtype, positions.shape) == (torch.long, (length,)))
        )

    def _positions(
        self, q: Tensor, k: Tensor, positions: Tensor | None, key_positions: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        check_tensor("q", q, "(B, H, T, d)", self.head_dim)
        check_tensor("k", k, "(B, H, T, d)", self.head_dim)
        return for_attention(q, k, positions, key_positions)

    def _tables(self, rows: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The cosines and sines, `(B or 1, 1, T, pairs)` each, for rotating a tensor of `dtype`."""
        if not self._takes_axes(rows):
            check_axes(rows, self.axes, type(self).__name__)
        assumed = self._assumed_length
        if assumed and is_readable(rows) and torch.func.debug_unwrap(rows >= assumed).any():
            warnings.warn(
                f"This rotary scaling changes past {assumed} positions, but was built without a "
                "length, so it stays as it is below that. Pass length= to from_config or Rotary.",
                stacklevel=3,
            )
        cos, sin = cached(_across_heads, rows, self._frequencies, working_dtype(dtype))
        return cos, sin


def _of_one_row(row: Tensor, frequencies: Frequencies, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    return cos_sin(row[None], frequencies, dtype)


def _across_heads(
    rows: Tensor, frequencies: Frequencies, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    cos, sin = cos_sin(rows, frequencies, dtype)
    return cos[:, None], sin[:, None]
