"""TUPE: positions attend to positions, apart from the content."""

import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, linear

from posenc.core.backend import without_autocast
from posenc.core.guards import flag, head_width, positive
from posenc.core.positions import as_indices, is_index
from posenc.encodings.base import Abilities
from posenc.encodings.bias import Bias, Matrix, Rule


class TUPE(Bias):
    """Makes a score `[q_i k_j + (U_Q p_i)(U_K p_j)] / sqrt(2 d)`, with `p = LayerNorm(weight)`.

    Ke et al. 2021, "Rethinking Positional Encoding in Language Pre-training". `weight` is a trained
    `(length, dim)` table. `projection_weight` and `projection_bias` hold `U_Q` and then `U_K`. The
    second product is a bias, which all layers share; `rotate` divides `q` by `sqrt(2)`. TUPE-R is
    its sum with `T5Bias`.

    With a `class_token` at position 0, the bias of its query is `class_bias[0]` in each head, and
    that of other queries towards its key `class_bias[1]`.
    """

    abilities = Abilities(fractional=False, negative=False, unbounded=False)
    _relative = False

    def __init__(self, dim: int, heads: int, length: int, *, class_token: bool = False) -> None:
        super().__init__(heads)
        self.dim, self.length = positive("dim", dim), positive("length", length)
        self._width = head_width(self.dim, self.heads)
        self.class_token = flag("class_token", class_token)
        self.weight = nn.Parameter(torch.empty(self.length, self.dim))
        self.class_bias = nn.Parameter(torch.empty(2, self.heads)) if class_token else None
        self.norm_weight = nn.Parameter(torch.empty(self.dim))
        self.norm_bias = nn.Parameter(torch.empty(self.dim))
        self.projection_weight = nn.Parameter(torch.empty(2 * self.dim, self.dim))
        self.projection_bias = nn.Parameter(torch.empty(2 * self.dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """A faint table, which the norm brings to unit size, so that small steps move it far."""
        nn.init.normal_(self.weight, std=0.02)
        nn.init.ones_(self.norm_weight)
        nn.init.normal_(self.projection_weight, std=self.dim**-0.5)
        for bias in (self.norm_bias, self.projection_bias, self.class_bias):
            if bias is not None:
                nn.init.zeros_(bias)

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        positions: Tensor | None = None,
        key_positions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        q, k = super().rotate(q, k, positions, key_positions)
        return q * 2**-0.5, k

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and bool(is_index(rows, self.length).all())

    def _checked(self, rows: Tensor) -> Tensor:
        return as_indices(super()._checked(rows), self.length, f"TUPE of length {self.length}")

    def _projected(self, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """`U_Q p / sqrt(2 d)` and `U_K p`, `(length, H, d)` each."""
        with without_autocast(self.weight.device):
            gain, shift = self.norm_weight.to(dtype), self.norm_bias.to(dtype)
            table = layer_norm(self.weight.to(dtype), [self.dim], gain, shift)
            both = linear(table, self.projection_weight.to(dtype), self.projection_bias.to(dtype))
        queries, keys = both.reshape(self.length, 2, self.heads, self._width).unbind(1)
        return queries * (2 * self._width) ** -0.5, keys

    def _rule(self, dtype: torch.dtype, device: torch.device) -> Rule:
        queries, keys = (table.flatten() for table in self._projected(dtype))
        dim, width = self.dim, self._width
        own = None if self.class_bias is None else self.class_bias.to(dtype).unbind()

        def product(head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            i, j = query * dim + head * width, key * dim + head * width
            bias = queries[i] * keys[j]
            for channel in range(1, width):
                bias = bias + queries[i + channel] * keys[j + channel]
            return bias if own is None else _untied(bias, query, key, own[0][head], own[1][head])

        return product

    def _dense(self, dtype: torch.dtype, device: torch.device) -> Matrix:
        """The rule, with its sum over the channels as one matrix product."""
        queries, keys = self._projected(dtype)
        own = None if self.class_bias is None else self.class_bias.to(dtype)[..., None, None]

        def product(query: Tensor, key: Tensor) -> Tensor:
            with without_autocast(device):
                bias = queries[query].transpose(1, 2) @ keys[key].permute(0, 2, 3, 1)
            if own is None:
                return bias
            return _untied(bias, query[:, None, :, None], key[:, None, None, :], own[0], own[1])

        return product


def _untied(bias: Tensor, query: Tensor, key: Tensor, of_class: Tensor, to_class: Tensor) -> Tensor:
    return torch.where(query == 0, of_class, torch.where(key == 0, to_class, bias))
