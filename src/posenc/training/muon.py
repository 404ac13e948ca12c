"""Muon: momentum, made orthogonal, for the matrices of a network's blocks.

`torch.optim.Muon` takes one matrix at a time in bfloat16, which for matrices this small costs more
than the rest of a step. Here all those of one shape go together.
"""

from collections import defaultdict
from collections.abc import Iterable

import torch
from torch import Tensor

_MOMENTUM = 0.95
_QUINTIC = (3.4445, -4.775, 2.0315)  # Jordan et al. 2024: it takes every singular value near 1
_ITERATIONS = 5


class Muon:
    def __init__(self, matrices: Iterable[Tensor]) -> None:
        by_shape = defaultdict(list)
        for matrix in matrices:
            by_shape[matrix.shape].append(matrix)
        self.groups = [(alike, torch.zeros_like(torch.stack(alike))) for alike in by_shape.values()]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        for matrices, momentum in self.groups:
            known = [torch.zeros_like(m) if m.grad is None else m.grad for m in matrices]
            gradients = torch.stack(known)
            momentum.lerp_(gradients, 1 - _MOMENTUM)
            updates = _orthogonal(gradients.lerp_(momentum, _MOMENTUM))  # Nesterov's look ahead
            rows, columns = updates.shape[1:]
            size = rate * max(1, rows / columns) ** 0.5
            for matrix, update in zip(matrices, updates, strict=True):
                matrix.sub_(update, alpha=size)


def _orthogonal(x: Tensor) -> Tensor:
    """By Newton-Schulz iteration, for each of `(N, rows, columns)`."""
    if x.shape[1] > x.shape[2]:
        return _orthogonal(x.mT).mT
    a, b, c = _QUINTIC
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
