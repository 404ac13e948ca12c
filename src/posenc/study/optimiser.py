"""The step that trials take.

It is `clip_grad_norm_` and then `torch.optim.AdamW(fused=True)`, by the same kernels. The class
itself spends longer on book-keeping than a small model does on the step, and imports the compiler,
which costs each worker seconds.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.linalg import vector_norm

_SETTINGS: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.95,
    "weight_decay": 0.01,
    "eps": 1e-8,
    "amsgrad": False,
    "maximize": False,
}
_LONGEST_GRADIENT = 1.0


class ClippedAdamW:
    def __init__(self, parameters: Iterable[Tensor]) -> None:
        # The mean gradient, its mean square, and the count of steps.
        self._states = [
            (p, torch.zeros_like(p), torch.zeros_like(p), p.new_zeros((), dtype=torch.float32))
            for p in parameters
            if p.requires_grad
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Moves the parameters that have gradients, and clears those."""
        moving = [(state[0].grad, *state) for state in self._states if state[0].grad is not None]
        if not moving:
            return
        length = vector_norm(torch.stack(torch._foreach_norm([state[0] for state in moving])))
        shrink = (_LONGEST_GRADIENT / (length + 1e-6)).clamp(max=1)
        for dtype in {state[0].dtype for state in moving}:
            alike = (state for state in moving if state[0].dtype == dtype)
            gradients, weights, means, squares, steps = map(list, zip(*alike, strict=True))
            torch._foreach_mul_(gradients, shrink)
            torch._foreach_add_(steps, steps[0].new_ones((), device="cpu"), alpha=1)
            torch._fused_adamw_(weights, gradients, means, squares, [], steps, lr=rate, **_SETTINGS)
            for weight in weights:
                weight.grad = None
