"""Attention with an encoding: a fused form, and a plain twin that reads like the formula."""

from typing import NamedTuple

import torch
from torch import Tensor

from posenc.core.guards import check_tensor, flag
from posenc.core.positions import for_attention
from posenc.encodings.base import Encoding, check_encoding, uses
from posenc.kernels.tiles import Masks
from posenc.nn import biases, fused
from posenc.nn.cache import Keys, KVCache
from posenc.nn.masks import check_visibility, hide


class AttentionSteps(NamedTuple):
    """The `output`, `(B, H, Tq, d)`, and the `scores` and `weights`, `(B, H, Tq, Tk)` each.

    The scores are scaled and biased, and -inf where a key is hidden. The weights are their softmax.
    """

    output: Tensor
    scores: Tensor
    weights: Tensor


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
    segments: Tensor | None = None,
    cache: KVCache | None = None,
    scale: float | None = None,
    dropout: float = 0.0,
) -> Tensor:
    """`softmax(q k / sqrt(d) + bias) v` on `(B, H, T, d)`, with the encoding's rotation and bias.

    `k` and `v` may have fewer heads, each shared by a group of queries. `mask` is `(B, Tk)` and
    true for real tokens. `segments` is `(B, Tk)`, the document of each token in a packed row.
    `causal` follows token order, not position; fewer queries than keys are the last tokens.
    A query that can see no key gets zeros. `scale` replaces `1 / sqrt(d)`. `dropout` applies in
    every call, so pass 0 in evaluation.

    With a `cache`, pass only the new tokens: default positions go on from its length, and `mask`
    and `segments` may cover the new tokens or all.
    """
    if not 0 <= dropout <= 1:
        raise ValueError(f"dropout must be a probability, from 0 to 1, got {dropout}.")
    if isinstance(scale, Tensor):
        raise ValueError("scale must be a number. To learn one, multiply q by it and pass scale=1.")
    if scale is not None and not abs(scale) < torch.inf:
        raise ValueError(f"scale must be a finite number, got {scale}.")
    if scale is not None and scale <= 0:  # PyTorch's kernel would scale the mask's -inf as well
        q, scale = q * scale, 1.0
    q, of_queries, keys = _encode(
        q, k, v, encoding, positions, key_positions, mask, segments, cache
    )
    default = positions is None and key_positions is None and (cache is None or not len(cache))
    masks = Masks(flag("causal", causal), keys.mask, keys.segments)
    output = fused.attend(q, of_queries, keys, encoding, fused.Call(masks, scale, dropout, default))
    if cache is not None:  # only now, so that a refused call leaves the cache as it was
        cache._keys = keys
    if torch.compiler.is_exporting():
        # ONNX export swaps in a kernel with other strides, which breaks the caller's next view.
        return output.clone(memory_format=torch.contiguous_format)
    return output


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
    segments: Tensor | None = None,
    scale: float | None = None,
) -> AttentionSteps:
    """The same as `attention`, step by step, with the scores and the weights kept."""
    q, of_queries, keys = _encode(q, k, v, encoding, positions, key_positions, mask, segments, None)
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], dim=1) for x in (keys.k, keys.v))
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    bias = biases.whole(encoding, q, of_queries, keys.positions)
    scores = scores if bias is None else scores + bias
    scores = hide(scores, q.shape[2], flag("causal", causal), mask, segments)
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
    mask: Tensor | None,
    segments: Tensor | None,
    cache: KVCache | None,
) -> tuple[Tensor, Tensor, Keys]:
    """The rotated queries, their positions, and every key that they attend to."""
    _check(q, k, v, encoding, cache)
    cached = 0 if cache is None else len(cache)
    check_visibility(mask, segments, k.shape[0], k.shape[2], cached)
    if cache is not None and positions is None:
        positions = torch.arange(cached, cached + q.shape[2], device=q.device)
    of_queries, of_keys = for_attention(q, k, positions, key_positions)
    if uses(encoding, "rotate"):
        q, k = encoding.rotate(q, k, of_queries, of_keys)
    keys = Keys(k, v, of_keys, mask, segments)
    return q, of_queries, keys if cache is None else cache._extended(keys)


def _check(q: Tensor, k: Tensor, v: Tensor, encoding: Encoding, cache: KVCache | None) -> None:
    check_encoding(encoding)
    if cache is not None and not isinstance(cache, KVCache):
        raise ValueError(f"cache must be a posenc.KVCache, got {type(cache).__name__}.")
    for name, x in (("q", q), ("k", k), ("v", v)):
        check_tensor(name, x, "(B, H, T, d)")
    grouped = k.shape[1] > 0 and q.shape[1] % k.shape[1] == 0
    if not grouped or q.shape[3] != k.shape[3] or k.shape[:3] != v.shape[:3]:
        raise ValueError(
            "q and k must share their width, k and v their B, H and T, and q's heads must be a "
            f"multiple of k's; got {tuple(q.shape)}, {tuple(k.shape)} and {tuple(v.shape)}."
        )
    if not q.dtype == k.dtype == v.dtype and not torch.is_autocast_enabled(q.device.type):
        raise ValueError(f"q, k and v must share a dtype, got {q.dtype}, {k.dtype} and {v.dtype}.")
