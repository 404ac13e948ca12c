"""Are the positions that the model accepts used?"""

from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent
from posenc.auditing.probing import confused_axes, ignored_axes
from posenc.auditing.profile import PositionArgument
from posenc.core.notes import joined
from posenc.encodings.base import Encoding


def check_positions(ctx: Context) -> Finding:
    arguments, order = ctx.profile.positions, ctx.finding("order")
    tried = [arg for arg in arguments if arg.effect is not None]
    if not tried:
        if names := [arg.name for arg in arguments] or ctx.runner.inputs.omitted_positions:
            return Finding(
                "skip",
                f"The model raised on the {names[0]} that the audit made up.",
                f"Put {names[0]} in the example, with room for other values.",
            )
        return Finding(
            "skip",
            "The model takes no positions or timestamps.",
            "If it takes them under an unusual name, pass positions='name'.",
        )
    measures = {arg.name: arg.effect for arg in tried}
    used = [arg for arg in tried if arg.used]
    # An optional argument that nobody passes, beside one that works, serves another encoding.
    ignored = [arg for arg in tried if not arg.used and (arg.given or not used)]
    if not ignored:
        if finding := _axis_lost(ctx, used):
            return finding
        evidence = " ".join(
            f"Respacing {arg.name} changes the output by {percent(arg.effect or 0)}."
            if arg.used
            else f"The optional {arg.name} argument has no effect."
            for arg in tried
        )
        return Finding("pass", evidence, measures=measures)
    if order.status == "skip" and not used:
        return Finding("skip", order.evidence, order.advice)
    name = ignored[0].name
    evidence = f"The model accepts {name}, but other spacings leave its output as it was."
    encodings = [m for m in ctx.runner.modules.values() if isinstance(m, Encoding)]
    reading = {type(m) is not Encoding and m.reads_positions for m in encodings}
    by_design = ctx.profile.from_library or reading == {False}
    if by_design and not any(arg.given for arg in ignored):
        advice = f"This configuration has no use for {name}. Do not rely on passing it."
        return Finding("warn", evidence, advice, measures)
    return Finding(
        "fail",
        evidence,
        f"{name} never reaches the encoding, so gaps and irregular times are lost. Look for an "
        "arange(length) in its place, or a layer that is called without it.",
        measures,
    )


def _axis_lost(ctx: Context, used: list[PositionArgument]) -> Finding | None:
    for name in (arg.name for arg in used if arg.name in ctx.runner.inputs.indices):
        if ignored := ignored_axes(ctx.runner, ctx.profile, name):
            count = ctx.profile.base.positions[name].shape[2]
            return Finding(
                "fail",
                f"{name} has {count} axes, but other values on axis "
                f"{joined(map(str, ignored))} leave the output as it was.",
                "Tokens that differ only there cannot be told apart. Check that each axis gets "
                "its own share of the channels, and that one axis is not read for all.",
                {"ignored_axes": ignored},
            )
        # A bias on the distance between two places treats the axes alike, by design.
        is_distance = any(layer.bias for layer in ctx.layers)
        if not is_distance and (pair := confused_axes(ctx.runner, ctx.profile, name)):
            return Finding(
                "fail",
                f"Swapping axes {pair[0]} and {pair[1]} of {name} leaves the output as it was, so "
                "a step along one cannot be told from a step along the other.",
                "The axes are summed, or share their channels or their table. Give each its own.",
                {"confused_axes": list(pair)},
            )
    return None
