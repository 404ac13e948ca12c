"""ALiBi: attention that fades with distance."""

import torch
from torch import Tensor

from posenc.encodings.base import Bias


class ALiBi(Bias):
    """Adds `-m_h |i - j|` to the scores, with one fixed slope `m_h` for each head.

    Press et al. 2022, "Train Short, Test Long". It is symmetric: without a causal mask it
    cannot tell a sequence from its reverse.
    """

    def __init__(self, heads: int) -> None:
        super().__init__(heads)
        power = 1 << (heads.bit_length() - 1)
        main = [2 ** (-8 * k / power) for k in range(1, power + 1)]
        between = [2 ** (-4 * k / power) for k in range(1, 2 * (heads - power), 2)]
        self.slopes = (*main, *between)

    def score(self, head: Tensor, query: Tensor, key: Tensor, dtype: torch.dtype) -> Tensor:
        slopes = torch.tensor(self.slopes, dtype=dtype, device=head.device)
        return -slopes[head] * (key - query).abs().to(dtype)
