"""Positions times frequencies, as points on the unit circle."""

import torch
from torch import Tensor


def cos_sin(
    positions: Tensor, frequencies: tuple[float, ...], dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """The cosine and sine of every angle: positions `(...)` give two of `(..., frequencies)`.

    Angles are formed in float64. In float32 they are off by 0.02 at position 1,000,000.
    """
    ladder = torch.tensor(frequencies, dtype=torch.float64, device=positions.device)
    angles = positions.double()[..., None] * ladder
    return angles.cos().to(dtype), angles.sin().to(dtype)
