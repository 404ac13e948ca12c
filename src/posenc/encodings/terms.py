"""What an encoding may read when it adds a term to the scores or to the output."""

from typing import NamedTuple

from torch import Tensor


class TermInputs(NamedTuple):
    """Some queries of one attention call, and a run of keys that holds all that they can see.

    `q`, `k` and `v` are `(B, H, T, d)`, before any rotation, with shared keys repeated for each
    head. `x` is what `input_features` made of the keys' tokens, if the encoding `reads_input`.
    `positions` and `key_positions` are `(B or 1, T)` or `(B or 1, T, A)`. `scores`, `(B, H, Tq,
    Tk)`, are the products times `scale`, before any bias or mask, and `visible`, `(B or 1, 1, Tq,
    Tk)`, is true where a query sees a key. The keys are in token order; the queries may not be.
    """

    q: Tensor
    k: Tensor
    v: Tensor
    x: Tensor | None
    positions: Tensor
    key_positions: Tensor
    scores: Tensor
    visible: Tensor
    scale: float
