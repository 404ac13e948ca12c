"""Applying an encoding to the calls of attention that one module makes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from posenc.core.guards import require
from posenc.encodings.base import Encoding
from posenc.nn.dense import Request, acts_in_attention, attend, visible
from posenc.nn.installing.calls import Catcher, Function
from posenc.nn.installing.entries import check_decoding, for_each, position_ids
from posenc.nn.installing.installed import Installed
from posenc.nn.multihead_attention import projected, with_heads_joined

BY_HAND = """\
{} computes its attention by hand, and this encoding acts inside attention. Put

    z = torch.nn.functional.scaled_dot_product_attention(q, k, v, attn_mask, dropout_p)

in place of its scores, softmax and product with v, all on (B, H, T, d), and install again. Or keep
the encoding in the module, and write z = posenc.attention(q, k, v, self.encoding)."""


@dataclass(eq=False)
class Site:
    """One self-attention module, with its layer's encoding."""

    installed: Installed
    encoding: Encoding
    name: str  # for messages
    module: nn.Module
    forward: Function  # its own
    parameters: tuple[str, ...]
    settled: bool
    is_first: bool  # it is in the block that an additive code enters, which cannot see its cache


def run(site: Site, /, *args: Any, **kwargs: Any) -> Any:
    """Stands in for the module's `forward`."""
    given = dict(zip(site.parameters, args)) | kwargs  # noqa: B905 (strict does not compile)
    applier = _Applier(site, given, (*args, *kwargs.values()))
    with applier:
        result = site.forward(*args, **kwargs)
    if not applier.calls and acts_in_attention(site.encoding):
        chosen = getattr(getattr(site.module, "config", None), "_attn_implementation", None)
        if chosen not in (None, "sdpa"):
            raise ValueError(
                f"The installed encoding cannot reach {chosen!r} attention. "
                "Call model.set_attn_implementation('sdpa')."
            )
        raise ValueError(BY_HAND.format(site.name))
    return result


class _Applier(Catcher):
    def __init__(self, site: Site, given: dict[str, Any], inputs: tuple[object, ...]) -> None:
        super().__init__(site.module, inputs, site.settled)
        self.site, self.told = site, position_ids(given)

    def multi_head(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        module, (query, key, value) = self.module, args[:3]
        assert isinstance(module, nn.MultiheadAttention)
        self._check_cache(len(query), len(key))
        if not acts_in_attention(self.site.encoding):
            return plain(*args, **kwargs)
        masks = kwargs["key_padding_mask"], kwargs["attn_mask"], kwargs["is_causal"]
        request = self._placed(projected(module, query, key, value, 0, *masks))
        output, weights = attend(request, self.site.encoding, kwargs["need_weights"])
        return with_heads_joined(module, output, weights, query, 0, kwargs["average_attn_weights"])

    def dot_product(self, plain: Function, *args: Any, **kwargs: Any) -> Any:
        q, request = _as_request(*args, **kwargs)
        x = self.tokens if self.tokens is not None and self.tokens.ndim == 3 else None
        groups = getattr(self.module, "num_key_value_groups", 1)
        if x is not None and x.shape[1] == 1 and request.q.shape[2] == groups > 1:
            request = _unpacked(request)
        self._check_cache(request.q.shape[2], request.k.shape[2])
        if not acts_in_attention(self.site.encoding):
            return plain(*args, **kwargs)
        if self.is_unclear(request.q, request.k):
            raise ValueError(
                f"{self.site.name} has {request.q.shape[2]} queries and {request.k.shape[2]} keys, "
                "so is either decoding or cross-attention. Name the modules that are "
                "self-attention with install(..., attention=)."
            )
        if x is not None and x.shape[:2] == (len(request.q), request.q.shape[2]):
            request = request._replace(x=x)
        output, _ = attend(self._placed(request), self.site.encoding)
        return output.reshape(*q.shape[:-1], output.shape[-1])

    def _check_cache(self, queries: int, keys: int) -> None:
        if self.site.is_first and queries < keys:
            placed = self.site.installed.positions is not None or self.told is not None
            check_decoding(self.site.installed, self.site.name, placed)

    def _placed(self, request: Request) -> Request:
        """With the positions of its queries and keys."""
        q, own = request.q, for_each(self.site.installed.positions, request.q)
        queries, keys = q.shape[2], request.k.shape[2]
        if queries == keys:
            return request._replace(positions=self.told if own is None else own)
        if own is not None or queries > keys:
            raise ValueError(
                f"{self.site.name} has {queries} queries and {keys} keys, and the keys' positions "
                "are not known. Run the whole sequence, or leave the module out of attention=."
            )
        slots = torch.arange(keys, device=q.device)[None]
        if request.mask is None:
            seen = torch.ones_like(slots, dtype=torch.bool)
        else:
            seen = self._filled(visible(request.mask).any(dim=1).expand(-1, -1, keys))
        if self.told is None:
            # A cache that is allocated once ends in empty slots, which the mask hides.
            positions = slots[:, :queries] + (slots * seen).max() - (queries - 1)
            return request._replace(positions=positions, key_positions=slots)
        # A cache keeps no positions, so they are counted back from the last token's.
        later = seen.sum(dim=1, keepdim=True) - seen.cumsum(dim=1)
        key_positions = (self.told[..., -1:] - later).clamp(min=0)
        return request._replace(positions=self.told, key_positions=key_positions)

    def _filled(self, seen: Tensor) -> Tensor:
        """The keys that are real, `(B or 1, Tk)`, from those that each query sees."""
        if seen.shape[1] > 1 and self.told is not None:
            is_real = (seen[:, -1] & ~seen[:, -2]).any(dim=1)
            message = "With a cache, the last of the new tokens must be real. Pad on the left."
            require(is_real, message, is_real)
        return seen.any(dim=1)


def _as_request(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Tensor, Request]:
    """The queries as they came, and the arguments of `scaled_dot_product_attention` in 4-d."""
    if is_causal and key.shape[-2] > query.shape[-2]:  # PyTorch aligns them with the first keys
        key, value = key[..., : query.shape[-2], :], value[..., : query.shape[-2], :]

    def by_head(x: Tensor) -> Tensor:
        x = x[(None,) * (query.ndim - x.ndim)]
        if query.ndim == 4:
            return x
        if query.ndim < 4:
            return x.reshape(-1, 1, *x.shape[-2:])
        return x.expand(*query.shape[:-3], -1, -1, -1).flatten(0, -4)

    q, k, v = by_head(query), by_head(key), by_head(value)
    mask = None if attn_mask is None else by_head(attn_mask)
    return query, Request(q, k, v, mask, is_causal, scale, dropout_p)


def _unpacked(request: Request) -> Request:
    """In a step of decoding, transformers lays each group of heads along the axis of tokens."""
    q, mask = request.q, request.mask
    if mask is not None and mask.shape[1] > 1:
        mask = mask.reshape(len(mask), -1, 1, mask.shape[3])
    return request._replace(q=q.reshape(len(q), -1, 1, q.shape[3]), mask=mask)
