"""Are the positions that the model accepts used, and does it matter where they start?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from posenc.checks.auditing import names
from posenc.checks.auditing.arguments import Axes
from posenc.checks.auditing.batches import Batch, along, generator, is_ramp, usual_gap
from posenc.checks.auditing.findings import Finding, percent
from posenc.checks.auditing.outputs import change
from posenc.checks.auditing.subject import Subject
from posenc.encodings.base import Encoding

_NO_CLOCK = "If it has one under another name, pass positions='name'."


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
        return batch.with_clock(self.name, self.values(batch))


def find_clocks(subject: Subject) -> list[Clock]:
    """The example's clocks, and those that it omits in a form that the model accepts."""
    given = [Clock(name, given=True) for name in subject.base.clocks]
    opened = [_accepted_form(subject, name) for name in subject.convention.open_clocks()]
    return [_measured(subject, clock) for clock in (*given, *opened) if clock]


def _accepted_form(subject: Subject, name: str) -> Clock | None:
    """Best is the form that repeats the output without it: RoBERTa, for one, counts from 2."""
    convention = subject.convention
    layouts = [Axes(0, 1), Axes(None, 0, is_shared=True)]
    layouts += [Axes(1, 0)] if convention.time_dim == 0 else []
    dtypes = (torch.float32, torch.long) if name in names.TIMES else (torch.long, torch.float32)
    running = []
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
                running.append((clock, axes))
    if not running:
        return None
    clock, convention.axes[name] = running[0]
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


def check_positions(subject: Subject, clocks: list[Clock], order: Finding) -> Finding:
    tried = [clock for clock in clocks if clock.effect is not None]
    if not tried:
        if refused := [clock.name for clock in clocks] or subject.convention.open_clocks():
            return Finding(
                "skip",
                f"The model raised on the {refused[0]} that the audit made up.",
                f"Put {refused[0]} in the example, with room for other values.",
            )
        return Finding("skip", "The model takes no positions or timestamps.", _NO_CLOCK)
    measures = {clock.name: clock.effect for clock in tried}
    used = [clock for clock in tried if clock.used]
    # An optional argument that nobody passes, beside one that works, serves another encoding.
    ignored = [clock for clock in tried if not clock.used and (clock.given or not used)]
    if not ignored:
        evidence = " ".join(
            f"Respacing {clock.name} changes the output by {percent(clock.effect or 0)}."
            if clock.used
            else f"{clock.name}, which the example does not pass, has no effect."
            for clock in tried
        )
        return Finding("pass", evidence, measures=measures)
    if order.status == "skip" and not used:
        return Finding("skip", order.evidence, order.advice)
    name = ignored[0].name
    evidence = f"The model accepts {name}, but other spacings leave its output as it was."
    encodings = [type(m) for m in subject.modules.values() if isinstance(m, Encoding)]
    by_design = subject.has_shared_signature or set(encodings) == {Encoding}
    if by_design and not any(clock.given for clock in ignored):
        advice = f"This configuration has no use for {name}. Do not rely on passing it."
        return Finding("warn", evidence, advice, measures)
    return Finding(
        "fail",
        evidence,
        f"{name} never reaches the encoding, so gaps and irregular times are lost. Look for an "
        "arange(length) in its place, or a layer that is called without it.",
        measures,
    )


def check_offset(
    subject: Subject, clocks: list[Clock], order: Finding, padding: Finding
) -> Finding:
    if order.status in ("fail", "skip"):
        return Finding("skip", "The model was not found to see order at all.")
    ramps = [clock for clock in clocks if clock.used and is_ramp(clock.values(subject.base))]
    for length in (subject.base.length, subject.base.length // 2):  # a table may end at the first
        if ramps and (moved := _shifted(subject, ramps, subject.base.span(0, length))) is not None:
            # Angles round differently at another offset, which is slight beside a real effect.
            slight = max(subject.noise.floor, 0.01 * min(clock.effect or 0 for clock in ramps))
            shifted = " and ".join(clock.name for clock in ramps)
            return _kind(f"shifting all {shifted}", moved, moved > slight)
    moved = padding.measures.get("shift")
    if moved is not None:
        cause = "moving the tokens along behind masked padding"
        return _kind(cause, moved, moved > subject.noise.tolerance)
    return Finding("skip", "The model uses no positions or mask with which to shift its tokens.")


def _shifted(subject: Subject, clocks: list[Clock], batch: Batch) -> float | None:
    before = after = batch
    for clock in clocks:
        values = clock.values(batch)
        before = before.with_clock(clock.name, values)
        after = after.with_clock(clock.name, values + min(5, batch.length) * usual_gap(values))
    reference, out = subject.attempt(before), subject.attempt(after)
    return None if reference is None or out is None else change(reference, out)


def _kind(cause: str, moved: float, matters: bool) -> Finding:
    kind = "absolute" if matters else "relative"
    evidence = f"Position is {kind}: {cause} changes the output by {percent(moved)}."
    return Finding("pass", evidence, measures={"kind": kind, "change": moved})
