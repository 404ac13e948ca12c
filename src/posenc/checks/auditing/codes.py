"""The position codes that a model applies, read off its operations.

A code is a tensor that runs along time, is the same whatever the tokens are, and is combined with
one that is not. That finds added tables, rotary cosines and attention biases alike, however they
are named or built, and without the noise of the layers that follow.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from posenc.checks.auditing.batches import Batch, generator
from posenc.checks.auditing.modes import ATTENTION, DENSE, Mode, tensors_in
from posenc.checks.auditing.subject import Subject

_MEETINGS = ATTENTION | {"add", "sub", "mul", "addcmul", "cat", "concat", "baddbmm", "einsum"}
_MOST_MEETINGS = 100  # a few layers; the later ones repeat them
_AROUND = 128
_ADDED_TOKENS = 4  # a class token or registers, ahead of the input's own


@dataclass(frozen=True)
class Code:
    steps: Tensor  # (T - 1, F): what changes from each position to the next
    table: Tensor | None  # (T, F); None for a bias, which belongs to a pair of positions
    around: Tensor | None = None  # (2n + 1, F): a bias on the keys around the middle query
    depth: int = 0  # how many dense layers ran before its first use


def trace_codes(subject: Subject, batch: Batch) -> list[Code]:
    """The codes that vary along `batch`, in order of use. Raises `Refused`."""
    first = _Tracer(batch.length, None)
    second = _Tracer(batch.length, first.seen)
    for tracer, tokens in ((first, batch), (second, subject.other(batch))):
        with suppress(_Enough):
            subject.run(tokens, tracer)
    return list(second.codes.values())


class _Enough(BaseException):
    """Ends a pass early. It is no `Exception`, so that the model cannot catch it."""


class _Tracer(Mode):
    def __init__(self, length: int, earlier: set[object] | None) -> None:
        self.length, self.earlier = length, earlier
        self.seen: set[object] = set()
        self.codes: dict[object, Code] = {}
        self.meetings = self.depth = 0

    def handle(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if name in _MEETINGS:
            operands = [
                x
                for x in tensors_in((args, kwargs))
                if (x.is_floating_point() or x.is_complex()) and x.numel() and self._time_axes(x)
            ]
            if len(operands) > 1:
                self._meet([torch.view_as_real(x) if x.is_complex() else x for x in operands])
        self.depth += name in DENSE
        return func(*args, **kwargs)

    def _meet(self, operands: list[Tensor]) -> None:
        marks = [_fingerprint(x) for x in operands]
        self.seen.update(marks)
        if self.earlier is not None and not self.earlier.issuperset(marks):
            for mark, x in zip(marks, operands, strict=True):
                if mark in self.earlier and mark not in self.codes:
                    code = self._read(x)
                    if code.steps.any():
                        self.codes[mark] = replace(code, depth=self.depth)
        self.meetings += 1
        if self.meetings >= _MOST_MEETINGS:
            raise _Enough

    def _time_axes(self, x: Tensor) -> list[int]:
        exact = [axis for axis, size in enumerate(x.shape) if size == self.length]
        return exact or [
            axis for axis, size in enumerate(x.shape) if 0 < size - self.length <= _ADDED_TOKENS
        ]

    def _read(self, x: Tensor) -> Code:
        axes = self._time_axes(x)
        if len(axes) > 1 and x.shape[axes[0]] == x.shape[axes[1]]:
            own, behind = (x.diagonal(k, axes[0], axes[1]).cpu().double() for k in (0, -1))
            steps = (own[..., 1:] - behind).movedim(-1, 0).reshape(behind.shape[-1], -1)
            middle, size = x.shape[axes[0]] // 2, x.shape[axes[0]]
            reach = min(_AROUND, (size - 1) // 2)
            row = x.movedim((axes[0], axes[1]), (0, 1))[middle, middle - reach : middle + reach + 1]
            row = row.reshape(len(row), -1).cpu().float()
            # A mask's large values say nothing of position.
            steps, row = steps.where(steps.abs() < 1e4, 0), row.where(row.abs() < 1e4, torch.nan)
            return Code(steps[1 - self.length :], None, row)
        table = x.movedim(axes[0], 0).reshape(x.shape[axes[0]], -1)[-self.length :].cpu().double()
        return Code(table.diff(dim=0).nan_to_num(0, 0, 0), table)


def _fingerprint(x: Tensor) -> object:
    picks = torch.randint(x.numel(), (64,), generator=generator(0)).to(x.device)
    sample = torch.cat((x.take(picks).float(), x.sum().float()[None]))
    return x.shape, tuple(sample.nan_to_num().tolist())
