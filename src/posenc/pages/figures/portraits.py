"""A picture of what any encoding does, drawn from its own outputs."""

import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posenc.encodings.base import Encoding, uses
from posenc.pages.figures.canvas import Picture, drawing

_HOUR = 3600


@drawing
@torch.no_grad()
def portrait(encoding: Encoding, *, dim: int, heads: int, length: int) -> Figure:
    """One panel for each way in which the encoding acts."""
    panels = [
        draw
        for method, draw in (("embed", _codes), ("rotate", _scores), ("attention_bias", _biases))
        if uses(encoding, method)
    ] or [_codes]
    figure = Picture(figsize=(6, 1.9 * len(panels)))
    for (axes,), draw in zip(figure.subplots(len(panels), squeeze=False), panels, strict=True):
        draw(axes, encoding, dim, heads, length)
    return figure


def _codes(axes: Axes, encoding: Encoding, dim: int, heads: int, length: int) -> None:
    """What is added to a token of zeros: a column for each position."""
    positions = torch.arange(length)
    codes = encoding.embed(torch.zeros(1, length, dim), positions, times=_HOUR * positions)[0]
    largest = float(codes.abs().max()) or 1
    image = axes.imshow(
        codes.T.numpy(),
        cmap="RdBu_r",
        vmin=-largest,
        vmax=largest,
        aspect="auto",
        interpolation="nearest",
    )
    axes.figure.colorbar(image, ax=axes, pad=0.02)
    axes.set(xlabel="hour" if encoding.reads_times else "position", ylabel="channel")
    axes.grid(False)


def _scores(axes: Axes, encoding: Encoding, dim: int, heads: int, length: int) -> None:
    """The score of a query with its own twin, as the twin moves back."""
    positions = torch.arange(length)
    ones = torch.ones(1, 1, length, dim // heads)
    q, k = encoding.rotate(ones, ones, positions)
    scores = q[0, 0] @ k[0, 0, 0]
    axes.plot(positions, scores / scores[0], linewidth=1)
    axes.set(xlabel="query's position minus key's", ylabel="relative score")


def _biases(axes: Axes, encoding: Encoding, dim: int, heads: int, length: int) -> None:
    """Each head's bias, from a query in the middle of the row."""
    positions, middle = torch.arange(length), length // 2
    bias = encoding.attention_bias(positions[middle : middle + 1], positions)
    if bias is not None:
        for head, curve in enumerate(bias[0, :, 0]):
            axes.plot(positions - middle, curve, linewidth=1, label=f"head {head}")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    axes.set(xlabel="key's position minus query's", ylabel="bias")
