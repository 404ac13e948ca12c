"""Are the positions that the model accepts used, and does it matter where they start?"""

from posenc.auditing.batches import Batch, usual_gap
from posenc.auditing.clocks import Clock, used_ramps
from posenc.auditing.findings import Finding, percent
from posenc.auditing.inquiry import Inquiry
from posenc.auditing.outputs import change
from posenc.auditing.subject import Subject
from posenc.encodings.base import Encoding


def check_positions(inquiry: Inquiry) -> Finding:
    subject, clocks, order = inquiry.subject, inquiry.clocks, inquiry.finding("order")
    tried = [clock for clock in clocks if clock.effect is not None]
    if not tried:
        if refused := [clock.name for clock in clocks] or subject.convention.open_clocks():
            return Finding(
                "skip",
                f"The model raised on the {refused[0]} that the audit made up.",
                f"Put {refused[0]} in the example, with room for other values.",
            )
        return Finding(
            "skip",
            "The model takes no positions or timestamps.",
            "If it takes them under an unusual name, pass positions='name'.",
        )
    measures = {clock.name: clock.effect for clock in tried}
    used = [clock for clock in tried if clock.used]
    # An optional argument that nobody passes, beside one that works, serves another encoding.
    ignored = [clock for clock in tried if not clock.used and (clock.given or not used)]
    if not ignored:
        evidence = " ".join(
            f"Respacing {clock.name} changes the output by {percent(clock.effect or 0)}."
            if clock.used
            else f"The optional {clock.name} argument has no effect."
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


def check_offset(inquiry: Inquiry) -> Finding:
    if not inquiry.sees_order:
        return Finding("skip", "The model was not found to see order at all.")
    subject = inquiry.subject
    ramps = used_ramps(subject, inquiry.clocks)
    for length in (subject.base.length, subject.base.length // 2):  # a table may end at the first
        if ramps and (moved := _shifted(subject, ramps, subject.base.span(0, length))) is not None:
            # Angles round differently at another offset, which is slight beside a real effect.
            slight = max(subject.noise.floor, 0.01 * min(clock.effect or 0 for clock in ramps))
            shifted = " and ".join(clock.name for clock in ramps)
            return _kind(f"adding a constant to {shifted}", moved, moved > slight)
    moved = inquiry.finding("padding").measures.get("shift")
    if moved is not None:
        cause = "moving the tokens along behind padding"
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
