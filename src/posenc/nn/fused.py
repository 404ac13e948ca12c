"""The choice of an attention kernel. A long input never gets a tensor of all its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import pad, scaled_dot_product_attention

from posenc.core.backend import is_eager
from posenc.encodings.base import Encoding
from posenc.encodings.bias import Bias
from posenc.kernels import native
from posenc.kernels.tiles import Masks, attend_in_tiles, unrolled
from posenc.nn import biases
from posenc.nn.cache import Keys
from posenc.nn.masks import hide

# Counted in scores, B H Tq Tk. An input with more than a block's worth is long.
_SCORES_A_BLOCK = 1 << 22
_SCORES_WORTH_A_STRIP = 1 << 15  # of one row; below this the whole bias is quicker to make
_FEWEST_QUERIES = 8  # for the native kernel, whose lanes are queries, and for a block
_QUERIES_A_VIEW = 256
_NARROW_HEAD = 32  # on wider heads with no bias, PyTorch's own kernel is about as fast

# (first query, end of the queries, end of the keys) -> their bias, with the last query first
_BlockBias = Callable[[int, int, int], Tensor]


@dataclass(frozen=True)
class Call:
    """What one attention call asks for, besides its tensors."""

    masks: Masks
    scale: float | None
    dropout: float
    default_positions: bool  # 0..T-1


def attend(q: Tensor, of_queries: Tensor, keys: Keys, encoding: Encoding, call: Call) -> Tensor:
    """The output, by the quickest way that can give it.

    The ways are the native kernel's tiles, PyTorch's kernel on blocks of queries, and one call of
    that kernel. The first two take a bias as a strip where they can.
    """
    k, v = keys.k, keys.v
    terms = biases.elementwise(encoding) if is_eager() else None
    if terms is None or q.shape[2] < _FEWEST_QUERIES or _lacks_keys(q, keys):
        return _at_once(q, k, v, biases.whole(encoding, q, of_queries, keys.positions), call)

    row = q.shape[1] * q.shape[2] * k.shape[2]
    long = q.shape[0] * row > _SCORES_A_BLOCK
    # Whether keys are hidden in a way that PyTorch's is_causal cannot say.
    hides = keys.mask is not None or keys.segments is not None
    hides = hides or (call.masks.causal and q.shape[2] != k.shape[2])
    tiles = _suits_tiles(q, keys, call)
    if tiles and not terms and (q.shape[3] <= _NARROW_HEAD or (long and hides)):
        return _in_tiles(q, k, v, None, call)

    strip = None
    if terms and (long or (tiles and row >= _SCORES_WORTH_A_STRIP)):
        strip = biases.as_strip(
            terms, q, of_queries, keys, call.masks.causal, call.default_positions
        )
    if tiles and strip is not None:
        return _in_tiles(q, k, v, strip, call)
    if long and (terms or keys.segments is not None or (hides and call.masks.causal)):
        return _in_blocks(q, of_queries, keys, terms, strip, call)
    bias = biases.whole(encoding, q, of_queries, keys.positions)
    return (_in_tiles if tiles and terms else _at_once)(q, k, v, bias, call)


def _lacks_keys(q: Tensor, keys: Keys) -> bool:
    return keys.segments is not None and q.shape[2] > keys.k.shape[2]  # which `hide` refuses


def _suits_tiles(q: Tensor, keys: Keys, call: Call) -> bool:
    return (
        not call.dropout
        and native.takes(q, keys.k, keys.v, keys.mask, keys.segments)
        and q.dtype == keys.k.dtype == keys.v.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _in_tiles(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, call: Call) -> Tensor:
    def twin(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None) -> Tensor:
        with sdpa_kernel(SDPBackend.MATH):
            return _at_once(q, k, v, bias, call)

    scale = q.shape[3] ** -0.5 if call.scale is None else call.scale
    return attend_in_tiles(q, k, v, bias, call.masks, scale, twin)


def _at_once(q: Tensor, k: Tensor, v: Tensor, bias: Tensor | None, call: Call) -> Tensor:
    """One call of PyTorch's kernel. Compilers and exporters see only this."""
    causal, mask, segments = call.masks
    if bias is None and mask is None and segments is None:
        if not causal or q.shape[2] == k.shape[2]:
            return _pytorch(q, k, v, None, call, causal)
        if q.shape[2] == 1:  # is_causal would align it with the first key, but it sees them all
            return _pytorch(q, k, v, None, call)
    if bias is None:
        bias = q.new_zeros(1, 1, 1, k.shape[2])
    return _pytorch(q, k, v, hide(bias, q.shape[2], causal, mask, segments), call)


def _pytorch(
    q: Tensor, k: Tensor, v: Tensor, offsets: Tensor | None, call: Call, causal: bool = False
) -> Tensor:
    grouped = True if q.shape[1] != k.shape[1] else False  # noqa: SIM210 (no SymBool)
    return scaled_dot_product_attention(
        q, k, v, offsets, call.dropout, causal, scale=call.scale, enable_gqa=grouped
    )


def _in_blocks(
    q: Tensor, of_queries: Tensor, keys: Keys, terms: list[Bias], strip: Tensor | None, call: Call
) -> Tensor:
    """A block of queries at a time, last query first, since a view cannot run backwards."""
    (batch, heads, queries, _), length = q.shape, keys.k.shape[2]
    causal, mask, segments = call.masks
    cached = length - queries
    if strip is not None and causal:
        strip = pad(strip[:, :, :length], (0, queries - 1), value=-torch.inf)
    bias_of = _block_bias(q, of_queries, keys, terms, strip)

    def block(q: Tensor, k: Tensor, v: Tensor, start: int, stop: int) -> Tensor:
        seen = min(max(cached + stop, 1), length) if causal else length
        offsets = bias_of(start, stop, seen)
        visible = [] if mask is None else [mask[:, None, None, :seen]]
        if causal and strip is None:
            tokens = torch.arange(cached + stop - 1, cached + start - 1, -1, device=q.device)
            visible.append(torch.arange(seen, device=q.device) <= tokens[:, None])
        if segments is not None:
            own = segments[:, cached + start : cached + stop].flip(1)
            visible.append(own[:, None, :, None] == segments[:, None, None, :seen])
        for condition in visible:
            offsets = offsets.where(condition, -torch.inf)
        backwards = q[:, :, start:stop].flip(2)
        return _pytorch(backwards, k[:, :, :seen], v[:, :, :seen], offsets, call).flip(2)

    # Only the CPU's fused kernel reads a view as it lies. All else would keep each block's scores
    # for the backward pass, and so is run again then instead.
    viewed = strip is not None and mask is None and segments is None and not strip.requires_grad
    viewed = viewed and q.is_cpu and not call.dropout and q.shape[3] == keys.v.shape[3]
    size = max(_FEWEST_QUERIES, _SCORES_A_BLOCK // (batch * heads * length))
    size = max(size, _QUERIES_A_VIEW) if viewed else size
    weights = (weight for term in terms for weight in term.parameters())
    inputs = q, keys.k, keys.v, of_queries, keys.positions, *weights
    recorded = torch.is_grad_enabled() and any(x.requires_grad for x in inputs)
    run = block
    if recorded and not viewed:
        from torch.utils.checkpoint import checkpoint  # in older torch, it takes SymPy's import

        run = partial(checkpoint, block, use_reentrant=False)
    q, k, v = (native.in_rows(x) for x in (q, keys.k, keys.v))
    # The largest block goes first, so that the others fit into the memory that it frees.
    starts = reversed(range(0, queries, size))
    outputs = [run(q, k, v, start, min(start + size, queries)) for start in starts]
    return torch.cat(outputs[::-1], dim=2)


def _block_bias(
    q: Tensor, of_queries: Tensor, keys: Keys, terms: list[Bias], strip: Tensor | None
) -> _BlockBias:
    if strip is not None:
        last = q.shape[2]
        return lambda start, stop, seen: unrolled(
            strip[:, :, last - stop : last - start + seen - 1], seen
        )
    if not terms:
        return lambda start, stop, seen: q.new_zeros(1, 1, 1, seen)
    # Copies, since the caller may move its positions on before the backward pass reads them.
    matrix, query, key = biases.in_blocks(terms, q), of_queries.clone(), keys.positions.clone()
    return lambda start, stop, seen: matrix(query[:, start:stop].flip(1), key[:, :seen])
