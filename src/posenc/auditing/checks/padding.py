"""Does padding, on either side, change the real tokens?"""

import math

from posenc.auditing import names
from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, Status, percent
from posenc.auditing.masks import MaskSpec
from posenc.auditing.padded import PaddingEffect, Side, padding_effect, padding_sides
from posenc.auditing.profile import PositionArgument
from posenc.encodings.base import Encoding

_BEST_FIRST = ("pass", "warn", "fail")
# The reverse of what transformers and torch.nn mean by these names.
_INVERTED = {
    ("attention_mask", "padding"),
    ("key_padding_mask", "real"),
    ("src_key_padding_mask", "real"),
}


def check_padding(ctx: Context) -> Finding:
    if ctx.profile.cross_axes and not ctx.runner.inputs.mask:
        return Finding("skip", "The input is an image, with no mask for padding.")
    positions = [arg for arg in ctx.profile.positions if arg.used]
    length = ctx.profile.base.length
    findings = []
    # The second amount, a power of two, keeps patches aligned where the first does not.
    for amount in dict.fromkeys((length // 2, 1 << max(0, length.bit_length() - 2))):
        if finding := _with_padding(ctx, positions, amount):
            findings.append(finding)
            if finding.status == "pass":
                break
    if not findings:
        return Finding("skip", "The model raised when its input was padded or shortened.")
    return min(findings, key=lambda found: _BEST_FIRST.index(found.status))


def _with_padding(ctx: Context, positions: list[PositionArgument], amount: int) -> Finding | None:
    """The finding for `amount` tokens of padding; None if the model does not run so."""
    mask, batch = ctx.runner.inputs.mask, ctx.profile.base
    for arg in positions:
        batch = arg.explicit(batch)
    effects = {
        side: effect
        for side in padding_sides(mask)
        if (effect := padding_effect(ctx.runner, ctx.profile, batch, side, amount, fillers=True))
    }
    if not effects or not (mask or ctx.profile.length_step):
        return None
    status, advice = _verdict(ctx, effects, has_positions=bool(positions))
    if status != "fail" and mask and (mask.name, mask.meaning) in _INVERTED:
        status = "warn"
        advice = (
            f"{mask.name} is true for {mask.meaning} tokens here, the reverse of the usual. "
            f"Check what its callers pass. {advice}"
        ).rstrip()
    measures: dict[str, float] = {side: effect.change for side, effect in effects.items()}
    if not batch.positions and _left_padding_only_shifts(ctx, effects):
        measures["shift"] = effects["left"].change  # for the offset check
    advice = advice or _reminder(ctx, positions, amount)
    return Finding(status, _evidence(ctx, effects), advice, measures)


def _evidence(ctx: Context, effects: dict[Side, PaddingEffect]) -> str:
    if all(effect.change <= ctx.profile.noise.tolerance for effect in effects.values()):
        return (
            f"Padding on the {' or the '.join(effects)} leaves the real tokens' output as it was."
        )
    if ctx.profile.length_step:
        changes = [f"{percent(effect.change)} on the {side}" for side, effect in effects.items()]
        return f"Padding changes the real tokens' output by {' and '.join(changes)}."
    changes = [f"{percent(effect.leak)} on the {side}" for side, effect in effects.items()]
    return f"What the padding holds changes the output by {' and '.join(changes)}."


def _left_padding_only_shifts(ctx: Context, effects: dict[Side, PaddingEffect]) -> bool:
    """Whether it is hidden and the padded length is harmless, so that only a shift is left."""
    tolerance = ctx.profile.noise.tolerance
    if not ctx.profile.length_step or "left" not in effects or effects["left"].leak > tolerance:
        return False
    return any(effect.change <= tolerance for effect in effects.values())


def _verdict(
    ctx: Context, effects: dict[Side, PaddingEffect], *, has_positions: bool
) -> tuple[Status, str]:
    """The status and the advice."""
    mask, tolerance = ctx.runner.inputs.mask, ctx.profile.noise.tolerance
    harmed = [side for side, effect in effects.items() if effect.change > tolerance]
    safe = [side for side in effects if side not in harmed]
    filler = next((effects[side].filler for side in safe if effects[side].filler), None)
    if not harmed and not (mask and filler):
        return "pass", f"Pad with {filler}." if filler else ""
    remedy = f"Pad on the {safe[0]}" if safe else "Put only rows of one length in a batch"
    remedy += f", with {filler}." if filler else "."
    if mask is None:
        if tried := ctx.runner.inputs.possible_masks:
            return "warn", (
                f"{tried[0].name} did not work as a padding mask; if the model has one, put it "
                f"in the example. {remedy}"
            )
        return "warn", f"No mask was found; if the model has one, pass mask='name'. {remedy}"
    if filler:
        return "warn", f"{mask.name} alone does not hide the padding. {remedy}"
    is_bug, cause = _diagnose(ctx, mask, effects, harmed, has_positions=has_positions)
    return ("fail", cause) if is_bug else ("warn", f"{cause} {remedy}")


def _diagnose(
    ctx: Context,
    mask: MaskSpec,
    effects: dict[Side, PaddingEffect],
    harmed: list[Side],
    *,
    has_positions: bool,
) -> tuple[bool, str]:
    """Whether the harm is a bug or a limit of the design, and its likely cause."""
    leaks = [side for side in harmed if effects[side].leak > ctx.profile.noise.tolerance]
    pooled = ctx.runner.outputs.kind == "pooled"
    if harmed == ["left"] and math.isinf(effects["left"].change):
        return False, "A padded query that can see no key gives NaN, and later layers spread it."
    if pooled and len(leaks) == 1 and len(effects) == 2:
        return False, f"With padding on the {leaks[0]}, the output is read from a padded token."
    if mask.name in names.OBSERVED:
        return False, f"{mask.name} marks missing values, but attention still sees their places."
    if leaks:
        return not ctx.profile.from_library, (
            f"Real tokens see what the padding holds, despite {mask.name}. Check that the mask "
            "reaches every attention layer the right way round, and any pooling, convolution or "
            "normalisation over time."
        )
    if "right" not in harmed:
        if has_positions and not pooled:
            return not ctx.profile.from_library, (
                "The real tokens kept their positions, so part of the model counts from the start "
                "of the row instead. Give every encoding the same positions."
            )
        return False, "Positions count from the start of the row, so left padding shifts them."
    if "left" in effects and "left" not in harmed:
        return False, "Positions count from the end of the row, so right padding shifts them."
    for encoding in ctx.runner.modules.values():
        if isinstance(encoding, Encoding) and not encoding.abilities.length_independent:
            return False, f"{type(encoding).__name__} depends on the padded length, by design."
    return not ctx.profile.from_library, (
        "The output depends on the padded length. Look for positions divided by the length or "
        "counted from the end, and for a mean that counts the padding."
    )


def _reminder(ctx: Context, positions: list[PositionArgument], amount: int) -> str:
    """A model may be right when it is given positions, and wrong when left to count by itself."""
    omitted = [arg.name for arg in positions if not arg.given]
    if not omitted or "left" not in padding_sides(ctx.runner.inputs.mask):
        return ""
    effect = padding_effect(ctx.runner, ctx.profile, ctx.profile.base, "left", amount)
    if effect is None or effect.change <= ctx.profile.noise.tolerance:
        return ""
    return (
        f"With left padding, pass {omitted[0]} and count the real tokens only; otherwise "
        f"the output changes by {percent(effect.change)}."
    )
