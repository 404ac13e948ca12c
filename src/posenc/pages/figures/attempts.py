"""The guide's figures on the way to the sinusoid: what attention lacks, and three failed mends."""

from collections.abc import Sequence
from itertools import combinations, pairwise

import numpy as np
import torch
from matplotlib.figure import Figure

from posenc.encodings.counters import Binary, Fraction, Integer
from posenc.encodings.sinusoidal import Sinusoidal
from posenc.lessons.examples import WEEK
from posenc.lessons.head import largest_weights
from posenc.lessons.training import Contest
from posenc.pages.figures.canvas import (
    WIDTH,
    Picture,
    codes,
    drawing,
    floats,
    legend_above,
    numbered,
    panel,
    shades,
)
from posenc.pages.figures.labels import label
from posenc.pages.html import GREY, INK, PAPER
from posenc.pages.palette import COLOURS


@drawing
def scaling() -> Figure:
    """Why scores are divided by the root of the width: without it, one key takes all."""
    widths, keys = [2, 8, 32, 128, 512], 5
    figure, axes = panel(2.2)
    for scaled, name, colour in ((False, "unscaled", GREY), (True, "divided by √d", INK)):
        shares = largest_weights(widths, keys, scaled=scaled)
        axes.plot(np.log2(widths), shares, "o-", color=colour, ms=4, label=name)
    axes.axhline(1 / keys, color=GREY, ls=":", lw=1, label="even split")
    axes.set_xticks(np.log2(widths), map(str, widths))
    axes.set(xlabel="head width d", ylabel="largest weight", ylim=(0, 1), yticks=[0, 0.5, 1])
    axes.yaxis.set_major_formatter("{x:.0%}")
    axes.grid(axis="y")
    legend_above(axes)
    return figure


@drawing
def recurrence(names: Sequence[str] = WEEK.labels) -> Figure:
    """A recurrent network's chain of tokens, above attention's links between every pair."""
    figure, axes = panel(2.3)
    places, arc = range(len(names)), np.linspace(0, np.pi, 40)
    for first, second in pairwise(places):
        arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 6, "shrinkB": 6}
        axes.annotate("", (second, 2.3), (first, 2.3), arrowprops=arrow)
    for first, second in combinations(places, 2):
        half = (second - first) / 2
        height = 1.8 * half / (len(names) - 1)
        axes.plot(first + half + half * np.cos(arc), height * np.sin(arc), color=GREY, lw=1)
    for y, above, title in (
        (2.3, 2.65, "recurrent: one after another"),
        (0, 1.1, "attention: all at once"),
    ):
        axes.plot(places, [y] * len(names), "o", ms=9, color=INK, mfc=PAPER)
        axes.text(-0.45, above, title, weight="bold")
        for place, name in enumerate(names):
            axes.text(place, y - 0.5, label(name, 12), ha="center", size=9)
    axes.set(xlim=(-0.5, len(names) - 0.5), ylim=(-0.6, 2.9))
    axes.set_axis_off()
    return figure


@drawing
def integer() -> Figure:
    """The integer code's fault: it soon dwarfs a token whose entries are near 1."""
    positions = torch.arange(41)
    figure, axes = panel(2.1)
    size = codes(Integer(), positions, 1)[:, 0]
    axes.fill_between(positions, 0, size, color=COLOURS["integer"], alpha=0.25, lw=0)
    axes.plot(positions, size, color=COLOURS["integer"], label="the code")
    axes.axhline(1, color=INK, lw=1.2, label="the token")
    axes.set(xlabel="position", ylabel="size of an entry", xlim=(0, 40), ylim=(0, 42))
    numbered(axes.xaxis)
    numbered(axes.yaxis)
    legend_above(axes)
    return figure


@drawing
def fraction() -> Figure:
    """The fraction code's fault: one position has another code at each length."""
    figure, axes = panel(2.1)
    chosen = 4
    for length in (5, 10, 20):
        code = codes(Fraction(), torch.arange(length), 1)[:, 0]
        axes.plot(code, "o-", color=COLOURS["fraction"], ms=3)
        axes.text(length - 1, code[-1] + 0.06, f"{length} tokens", ha="center")
        axes.plot(chosen, code[chosen], "o", color=INK, ms=5)
        axes.text(chosen + 0.4, code[chosen] - 0.1, f"{code[chosen]:g}", weight="bold")
    axes.axvline(chosen, ymax=0.7, color=GREY, ls=":", lw=1, zorder=0)
    axes.set(xlabel="position", ylabel="code", xlim=(-0.5, 21.5), ylim=(0, 1.15))
    axes.set(xticks=range(0, 21, chosen), yticks=[0, 0.5, 1])
    return figure


@drawing
def binary() -> Figure:
    """The binary code's fault: a carry makes some steps larger than others."""
    positions, bits = torch.arange(32), 5
    figure = Picture(figsize=(WIDTH, 2.9))
    above, below = figure.subplots(2, sharex=True)
    counter = codes(Binary(bits), positions, bits)
    above.imshow(counter.T, cmap=shades(COLOURS["binary"]), aspect="auto", interpolation="none")
    above.set(ylabel="bit", yticks=[0, 2, 4])
    waves = codes(Sinusoidal(8), positions, 8)
    between = positions[1:] - 0.5
    steps, even = (np.linalg.norm(np.diff(code, axis=0), axis=1) for code in (counter, waves))
    below.bar(between, steps, width=0.6, color=COLOURS["binary"], label="binary")
    below.plot(between, even, color=COLOURS["sinusoidal"], label="the sinusoid, to come")
    below.set(xlabel="position", ylabel="step size", xticks=range(0, 32, 4), yticks=[0, 1, 2])
    legend_above(below)
    return figure


@drawing
def contest(found: Contest) -> Figure:
    """The learning curves of the guide's tiny models."""
    figure, axes = panel(2.3)
    for name, learner in found.learners.items():
        curve = learner.curve
        axes.plot(curve.x, floats(curve.y), "o-", ms=3, color=COLOURS[name], label=name)
    axes.set(xlabel="training step", ylabel="Brier score")
    axes.set_ylim(bottom=0)
    numbered(axes.xaxis, whole=True)
    numbered(axes.yaxis)
    axes.grid(axis="y")
    legend_above(axes)
    return figure
