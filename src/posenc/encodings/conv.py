"""wav2vec2's position: each token is told of its neighbours by a convolution."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import conv1d, gelu, pad

from posenc.core.backend import is_eager, without_autocast, working_dtype
from posenc.core.guards import check_tensor, flag, positive, require
from posenc.core.positions import as_whole, for_tokens
from posenc.encodings.base import Abilities, Encoding

_USUAL_GROUPS = 16


class Conv(Encoding):
    """Adds `gelu(conv1d(x))`, with `kernel` taps and the channels in `groups`.

    Baevski et al. 2020, "wav2vec 2.0". It reads only earlier tokens unless `causal=False`, which is
    the paper's form. The filter is `gain * direction / |direction|`, with one norm for each tap;
    `direction` is `(dim, dim / groups, kernel)`. By default there are 16 groups, or as many of
    those as divide `dim`.

    Tokens lie at their positions, with zeros in any gap, and a row starts afresh wherever the
    position does not rise. So `positions_from_mask` and `positions_from_segments` keep padding and
    other documents out. It keeps no cache: to decode, embed the last `kernel` tokens again.
    """

    abilities = Abilities(fractional=False)
    reads_neighbours = True

    def __init__(
        self, dim: int, *, kernel: int = 128, groups: int | None = None, causal: bool = True
    ) -> None:
        super().__init__()
        self.dim, self.kernel = positive("dim", dim), positive("kernel", kernel)
        self.groups = math.gcd(dim, _USUAL_GROUPS) if groups is None else positive("groups", groups)
        if self.dim % self.groups:
            raise ValueError(f"dim must be a multiple of groups, got {dim} and {groups}.")
        self.causal = flag("causal", causal)
        self._behind = self.kernel - 1 if causal else self.kernel // 2
        self.direction = nn.Parameter(torch.empty(self.dim, self.dim // self.groups, self.kernel))
        self.gain = nn.Parameter(torch.empty(1, 1, self.kernel))
        self.bias = nn.Parameter(torch.empty(self.dim))
        self.reset_parameters()

    @torch.no_grad()
    def reset_parameters(self) -> None:
        """As wav2vec2 starts: the filter is `direction` itself."""
        nn.init.normal_(self.direction, std=2 / math.sqrt(self.kernel * self.dim))
        self.gain.copy_(_norms(self.direction))
        self.bias.zero_()

    def _reaches(self, rows: Tensor) -> bool:
        return super()._reaches(rows) and (rows.shape[1] != 1 or bool((rows <= 0).all()))

    def embed(
        self, x: Tensor, positions: Tensor | None = None, *, times: Tensor | None = None
    ) -> Tensor:
        check_tensor("x", x, "(B, T, D)", self.dim)
        rows = as_whole(for_tokens(positions, x.shape[0], x.shape[1], x.device), "Conv")
        if x.shape[1] == 1:
            message = (
                "Conv reads the tokens before each one, so a lone token must be at position 0, "
                f"got {{}}. To decode, embed the last {self.kernel} tokens, and keep the last."
            )
            require(rows <= 0, message, rows)
        wide = x.to(working_dtype(x.dtype))
        with without_autocast(x.device):
            direction = self.direction.to(wide.dtype)
            taps = direction * (self.gain.to(wide.dtype) / _norms(direction))
            if positions is None or not x.numel():
                mixed = self._convolved(wide, taps)
            else:
                mixed = self._at_slots(wide, self._slots(rows).expand(x.shape[0], -1), taps)
            return (wide + gelu(mixed + self.bias.to(wide.dtype))).to(x.dtype)

    def _convolved(self, x: Tensor, taps: Tensor) -> Tensor:
        """One zero more than is needed goes at the end, so that an empty row has a window too."""
        padded = pad(x.mT, (self._behind, self.kernel - self._behind))
        return conv1d(padded, taps, groups=self.groups)[..., :-1].mT

    def _slots(self, rows: Tensor) -> Tensor:
        """Each token's place on a line, on which a new start lies a whole kernel further on."""
        steps = rows - rows.roll(1, dims=1)
        steps = steps.clamp(max=self.kernel).where(steps > 0, self.kernel)
        return steps.cumsum(dim=1) - steps[:, :1]

    def _at_slots(self, x: Tensor, slots: Tensor, taps: Tensor) -> Tensor:
        batch, length = slots.shape
        row = torch.arange(batch, device=x.device)[:, None]
        if is_eager() and not x.is_meta and (end := int(slots.max()) + 1) <= 4 * length:
            line = x.new_zeros(batch, end, self.dim).index_put((row, slots), x)
            return self._convolved(line, taps)[row, slots]
        # The line is mostly empty, or its length is unknown: look each token's neighbours up.
        tokens = torch.arange(length, device=x.device).expand(batch, -1)
        nobody = slots.new_full((batch, (length + 1) * self.kernel), length)
        owners = nobody.scatter(1, slots + self._behind, tokens)
        around = owners[
            row[..., None], slots[..., None] + torch.arange(self.kernel, device=x.device)
        ]
        windows = pad(x, (0, 0, 0, 1))[row[..., None], around]
        width = self.dim // self.groups
        windows = windows.reshape(batch, length, self.kernel, self.groups, width)
        taps = taps.reshape(self.groups, width, width, self.kernel)
        return torch.einsum("btkgi,goik->btgo", windows, taps).flatten(2)


def _norms(direction: Tensor) -> Tensor:
    return direction.square().sum(dim=(0, 1), keepdim=True).sqrt()
