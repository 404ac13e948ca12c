"""Does it matter where the positions start?"""

from posenc.auditing.batches import Batch, usual_gap
from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent
from posenc.auditing.outputs import change
from posenc.auditing.profile import PositionArgument


def check_offset(ctx: Context) -> Finding:
    if not ctx.sees_order:
        return Finding("skip", "The model was not found to see order at all.")
    base, noise, arguments = ctx.profile.base, ctx.profile.noise, ctx.profile.shiftable_positions
    for length in (base.length, base.length // 2):  # a table may end at the first
        if arguments and (moved := _shifted(ctx, arguments, base.span(0, length))) is not None:
            # Angles round differently at another offset, which is slight beside a real effect.
            slight = max(noise.floor, 0.01 * min(arg.effect or 0 for arg in arguments))
            shifted = " and ".join(arg.name for arg in arguments)
            return _kind(f"adding a constant to {shifted}", moved, moved > slight)
    moved = ctx.finding("padding").measures.get("shift")
    if moved is not None:
        cause = "moving the tokens along behind padding"
        return _kind(cause, moved, moved > noise.tolerance)
    return Finding("skip", "The model uses no positions or mask with which to shift its tokens.")


def _shifted(ctx: Context, arguments: list[PositionArgument], batch: Batch) -> float | None:
    before = after = batch
    for arg in arguments:
        values = arg.values(batch)
        before = before.with_positions(arg.name, values)
        after = after.with_positions(arg.name, values + min(5, batch.length) * usual_gap(values))
    reference, out = ctx.runner.attempt(before), ctx.runner.attempt(after)
    return None if reference is None or out is None else change(reference, out)


def _kind(cause: str, moved: float, matters: bool) -> Finding:
    kind = "absolute" if matters else "relative"
    evidence = f"Position is {kind}: {cause} changes the output by {percent(moved)}."
    return Finding("pass", evidence, measures={"kind": kind, "change": moved})
