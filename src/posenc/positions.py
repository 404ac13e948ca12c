"""What callers pass as positions, checked and brought to one shape."""

import torch
from torch import Tensor


def as_rows(positions: Tensor) -> Tensor:
    """Positions `(T,)` or `(B, T)` as `(B or 1, T)`."""
    if not isinstance(positions, Tensor):
        raise ValueError(
            f"positions must be a tensor, got {type(positions).__name__}; wrap it in torch.tensor."
        )
    if positions.dtype == torch.bool or positions.is_complex():
        raise ValueError(f"positions must be integer or floating, got {positions.dtype}.")
    if positions.ndim not in (1, 2):
        raise ValueError(f"positions must be (T,) or (B, T), got {tuple(positions.shape)}.")
    if positions.is_floating_point():
        require(positions.isfinite(), "positions must be finite; mask missing tokens instead.")
    return positions[None] if positions.ndim == 1 else positions


def for_tokens(positions: Tensor | None, batch: int, length: int, device: torch.device) -> Tensor:
    """The `(B or 1, T)` positions of `batch` rows of `length` tokens; `0..T-1` by default."""
    if positions is None:
        return torch.arange(length, device=device)[None]
    rows = as_rows(positions)
    if rows.shape[1] != length or rows.shape[0] not in (1, batch):
        raise ValueError(
            f"Each token needs one position: got positions {tuple(positions.shape)} for {batch} "
            f"rows of {length} tokens. Pass ({length},) or ({batch}, {length})."
        )
    return rows.to(device)


def for_attention(
    q: Tensor, k: Tensor, positions: Tensor | None, key_positions: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The positions of queries `(B, H, Tq, d)` and of keys `(B, H, Tk, d)`."""
    if q.shape[2] != k.shape[2] and (positions is None or key_positions is None):
        raise ValueError(
            f"{q.shape[2]} queries and {k.shape[2]} keys can be aligned in several ways. "
            "Pass both positions and key_positions."
        )
    of_queries = for_tokens(positions, q.shape[0], q.shape[2], q.device)
    if key_positions is None:
        return of_queries, of_queries
    return of_queries, for_tokens(key_positions, k.shape[0], k.shape[2], k.device)


def require(condition: Tensor, message: str) -> None:
    """Check values: at once in eager mode on the CPU, elsewhere without waiting for the device."""
    if condition.device.type == "cpu" and not torch.compiler.is_compiling():
        if not condition.all():
            raise ValueError(message)
    else:
        torch._assert_async(condition.all(), message)


def whole_below(positions: Tensor, limit: int, owner: str) -> Tensor:
    """Positions as indices, refused unless each is a whole number in `0..limit-1`."""
    indices = positions.long()
    require(
        (indices == positions) & (indices >= 0) & (indices <= limit - 1),
        f"{owner} has codes only for the whole positions 0 to {limit - 1}. "
        "For others, use an encoding given by a formula, such as sinusoidal or rotary.",
    )
    return indices
