"""A bias for PyTorch's own attention modules."""

import torch
from torch import Tensor

from posenc.encodings.base import Encoding, uses
from posenc.guards import check_tensor, positive
from posenc.masks import check_visibility, hide
from posenc.positions import for_tokens


def attention_mask(
    x: Tensor,
    encoding: Encoding,
    positions: Tensor | None = None,
    *,
    causal: bool = False,
    mask: Tensor | None = None,
    segments: Tensor | None = None,
    heads: int | None = None,
) -> Tensor:
    """The `(B * H, T, T)` mask for `nn.MultiheadAttention` or `nn.TransformerEncoder` on `x`.

    `x` is `(B, T, D)`. The result holds the encoding's bias, and -inf where `causal`, `mask` or
    `segments` hide a key, so leave `is_causal` unset. An encoding without a bias needs `heads`.

    This turns `torch.backends.mha`'s fast path off for the process: at inference that path reads
    every non-zero bias as "hidden", and gives wrong numbers without a word.
    """
    check_tensor("x", x, "(B, T, D)")
    if uses(encoding, "rotate"):
        raise ValueError(
            "A mask cannot carry a rotation, and nn.MultiheadAttention has no place for one. "
            "Use posenc.attention(q, k, v, encoding)."
        )
    batch, length = x.shape[:2]
    check_visibility(mask, segments, batch, length)
    bias = encoding.attention_bias(for_tokens(positions, batch, length, x.device), dtype=x.dtype)
    if bias is None:
        bias = x.new_zeros(1, positive("heads, for an encoding without a bias,", heads), 1, length)
    elif heads not in (None, bias.shape[1]):
        raise ValueError(f"The encoding has {bias.shape[1]} heads; build it with heads={heads}.")
    else:
        _turn_fast_path_off()
    offsets = hide(bias, length, causal, mask, segments)
    # These modules give NaN for padding that sees no key, and it spreads in the next layer.
    offsets = offsets.masked_fill(offsets.isneginf().all(dim=-1, keepdim=True), 0)
    return offsets.expand(batch, -1, length, length).flatten(0, 1).contiguous()


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _turn_fast_path_off() -> None:
    """Under `torch.compile` this runs once, while tracing, and before the layers read the flag."""
    torch.backends.mha.set_fastpath_enabled(False)
