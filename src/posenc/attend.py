"""Attention with an encoding: a fused form, and a plain twin that reads like the formula."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from posenc.encodings.base import Encoding, check_tensor
from posenc.positions import for_attention


class AttentionSteps(NamedTuple):
    output: Tensor  # (B, H, Tq, d)
    scores: Tensor  # (B, H, Tq, Tk), scaled and biased; -inf where a key is hidden
    weights: Tensor  # (B, H, Tq, Tk)


def attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    encoding: Encoding,
    positions: Tensor | None = None,
    *,
    key_positions: Tensor | None = None,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`softmax(q k / sqrt(d) + bias) v` on `(B, H, T, d)`, with the encoding's rotation and bias.

    `mask` is `(B, Tk)` and true for real tokens. `causal` follows token order, not position.
    A query that can see no key gets zeros.
    """
    q, k, bias = _encode(q, k, v, encoding, positions, key_positions)
    fused = causal and bias is None and mask is None and q.shape[2] == k.shape[2]
    offsets = None if fused else _offsets(q, k, bias, causal, mask)
    return scaled_dot_product_attention(
        q, k, v, attn_mask=offsets, dropout_p=dropout, is_causal=fused, scale=scale
    )


def attention_steps(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    encoding: Encoding,
    positions: Tensor | None = None,
    *,
    key_positions: Tensor | None = None,
    causal: bool = False,
    mask: Tensor | None = None,
    scale: float | None = None,
) -> AttentionSteps:
    """The same as `attention`, step by step, with the scores and the weights kept."""
    q, k, bias = _encode(q, k, v, encoding, positions, key_positions)
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    offsets = _offsets(q, k, bias, causal, mask)
    if offsets is not None:
        scores = scores + offsets
    blind = scores.isneginf().all(dim=-1, keepdim=True)
    weights = scores.masked_fill(blind, 0).softmax(dim=-1).masked_fill(blind, 0)
    return AttentionSteps(weights @ v, scores, weights)


def _encode(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    encoding: Encoding,
    positions: Tensor | None,
    key_positions: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor | None]:
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, x, "(B, H, T, d)")
    if q.shape[:2] != k.shape[:2] or q.shape[3] != k.shape[3] or k.shape[:3] != v.shape[:3]:
        raise ValueError(
            "q, k and v must share B and H, q and k their width, and k and v their length; "
            f"got {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}."
        )
    positions, key_positions = for_attention(q, k, positions, key_positions)
    q, k = encoding.rotate(q, k, positions, key_positions)
    bias = encoding.attention_bias(positions, key_positions, dtype=q.dtype)
    if bias is not None and bias.shape[1] != q.shape[1]:
        raise ValueError(
            f"The encoding has {bias.shape[1]} heads and q has {q.shape[1]}; "
            f"build it with heads={q.shape[1]}."
        )
    return q, k, bias


def _offsets(
    q: Tensor, k: Tensor, bias: Tensor | None, causal: bool, mask: Tensor | None
) -> Tensor | None:
    """All that is added to the scores: the bias, and -inf where a key is hidden."""
    if not causal and mask is None:
        return bias
    queries, keys = q.shape[2], k.shape[2]
    offsets = q.new_zeros(1, 1, 1, keys) if bias is None else bias
    if causal:  # the queries are the last tokens
        visible = torch.ones(queries, keys, dtype=torch.bool, device=q.device).tril(keys - queries)
        offsets = offsets.where(visible, -torch.inf)
    if mask is not None:
        if mask.dtype != torch.bool or mask.shape != (k.shape[0], keys):
            raise ValueError(
                f"mask must be boolean, ({k.shape[0]}, {keys}) and true for real tokens; "
                f"got {mask.dtype}, {tuple(mask.shape)}."
            )
        offsets = offsets.where(mask[:, None, None], -torch.inf)
    return offsets
