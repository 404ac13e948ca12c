"""Are the positions that the model accepts used?"""

from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent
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
