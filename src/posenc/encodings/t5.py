"""T5's bias: a trained number for each head and each range of distances."""

from bisect import bisect_left, bisect_right

import torch
from torch import Tensor, nn

from posenc.core.guards import flag, positive
from posenc.core.positions import as_whole
from posenc.encodings.base import Abilities
from posenc.encodings.bias import Bias, Rule
from posenc.kernels.memo import constant


class T5Bias(Bias):
    """Adds `weight[bucket(j - i), h]`. Near distances have a bucket each; far ones share them.

    Raffel et al. 2020, "Exploring the Limits of Transfer Learning". Half of the buckets widen
    geometrically up to `max_distance`. `bidirectional` gives later keys buckets of their own.
    `weight` is `(buckets, heads)`, as in T5's checkpoints.
    """

    abilities = Abilities(fractional=False)

    def __init__(
        self, heads: int, buckets: int = 32, max_distance: int = 128, bidirectional: bool = True
    ) -> None:
        super().__init__(heads)
        self.buckets = positive("buckets", buckets)
        self.max_distance = positive("max_distance", max_distance)
        self.bidirectional = flag("bidirectional", bidirectional)
        each_way = self.buckets // 2 if bidirectional else self.buckets
        if not 1 <= each_way // 2 < self.max_distance:
            raise ValueError(
                "T5Bias needs at least 2 buckets for each direction, and a max_distance above "
                f"half of their number; got buckets={buckets}, max_distance={max_distance}."
            )
        behind = _buckets_by_distance(each_way, self.max_distance)
        ahead = [each_way + bucket if bidirectional else 0 for bucket in behind[1:]]
        self._farthest = len(ahead)
        self._bucket_of = (*reversed(behind), *ahead)  # key - query, from -farthest to farthest
        self.weight = nn.Parameter(torch.empty(self.buckets, self.heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Standard normal."""
        nn.init.normal_(self.weight)

    def _checked(self, rows: Tensor) -> Tensor:
        return as_whole(rows, type(self).__name__)

    def _rule(self, dtype: torch.dtype, device: torch.device) -> Rule:
        by_distance = self.weight.to(dtype)[constant(self._bucket_of, torch.long, device)]
        far = self._farthest
        return lambda head, query, key: by_distance[(key - query).clamp(-far, far) + far, head]


def _buckets_by_distance(buckets: int, max_distance: int) -> list[int]:
    """The bucket of each distance from 0 to where the last bucket starts.

    The logarithms of T5's formula are compared as integer powers, so no edge moves by rounding.
    """
    exact, wide = buckets // 2, buckets - buckets // 2
    starts = list(range(exact))
    for k in range(wide):
        edge = max_distance**k * exact ** (wide - k)
        starts.append(bisect_left(range(max_distance + 1), edge, key=lambda n: n**wide))
    return [bisect_right(starts, distance) - 1 for distance in range(starts[-1] + 1)]
