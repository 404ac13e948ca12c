"""A picture of what any encoding does, drawn from its own outputs."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import BoundaryNorm, ListedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from posenc.auditing.vectors import Codes
from posenc.core.errors import InputError
from posenc.encodings.base import Encoding
from posenc.pages.figures.style import Picture, drawing

_HOUR = 3600
_MOST_NAMED = 6  # heads in a legend; more get a scale of colours


@drawing
@torch.no_grad()
def portrait(encoding: Encoding, *, dim: int | None, heads: int | None, length: int) -> Figure:
    """One panel for each method that the encoding uses. A width not given is found by trial."""
    sized = Codes(encoding, dim, heads)
    if not sized.reaches(torch.arange(length)):
        raise InputError(
            f"Cannot draw {length} positions, since the encoding has codes only for the first "
            f"{sized.reach(length)}; try a smaller length=."
        )
    panels = {"embed": _added, "rotate": _rotated, "attention_bias": _biased}
    figure = Picture(figsize=(6, 1.9 * len(sized.methods)))
    column = figure.subplots(len(sized.methods), squeeze=False)[:, 0]
    for axes, method in zip(column, sized.methods, strict=True):
        try:
            panels[method](axes, sized, torch.arange(length))
        except ValueError as error:  # a user's own may refuse without having said so
            raise InputError(
                f"Cannot draw {length} positions; try a smaller length=. {error}"
            ) from error
        if sized.axes > 1:
            axes.set_xlabel(f"{axes.get_xlabel()}, on every axis")
    return figure


def code_table(axes: Axes, codes: NDArray[np.floating], limit: float) -> None:
    """Codes `(T, D)` with a column for each position, in colours that end at `limit`."""
    image = axes.imshow(
        codes.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    axes.figure.colorbar(image, ax=axes, pad=0.02)
    axes.set(xlabel="position", ylabel="channel")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5], integer=True, min_n_ticks=1))


def head_lines(axes: Axes, distances: ArrayLike, biases: NDArray[np.floating]) -> None:
    """Biases `(T, H)` with a line for each head."""
    lines = axes.plot(distances, biases, linewidth=1)
    heads = len(lines)
    axes.set(xlabel="key's position minus query's", ylabel="bias")
    if heads <= _MOST_NAMED:
        names = [f"head {head}" for head in range(heads)]
        axes.legend(lines, names, loc="center left", bbox_to_anchor=(1, 0.5))
        return
    colours = colormaps["plasma"](np.linspace(0.15, 0.85, heads))  # its ends vanish on some paper
    for line, colour in zip(lines, colours, strict=True):
        line.set_color(colour)
    scale = ScalarMappable(BoundaryNorm(np.arange(heads + 1) - 0.5, heads), ListedColormap(colours))
    bar = axes.figure.colorbar(scale, ax=axes, pad=0.02, label="head", ticks=[0, heads - 1])
    bar.minorticks_off()


def _added(axes: Axes, sized: Codes, positions: Tensor) -> None:
    """What is added to a token of zeros."""
    zeros = torch.zeros(1, len(positions), sized.dim, dtype=torch.float32)
    clock = {"times": _HOUR * positions} if sized.encoding.reads_times else {}
    codes = sized.encoding.embed(zeros, sized.on_every_axis(positions), **clock)[0]
    code_table(axes, codes.numpy(), float(codes.abs().max()) or 1)
    if clock:
        axes.set_xlabel("hour")


def _rotated(axes: Axes, sized: Codes, positions: Tensor) -> None:
    """The score of a query with a key that equals it, as the key moves back."""
    ones = torch.ones(1, sized.heads, len(positions), sized.head_dim, dtype=torch.float32)
    q, k = sized.encoding.rotate(ones, ones, sized.on_every_axis(positions))
    scores = q[0, 0] @ k[0, 0, 0]
    axes.plot(positions, scores / scores[0], linewidth=1)
    axes.set(xlabel="query's position minus key's", ylabel="relative score")


def _biased(axes: Axes, sized: Codes, positions: Tensor) -> None:
    """Each head's bias, from a query in the middle of the row."""
    middle = len(positions) // 2
    query, keys = (sized.on_every_axis(p) for p in (positions[middle, None], positions))
    bias = sized.encoding.attention_bias(query, keys, dtype=torch.float32)
    if bias is not None:
        head_lines(axes, positions - middle, bias[0, :, 0].T.numpy())
