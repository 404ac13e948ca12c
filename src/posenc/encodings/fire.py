"""FIRE: a small network turns the distance, as a share of the context, into a bias."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from posenc.core.backend import without_autocast
from posenc.core.guards import above_zero, positive
from posenc.encodings.bias import Bias, Matrix, Rule

_FIRST_C = 0.1
_FIRST_SLOPE = 8.0  # of the hidden units: steep, so that a small step of a weight moves the bias


class FIRE(Bias):
    """Adds `f(psi(i - j) / psi(max(L, |i|)))_h`, with `psi(x) = log(1 + c x)` and `f` an MLP.

    Li et al. 2024, "Functional Interpolation for Relative Positions". `f`, `c` and `L` are trained;
    `L` starts at `threshold`. The paper is causal; here `psi` is odd, which serves later keys too.
    The bias depends on the query's own position, so count from the start of the sequence.

    `f` is `outer_weight relu(inner_weight x + inner_bias)`, with `hidden` units. `log_gains` holds
    the logarithms of `c` and `L` over their first values.
    """

    _relative = False

    def __init__(self, heads: int, *, hidden: int = 32, threshold: float = 512) -> None:
        super().__init__(heads)
        self.hidden = positive("hidden", hidden)
        self.threshold = above_zero("threshold", threshold)
        self.log_gains = nn.Parameter(torch.empty(2))
        self.inner_weight = nn.Parameter(torch.empty(self.hidden))
        self.inner_bias = nn.Parameter(torch.empty(self.hidden))
        # No outer bias: softmax ignores a number that is added to all of a query's scores.
        self.outer_weight = nn.Parameter(torch.empty(self.heads, self.hidden))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """The hidden units face each way in turn, and bend at points spread over `-1..1`."""
        unit = torch.arange(self.hidden, device="cpu")
        self.log_gains.zero_()
        self.inner_weight.copy_(_FIRST_SLOPE * (1 - 2 * (unit % 2)))
        self.inner_bias.copy_(-_FIRST_SLOPE * ((unit // 2 * 2 + 1) / self.hidden) ** 2)
        nn.init.uniform_(self.outer_weight, -_FIRST_SLOPE / self.hidden, _FIRST_SLOPE / self.hidden)

    def _share(self, dtype: torch.dtype) -> Callable[[Tensor, Tensor], Tensor]:
        """The network's input, as an elementwise function of the two positions."""
        gains = self.log_gains.to(dtype).exp()
        c, least = _FIRST_C * gains[0], self.threshold * gains[1]

        def share(query: Tensor, key: Tensor) -> Tensor:
            distance = (query - key).to(dtype)
            context = torch.maximum(query.abs().to(dtype), least)
            return distance.sign() * (c * distance.abs()).log1p() / (c * context).log1p()

        return share

    def _weights(self, dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
        return self.inner_weight.to(dtype), self.inner_bias.to(dtype), self.outer_weight.to(dtype)

    def _rule(self, dtype: torch.dtype, device: torch.device) -> Rule:
        share, (slope, offset, outer) = self._share(dtype), self._weights(dtype)
        # One row a head, so that every weight is found by indexing with the head.
        table = torch.cat((slope.expand_as(outer), offset.expand_as(outer), outer), dim=1)
        hidden, table = self.hidden, table.flatten()

        def network(head: Tensor, query: Tensor, key: Tensor) -> Tensor:
            x = share(query, key)
            total = torch.zeros_like(x)
            for unit in range(hidden):
                at = head * (3 * hidden) + unit
                total = total + table[at + 2 * hidden] * (table[at] * x + table[at + hidden]).relu()
            return total

        return network

    def _dense(self, dtype: torch.dtype, device: torch.device) -> Matrix:
        """The rule, with its sum over the hidden units as one matrix product."""
        share, (slope, offset, outer) = self._share(dtype), self._weights(dtype)

        def network(query: Tensor, key: Tensor) -> Tensor:
            x = share(query[:, :, None], key[:, None, :])
            with without_autocast(x.device):
                bias = linear(linear(x[..., None], slope[:, None], offset).relu(), outer)
            return bias.permute(0, 3, 1, 2).contiguous()

        return network
