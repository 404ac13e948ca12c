"""Which keys a query may see, as numbers to add to the scores."""

import torch
from torch import Tensor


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


def hide(
    offsets: Tensor, queries: int, causal: bool, mask: Tensor | None, segments: Tensor | None
) -> Tensor:
    """`offsets`, which broadcast to `(B, H, Tq, Tk)`, with -inf where a key is hidden.

    The queries are the last of the tokens that the keys stand for.
    """
    keys = offsets.shape[3]
    visible = None if mask is None else mask[:, None, None]
    if causal:
        order = torch.arange(keys, device=offsets.device)
        earlier = order <= torch.arange(keys - queries, keys, device=offsets.device)[:, None]
        visible = earlier if visible is None else visible & earlier
    if segments is not None:
        if queries > keys:
            raise ValueError(
                f"With segments each query must be one of the keys' tokens, got {queries} queries "
                f"and {keys} keys. Attend to each document in a row of its own."
            )
        same = segments[:, None, keys - queries :, None] == segments[:, None, None, :]
        visible = same if visible is None else visible & same
    return offsets if visible is None else offsets.where(visible, -torch.inf)
