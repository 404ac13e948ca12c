"""The layers of a model in a few words."""

from collections.abc import Iterable, Sequence
from itertools import groupby

from posenc.auditing.attention.biases import Bias, Mask
from posenc.auditing.attention.layers import Layer
from posenc.auditing.attention.rotation import Rotation
from posenc.core.notes import joined


def describe_layers(layers: Sequence[Layer]) -> str:
    """`Layers 1 to 3: rotary, halves, base 10,000, causal. Layer 4: no position, causal.`"""
    groups = grouped(layers).items()
    return " ".join(f"{name_layers(numbers).capitalize()}: {words}." for words, numbers in groups)


def grouped(layers: Sequence[Layer]) -> dict[str, list[int]]:
    """The numbers, from 1, of the layers that each description fits."""
    groups: dict[str, list[int]] = {}
    for number, layer in enumerate(layers, 1):
        groups.setdefault(f"{describe_position(layer)}, {describe_mask(layer.mask)}", []).append(
            number
        )
    return groups


def name_layers(numbers: Iterable[int]) -> str:
    """`layers 1 to 3 and 5`."""
    every, spans = list(numbers), []
    for _, pairs in groupby(enumerate(every), lambda pair: pair[1] - pair[0]):
        run = [str(number) for _, number in pairs]
        spans += [f"{run[0]} to {run[-1]}"] if len(run) > 2 else run
    return f"layer{'s' * (len(every) > 1)} {joined(spans)}"


def describe_position(layer: Layer) -> str:
    parts = ["position in the tokens"] if layer.in_tokens else []
    if layer.follows_mixing and not parts:
        parts.append("position from a convolution or a recurrent layer")
    if layer.rotation:
        parts.append(describe_rotation(layer.rotation))
    elif layer.rotates:
        parts.append("a broken rotation" if layer.broken else "position in the queries or keys")
    if layer.bias:
        parts.append(describe_bias(layer.bias))
    return " and ".join(parts) or "no position"


def describe_rotation(rotation: Rotation) -> str:
    parts = ["rotary", rotation.layout] if rotation.channels > 2 else ["rotary"]
    if rotation.channels < rotation.width:
        parts.append(f"on {rotation.channels} of {rotation.width} channels")
    if base := rotation.base:
        parts.append(f"base {base:,.10g}")
        if abs((fastest := abs(rotation.frequencies[0])) - 1) > 0.01:
            parts.append(f"positions scaled by {fastest:.3g}")
    if rotation.is_rescaled:
        parts.append("slow pairs rescaled")
    return ", ".join(parts)


def describe_bias(bias: Bias) -> str:
    return f"a {'linear ' * bool(bias.slopes)}bias that {bias.slope} with distance"


def describe_mask(mask: Mask) -> str:
    words = "causal" if mask.causal else "both ways"
    if mask.window is None:
        return words
    if mask.in_blocks:
        return f"{words}, blocks of {mask.window:,}"
    return (
        f"{words}, window {mask.window:,}" if mask.causal else f"{mask.window - 1:,} keys each way"
    )
