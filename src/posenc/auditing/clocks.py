"""The arguments that tell a model when each token is, and whether it heeds them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.arguments import Axes
from posenc.auditing.batches import Batch, along, generator, is_ramp, usual_gap
from posenc.auditing.outputs import change
from posenc.auditing.subject import Subject


@dataclass(frozen=True)
class Clock:
    """An argument that tells the model when each token is."""

    name: str
    given: bool  # by the example; if not, the audit counts from `start`
    start: int = 0
    dtype: torch.dtype = torch.long
    effect: float | None = None  # of other spacings; None if the model refused them all
    used: bool = False

    def values(self, batch: Batch) -> Tensor:
        if self.name in batch.clocks:
            return batch.clocks[self.name]
        return (self.start + torch.arange(batch.length)).to(self.dtype).expand(batch.rows, -1)

    def explicit(self, batch: Batch) -> Batch:
        """`batch` with this clock passed, rather than left to the model's default."""
        return batch.with_clock(self.name, self.values(batch))


def find_clocks(subject: Subject) -> list[Clock]:
    """The example's clocks, and those that it omits in a form that the model accepts."""
    given = [Clock(name, given=True) for name in subject.base.clocks]
    opened = [_accepted_form(subject, name) for name in subject.convention.open_clocks()]
    return [_measured(subject, clock) for clock in (*given, *opened) if clock]


def used_ramps(subject: Subject, clocks: list[Clock]) -> list[Clock]:
    """The clocks that the model heeds and that count upwards, so that they can be shifted."""
    return [clock for clock in clocks if clock.used and is_ramp(clock.values(subject.base))]


def _accepted_form(subject: Subject, name: str) -> Clock | None:
    """Best is the form that repeats the output without it: RoBERTa, for one, counts from 2."""
    convention = subject.convention
    layouts = [Axes(0, 1), Axes(None, 0, is_shared=True)]
    layouts += [Axes(1, 0)] if convention.time_dim == 0 else []
    dtypes = (torch.float32, torch.long) if name in names.TIMES else (torch.long, torch.float32)
    accepted = []
    for dtype in dtypes:
        for axes in layouts:
            convention.axes[name] = axes
            for start in dict.fromkeys((0, (subject.pad_id or 0) + 1)):
                clock = Clock(name, False, start, dtype)
                out = subject.attempt(clock.explicit(subject.base))
                if out is None or out.shape != subject.reference.shape:
                    break
                if change(subject.reference, out) <= subject.noise.tolerance:
                    return clock
                accepted.append((clock, axes))
    if not accepted:
        return None
    clock, convention.axes[name] = accepted[0]
    return clock


def uneven(clock: Tensor, scale: int = 1) -> Tensor:
    """A rising clock with the same start, and gaps of one to three times the usual one."""
    gaps = torch.randint(1, 4, (1, clock.shape[1]), generator=generator(0))
    gaps[0, :3] = torch.tensor([0, 3, 1])[: clock.shape[1]]
    return clock[:, :1] + (along(gaps.cumsum(1), clock) * scale * usual_gap(clock)).to(clock.dtype)


def _other_spacings(clock: Tensor) -> Iterator[Tensor]:
    steps = torch.arange(clock.shape[1])
    if is_ramp(clock):
        yield uneven(clock)
        yield clock[:, steps // 2]  # stays inside a table
        yield uneven(clock, 100_003)  # moves a calendar whose unit is coarser than the gaps
    else:
        yield clock[:, torch.randperm(len(steps), generator=generator(0))]
        yield clock + 1
        yield torch.zeros_like(clock)


def _measured(subject: Subject, clock: Clock) -> Clock:
    base = clock.explicit(subject.base)
    reference, effect = subject.run(base), None
    # Calls of one shape round alike, so in half precision any change at all shows a use.
    least = 0 if subject.noise.is_coarse else subject.noise.floor
    for values in _other_spacings(clock.values(base)):
        if (out := subject.attempt(base.with_clock(clock.name, values))) is not None:
            effect = max(effect or 0, change(reference, out))
            if effect > least:
                return replace(clock, effect=effect, used=True)
    return replace(clock, effect=effect)
