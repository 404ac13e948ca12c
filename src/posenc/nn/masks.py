"""Which keys a query may see, as numbers to add to the scores."""

from functools import reduce

import torch
from torch import Tensor

from posenc.core.guards import require
from posenc.kernels.tiles import Masks


def check_visibility(
    mask: Tensor | None, segments: Tensor | None, batch: int, keys: int, cached: int = 0
) -> None:
    """Refuse a mask or segments unless they cover the `keys`, with or without those `cached`."""
    for name, labels, rule in (
        ("mask", mask, "boolean (true for real tokens; call .bool() on ones and zeros)"),
        ("segments", segments, "integer (the document of each token)"),
    ):
        if labels is None:
            continue
        if not isinstance(labels, Tensor):
            raise ValueError(f"{name} must be a tensor, got {type(labels).__name__}.")
        typed = labels.dtype == torch.bool if name == "mask" else not labels.is_floating_point()
        if not typed or not (
            labels.shape == (batch, keys) or labels.shape == (batch, cached + keys)
        ):
            also = f" or ({batch}, {cached + keys})" if cached else ""
            raise ValueError(
                f"{name} must be ({batch}, {keys}){also} and {rule}; "
                f"got {tuple(labels.shape)} and {labels.dtype}."
            )


def check_alignment(masks: Masks, of_queries: Tensor, of_keys: Tensor) -> None:
    """Refuse queries that belong at the filled start of a buffer, and not at its end."""
    queries, keys = of_queries.shape[1], of_keys.shape[1]
    by_order = masks.window is not None or masks.segments is not None
    by_order = by_order or (masks.causal and queries > 1)
    if masks.padding is None or not by_order or not 0 < queries < keys:
        return
    own, last = (p if p.ndim == 3 else p[..., None] for p in (of_queries, of_keys[:, -queries:]))
    fits = (own == last).flatten(1).all(dim=1) | masks.padding[:, -1]
    require(
        fits,
        "Fewer queries than keys stand for the last of the keys' tokens, but here the last key is "
        "masked and the queries have other positions, so they would see the wrong keys. Cut k, v, "
        "mask and key_positions to the filled slots, or use posenc.KVCache(capacity=n).",
        fits,
    )


def visibility(masks: Masks, tokens: Tensor, first: int, end: int) -> Tensor | None:
    """Whether the queries that are these `tokens` see the keys from `first` to `end`.

    It broadcasts to `(B, 1, Tq, Tk)`, or is None if they see all.
    """
    keys, own = torch.arange(first, end, device=tokens.device), tokens[:, None]
    conditions = []
    if masks.causal:
        conditions.append(keys <= own)
    if masks.window is not None:
        conditions += [keys > own - masks.window, keys < own + masks.window]
    if masks.padding is not None:
        conditions.append(masks.padding[:, None, None, first:end])
    if masks.segments is not None:
        documents = masks.segments[:, None]
        conditions.append(documents[:, :, tokens, None] == documents[:, :, None, first:end])
    return reduce(torch.logical_and, conditions) if conditions else None


def whole_visibility(masks: Masks, queries: int, keys: int, device: torch.device) -> Tensor | None:
    """`visibility` for all queries, which are the last of the tokens that the keys stand for."""
    if masks.segments is not None and queries > keys:
        raise ValueError(
            f"With segments each query must be one of the keys' tokens, got {queries} queries "
            f"and {keys} keys. Attend to each document in a row of its own."
        )
    return visibility(masks, torch.arange(keys - queries, keys, device=device), 0, keys)


def hide(
    offsets: Tensor, queries: int, causal: bool, mask: Tensor | None, segments: Tensor | None
) -> Tensor:
    """`offsets`, which broadcast to `(B, H, Tq, Tk)`, with -inf where a key is hidden."""
    masks = Masks(causal, mask, segments)
    visible = whole_visibility(masks, queries, offsets.shape[3], offsets.device)
    return offsets if visible is None else offsets.where(visible, -torch.inf)
