"""ALiBi: attention that fades with distance."""

import torch
from torch import Tensor

from posenc.core.guards import above_zero, flag
from posenc.encodings.bias import Bias, Rule
from posenc.kernels.memo import constant


class ALiBi(Bias):
    """Adds `-m_h |i - j|` to the scores, with fixed `slopes` `m_h` that fall to `2^-max_bias`.

    Press et al. 2022, "Train Short, Test Long". It is symmetric: without a causal mask it
    cannot tell a sequence from its reverse. With `directional`, keys after the query take the
    slopes halved and in reverse order of heads, so that a head which looks far back looks only a
    little ahead. Under a causal mask that changes nothing.
    """

    def __init__(self, heads: int, *, directional: bool = False, max_bias: float = 8) -> None:
        super().__init__(heads)
        self.directional = flag("directional", directional)
        self.max_bias = above_zero("max_bias", max_bias)
        self.slopes = slopes(self.heads, self.max_bias)

    def _rule(self, dtype: torch.dtype, device: torch.device) -> Rule:
        behind = -constant(self.slopes, dtype, device)
        if not self.directional:
            return lambda head, query, key: behind[head] * (key - query).abs().to(dtype)
        ahead = behind.flip(0) / 2

        def two_sided(head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            distance = (key - query).to(dtype)
            return torch.where(distance > 0, ahead[head], behind[head]) * distance.abs()

        return two_sided


def slopes(heads: int, max_bias: float = 8) -> tuple[float, ...]:
    """A geometric run for the largest power of two, then the steps between for the other heads."""
    power = 1 << (heads.bit_length() - 1)
    steps = [*range(1, power + 1), *(k + 0.5 for k in range(heads - power))]
    return tuple(2 ** (-max_bias * step / power) for step in steps)
