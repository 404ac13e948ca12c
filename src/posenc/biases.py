"""An encoding's bias in the forms that attention takes: whole, in blocks, or as a strip."""

from collections.abc import Callable
from functools import reduce

import torch
from torch import Tensor

from posenc.backend import is_readable
from posenc.encodings.base import Encoding, parts_of, uses
from posenc.encodings.bias import Bias, Matrix


def whole(encoding: Encoding, q: Tensor, of_queries: Tensor, of_keys: Tensor) -> Tensor | None:
    """The bias `(B or 1, H, Tq, Tk)` for the queries `q`, if the encoding has one."""
    if not uses(encoding, "attention_bias"):
        return None
    bias = encoding.attention_bias(of_queries, of_keys, dtype=q.dtype)
    if bias is not None:
        if bias.ndim != 4:
            raise ValueError(
                f"attention_bias must give (B or 1, H, Tq, Tk), got {tuple(bias.shape)}."
            )
        _check_heads(bias.shape[1], q)
    return bias


def elementwise(encoding: Encoding) -> list[Bias] | None:
    """The terms of the bias, or None if any is a user's own and may need all positions at once."""
    parts = [part for part in parts_of(encoding) if uses(part, "attention_bias")]
    known = [
        part
        for part in parts
        if isinstance(part, Bias)
        and type(part).attention_bias is Bias.attention_bias
        and "attention_bias" not in part.__dict__
    ]
    return known if len(known) == len(parts) else None


def in_blocks(terms: list[Bias], q: Tensor) -> Matrix:
    """The bias of any of the queries against any of the keys, with the weights as they are now."""
    _check_heads(terms[0].heads, q)
    matrices: list[Callable[..., Tensor]] = [term._prepared(q.dtype, q.device) for term in terms]
    return lambda query, key: reduce(torch.add, [matrix(query, key) for matrix in matrices])


def as_strip(
    terms: list[Bias], q: Tensor, of_queries: Tensor, of_keys: Tensor, counted: bool
) -> Tensor | None:
    """The bias `(B or 1, H, Tq + Tk - 1)`, if it is the same all along each diagonal.

    `counted` says that the positions are the default ones, which spares reading them.
    """
    if not all(term._relative for term in terms) or not (counted or _even(of_queries, of_keys)):
        return None
    # The first column from the bottom up, and then the rest of the first row.
    matrix = in_blocks(terms, q)
    column, row = matrix(of_queries.flip(1), of_keys[:, :1]), matrix(of_queries[:, :1], of_keys)
    return torch.cat((column[:, :, :-1, 0], row[:, :, 0]), dim=2)


def _even(of_queries: Tensor, of_keys: Tensor) -> bool:
    """Whether in each row the queries and the keys all advance by exactly the same step."""
    if any(p.ndim != 2 or p.requires_grad or not is_readable(p) for p in (of_queries, of_keys)):
        return False
    if min(of_queries.shape[1], of_keys.shape[1]) < 2:
        return False
    steps = of_keys.diff()
    first = steps[:, :1]
    return bool((steps == first).all()) and (
        of_queries is of_keys or bool((of_queries.diff() == first).all())
    )


def _check_heads(heads: int, q: Tensor) -> None:
    if heads != q.shape[1]:
        raise ValueError(
            f"The encoding has {heads} heads and q has {q.shape[1]}; "
            f"build it with heads={q.shape[1]}."
        )
