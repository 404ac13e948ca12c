"""The page of an audit."""

import math

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from posenc.checks.auditing.findings import AuditReport, Finding
from posenc.pages.figures.canvas import panel
from posenc.pages.html import GREY, house_style, inline_svg, render

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7")
_MOST_HEADS = 16


def audit_page(report: AuditReport) -> str:
    exhibits, length = report.exhibits, report.findings["length"]
    table = bias = frequencies = loss = None
    if exhibits.table is not None:
        figure = _table(exhibits.table.numpy())
        table = inline_svg(figure, "The model's position code, by position and channel")
    if exhibits.bias is not None:
        bias = inline_svg(_bias(exhibits.bias.numpy()), "Each head's bias, by distance")
    if exhibits.frequencies:
        figure = _wavelengths(exhibits.frequencies, length.measures.get("longest"))
        frequencies = inline_svg(figure, "The wavelength of each pair of channels")
    if length.measures.get("loss"):
        loss = inline_svg(_loss(length), "The loss on the next token, by position")
    return render(
        "audit.html", report=report, table=table, bias=bias, frequencies=frequencies, loss=loss
    )


@house_style()
def _table(codes: np.ndarray) -> Figure:
    figure, axes = panel()
    # A few huge channels, as in GPT-2's table, would bleach the rest.
    limit = float(np.quantile(np.abs(np.nan_to_num(codes)), 0.98)) or 1.0
    image = axes.imshow(
        codes.T, cmap="RdBu_r", vmin=-limit, vmax=limit, aspect="auto", interpolation="nearest"
    )
    axes.set(xlabel="position", ylabel="channel")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.colorbar(image, label="value")
    return figure


@house_style()
def _bias(around: np.ndarray) -> Figure:
    figure, axes = panel()
    axes.plot(np.arange(len(around)) - len(around) // 2, around[:, :_MOST_HEADS], linewidth=1.2)
    axes.set(xlabel="key's position minus query's", ylabel="added to the score")
    axes.grid(axis="y")
    return figure


@house_style()
def _wavelengths(ladders: dict[str, tuple[float, ...]], longest: int | None) -> Figure:
    figure, axes = panel()
    for (name, ladder), colour in zip(ladders.items(), _COLOURS, strict=False):
        lengths = [math.log10(math.tau / abs(w)) if w else math.nan for w in ladder]
        axes.plot(lengths, "o-", color=colour, markersize=3, label=name.lstrip("_"))
    if longest:
        label = f"longest input tried, {longest:,}"
        axes.axhline(math.log10(longest), color=GREY, linestyle="--", label=label)
    axes.set(xlabel="pair of channels", ylabel="positions in one turn")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))
    axes.yaxis.set_major_formatter(lambda power, _: f"{10**power:,.0f}")
    axes.grid(axis="y")
    axes.legend()
    return figure


@house_style()
def _loss(length: Finding) -> Figure:
    figure, axes = panel()
    ends, losses = zip(*length.measures["loss"], strict=True)
    axes.stairs(losses, (0, *ends), baseline=None, color=_COLOURS[0], linewidth=2)
    axes.set(xlabel="position", ylabel="loss, nats a token", xlim=(0, ends[-1]))
    axes.set_ylim(0, 1.1 * max(losses) or 1)
    axes.grid(axis="y")
    return figure
