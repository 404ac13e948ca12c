"""The interface that every encoding has, and the three ways of acting on a transformer."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from posenc.positions import as_rows, for_tokens


class Encoding(nn.Module):
    """Three places where order can enter a transformer. As it stands, it uses none of them.

    Positions are `(T,)` or `(B, T)`, integer or floating, and `0..T-1` by default.
    """

    reads_times = False

    def embed(
        self, x: Tensor, positions: Tensor | None = None, *, times: Tensor | None = None
    ) -> Tensor:
        """Mark the tokens `x`, `(B, T, D)`, once at the input. `times` is in Unix seconds."""
        return x

    def rotate(
        self,
        q: Tensor,
        k: Tensor,
        positions: Tensor | None = None,
        key_positions: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Turn the queries and the keys, `(B, H, T, d)` each, in every layer."""
        return q, k

    def attention_bias(
        self,
        positions: Tensor,
        key_positions: Tensor | None = None,
        *,
        dtype: torch.dtype | None = None,
    ) -> Tensor | None:
        """What to add to the scores, `(B or 1, H, Tq, Tk)`, or None."""
        return None

    def forward(
        self, x: Tensor, positions: Tensor | None = None, *, times: Tensor | None = None
    ) -> Tensor:
        kind = type(self)
        if kind.rotate is not Encoding.rotate or kind.attention_bias is not Encoding.attention_bias:
            raise TypeError(
                f"{kind.__name__} acts inside attention, so calling it on the tokens would lose "
                "the order. Call posenc.attention(q, k, v, encoding), or its rotate(q, k) or "
                "attention_bias(positions)."
            )
        return self.embed(x, positions, times=times)


class Additive(Encoding, ABC):
    """An encoding that adds `scale` times a code for each position to the tokens."""

    def __init__(self, dim: int | None, scale: float) -> None:
        super().__init__()
        self.dim = None if dim is None else positive("dim", dim)
        self.scale = scale

    @abstractmethod
    def codes(self, positions: Tensor, dtype: torch.dtype) -> Tensor:
        """The codes `(B, T, D or 1)` of the checked positions `(B, T)`."""

    def table(self, positions: Tensor | int, *, dtype: torch.dtype = torch.float32) -> Tensor:
        """The code of each position, `(..., D or 1)`. A number `T` stands for `0..T-1`."""
        positions = torch.arange(positions) if isinstance(positions, int) else positions
        codes = self.scale * self.codes(as_rows(positions), working_dtype(dtype))
        return (codes[0] if positions.ndim == 1 else codes).to(dtype)

    def embed(
        self, x: Tensor, positions: Tensor | None = None, *, times: Tensor | None = None
    ) -> Tensor:
        check_tensor("x", x, "(B, T, D)", self.dim)
        rows = for_tokens(positions, x.shape[0], x.shape[1], x.device)
        return x.add(self.codes(rows, working_dtype(x.dtype)), alpha=self.scale).to(x.dtype)

    def extra_repr(self) -> str:
        return "" if self.dim is None else f"dim={self.dim}"


class Bias(Encoding, ABC):
    """An encoding that adds to each score a number that depends on the head and two positions."""

    def __init__(self, heads: int) -> None:
        super().__init__()
        self.heads = positive("heads", heads)

    @abstractmethod
    def score(self, head: Tensor, query: Tensor, key: Tensor, dtype: torch.dtype) -> Tensor:
        """The bias, elementwise, for a head's index and the positions of a query and a key."""

    def attention_bias(
        self,
        positions: Tensor,
        key_positions: Tensor | None = None,
        *,
        dtype: torch.dtype | None = None,
    ) -> Tensor:
        dtype = dtype or torch.get_default_dtype()
        query = as_rows(positions)
        key = query if key_positions is None else as_rows(key_positions)
        head = torch.arange(self.heads, device=query.device)[:, None, None]
        query, key = query[:, None, :, None], key[:, None, None, :]
        return self.score(head, query, key, working_dtype(dtype)).to(dtype)

    def extra_repr(self) -> str:
        return f"heads={self.heads}"


def working_dtype(dtype: torch.dtype) -> torch.dtype:
    """At least float32, so that a half-precision result is rounded only once."""
    return torch.promote_types(dtype, torch.float32)


def positive(name: str, value: int) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, got {value!r}.")
    return value


def check_tensor(name: str, x: Tensor, shape: str, width: int | None = None) -> None:
    """Refuse `x` unless it is floating, has the axes of `shape`, and ends in `width` channels."""
    if x.ndim != shape.count(",") + 1:
        raise ValueError(f"{name} must be {shape}, batch first, got {tuple(x.shape)}.")
    if not x.is_floating_point():
        raise ValueError(f"{name} must be floating, got {x.dtype}; embed the tokens first.")
    if width is not None and x.shape[-1] != width:
        raise ValueError(
            f"{name} must be {width} wide, as the encoding is, got {x.shape[-1]}; "
            f"build the encoding with a width of {x.shape[-1]}."
        )
