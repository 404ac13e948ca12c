"""How does position enter each attention layer, and is that a true rotation or a falling bias?"""

from typing import Any

from posenc.auditing import names
from posenc.auditing.attention.biases import Rise
from posenc.auditing.attention.layers import Layer
from posenc.auditing.attention.rotation import Fault
from posenc.auditing.attention.wording import describe_layers, describe_position, name_layers
from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent

_ROTATE_BOTH = "Rotate the queries and the keys, with the same positions."
_BROKEN: dict[Fault, tuple[str, str]] = {
    "queries only": ("only the queries are rotated", _ROTATE_BOTH),
    "keys only": ("only the keys are rotated", _ROTATE_BOTH),
    "unlike": (
        "the queries and the keys are rotated in different ways",
        "Give both the same layout, frequencies, direction and positions.",
    ),
    "no rotation": (
        "sines and cosines are applied, but they are not a rotation",
        "The pairs and the angles are in different layouts, or a sign is lost. rotate_half goes "
        "with cat([angles, angles]), and neighbouring pairs with repeat_interleave(2).",
    ),
}


def check_attention(ctx: Context) -> Finding:
    if not (layers := ctx.layers_with_windows):
        return Finding("skip", "No softmax over the tokens, or fused attention call, was seen.")
    described, measures = describe_layers(layers), {"layers": list(map(_figures, layers))}
    # With a second sequence of the same length, the keys may be that one's.
    is_pair = any(map(names.is_of_other_sequence, ctx.runner.inputs.given))
    broken = {
        number: layer.broken
        for number, layer in enumerate(layers, 1)
        if layer.broken and not (is_pair and layer.broken[0] != "no rotation")
    }
    rises = {number: layer.rise for number, layer in enumerate(layers, 1) if layer.rise}
    if broken:
        evidence, advice = _broken(name_layers(broken), *next(iter(broken.values())))
    elif rises:
        evidence, advice = _rising(name_layers(rises), next(iter(rises.values())))
    else:
        return Finding("pass", described, measures=measures)
    return Finding("fail", f"{evidence} {described}", advice, measures)


def _broken(where: str, fault: Fault, drift: float) -> tuple[str, str]:
    what, advice = _BROKEN[fault]
    return (
        f"In {where}, {what}: a token's score with itself varies by {percent(drift)} with its "
        "position, so scores do not depend on distance alone.",
        advice,
    )


def _rising(where: str, rise: Rise) -> tuple[str, str]:
    heads = "every head" if rise.heads == rise.of else f"{rise.heads} of {rise.of} heads"
    keys = "" if rise.side == "other" else f" to {rise.side} keys"
    return (
        f"In {where}, the bias rises with the distance{keys} in {heads}, so the farthest key "
        "gains the most.",
        "The bias has the wrong sign. ALiBi adds -slope * abs(query - key); look for key and "
        "query swapped, a minus sign applied twice, or a missing abs without a causal mask.",
    )


def _figures(layer: Layer) -> dict[str, Any]:
    return {
        "module": layer.module,
        "position": describe_position(layer),
        "relative": layer.is_relative,
        "layout": layer.rotation.layout if layer.rotation else None,
        "base": layer.rotation.base if layer.rotation else None,
        "bias": layer.bias.slope if layer.bias else None,
        "causal": layer.mask.causal,
        "window": layer.mask.window,
    }
