"""The figures of a comparison that have a line for each encoding."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression

from posenc.core.errors import InputError
from posenc.pages.figures.canvas import (
    WIDTH,
    beside,
    floats,
    name_rows,
    numbered,
    outline,
    panel,
)
from posenc.pages.figures.labels import labels
from posenc.pages.figures.style import Picture, drawing
from posenc.pages.palette import GREY, INK, looks
from posenc.pages.score_table import ranked
from posenc.study.results import Results
from posenc.tasks.exhibits import Curve

_LABEL_HEIGHT = 0.16  # inches
_RIDGE_HEIGHT = 0.3
_LOG_ABOVE = 6  # the largest value over the smallest

_Line = tuple[NDArray[np.float64], NDArray[np.float64]]


def contexts(results: Results) -> dict[str, dict[int, float | None]]:
    """Each encoding's test score by multiple of the training context, if any went further."""
    found = {
        name: {1: score.test} | {int(times): x for times, x in score.longer.items()}
        for name, score in ranked(results).items()
    }
    reached = {times for row in found.values() for times, x in row.items() if x is not None}
    if reached == {1}:
        return {}
    return {name: {times: row[times] for times in sorted(reached)} for name, row in found.items()}


def lags(results: Results) -> dict[str, _Line]:
    """Mean attention by lag in steps. After a forecast's query come only other queries."""
    found = {}
    for name, score in ranked(results).items():
        if score.attention and score.attention.x:
            x, y = floats(score.attention.x), floats(score.attention.y)
            kept = (x >= 0) | results.kind.looks_ahead
            found[name] = x[kept] * results.settings.get("patch", 1), y[kept]
    return found


def mean_curve(curves: Sequence[Curve]) -> _Line:
    return floats(curves[0].x), np.mean([floats(curve.y) for curve in curves], axis=0)


@drawing
def context(results: Results) -> Figure:
    """The test error when a trained model is given a longer context than it trained on."""
    if not (rows := contexts(results)):
        raise InputError(
            "This run has no scores at a longer context. They take a forecast or a text that is "
            "long enough for twice the --lookback."
        )
    lines = {name: (np.log2(list(row)), floats(row.values())) for name, row in rows.items()}
    figure, axes = _named_lines(lines, results, dots=True)
    stretches = list(next(iter(rows.values())))
    lookback = results.settings["lookback"]
    axes.set_xticks(np.log2(stretches), [f"{lookback * times:,}" for times in stretches])
    unit = results.settings.get("window_unit", results.kind.words.steps)
    axes.set_xlabel(f"context in {unit} (trained on {lookback:,})")
    _name_scale(axes, f"test {results.kind.metric.name}")
    return figure


@drawing
def learning(results: Results) -> Figure:
    """Validation loss during training, as the mean over the seeds."""
    lines = {name: mean_curve(score.curves) for name, score in ranked(results).items()}
    single = all(len(x) == 1 for x, _ in lines.values())
    figure, axes = _named_lines(lines, results, dots=single)
    numbered(axes.xaxis, whole=True)
    axes.set_xlabel("training step")
    _name_scale(axes, f"validation {results.kind.metric.in_curves}")
    return figure


@drawing
def gaps(results: Results) -> Figure:
    """How far each encoding lay behind the best of each round."""
    if not results.rounds:
        raise InputError("This run had one budget. Leave out --steps, --dim and --layers.")
    points = {
        name: [(r.steps, 1 + r.behind[name]) for r in results.rounds if name in r.behind]
        for name in ranked(results)
    }
    lines = {
        name: (np.log2([steps for steps, _ in found]), floats(ratio for _, ratio in found))
        for name, found in points.items()
        if found
    }
    figure, axes = _named_lines(lines, results, dots=True)
    budgets = [one.steps for one in results.rounds]
    axes.set_xticks(np.log2(budgets), [f"{steps:,}" for steps in budgets])
    axes.set_xlabel("training steps")
    _name_scale(axes, f"{results.kind.metric.in_curves} over the best's")
    return figure


@drawing
def attention(results: Results) -> Figure:
    """Mean attention by lag, each row on its own scale, below the data's autocorrelation."""
    if not (rows := lags(results)):
        raise InputError("Attention is recorded for the reference model only, not with model=.")
    look, correlation = looks(results.encodings), results.exhibits.autocorrelation
    heights = [0.8] * bool(correlation) + [_RIDGE_HEIGHT * max(len(rows), 2)]
    figure = Picture(figsize=(WIDTH, sum(heights) + 0.45 + 0.3 * len(heights)))
    column = figure.subplots(len(heights), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    axes = column[-1]
    if correlation:
        column[0].axhline(0, color=GREY, lw=0.6)
        seen = outline(y := floats(correlation.y))
        column[0].plot(floats(correlation.x)[seen], y[seen], color=INK, lw=1.1)
        column[0].set(title="autocorrelation of the data", yticks=[0, 1])
        column[0].grid(axis="x")
    name_rows(axes, list(rows), results.verdict.recommended)
    for row, (name, (x, y)) in enumerate(rows.items()):
        peak, floor = float(np.nanmax(y, initial=0)), row + 0.4
        seen = outline(y)
        x, top = x[seen], floor - 0.85 * y[seen] / (peak or 1)
        colour, gid = look[name].colour, look[name].gid
        alpha = 0.15 if look[name].twin else 0.4
        axes.fill_between(x, floor, top, color=colour, alpha=alpha, lw=0, gid=gid)
        axes.plot(x, top, color=colour, lw=1, marker="o" if len(x) == 1 else "", gid=gid)
        beside(axes, row, f"{peak:.1%}", fontsize=9)
    every = np.concatenate([x for x, _ in rows.values()])
    axes.set_xlim(every.min(), max(every.max(), every.min() + 1))
    numbered(axes.xaxis, whole=True)
    axes.grid(axis="x")
    unit = results.kind.words.steps
    axes.set(title="attention, and its peak", xlabel=f"{unit} by which the key is earlier")
    return figure


def _named_lines(
    lines: Mapping[str, _Line], results: Results, *, dots: bool
) -> tuple[Figure, Axes]:
    """Each line is named at its right end, so that colour is never the only clue."""
    look, bold = looks(results.encodings), results.verdict.recommended
    height = max(2.1, _LABEL_HEIGHT * len(lines))
    figure, axes = panel(height + 0.6)
    for name, (x, y) in reversed(list(lines.items())):
        mine = look[name]
        axes.plot(
            x,
            y,
            color=mine.colour,
            lw=2.2 if name == bold else 1.2,
            ls="--" if mine.twin else "-",
            marker="o" if dots else "",
            ms=4,
            mfc=mine.face,
            gid=mine.gid,
        )
    every = np.concatenate([y for _, y in lines.values()])
    if log := bool(0 < _LOG_ABOVE * np.nanmin(every) < np.nanmax(every)):
        axes.set_yscale("log")
    numbered(axes.yaxis, log=log)
    axes.grid(axis="y")
    axes.margins(x=0.03)
    _name_ends(axes, lines, results, gap=_LABEL_HEIGHT / height)
    return figure, axes


def _name_ends(axes: Axes, lines: Mapping[str, _Line], results: Results, gap: float) -> None:
    """Names to the right of the axes, `gap` apart or more, each with a leader from its line.

    A line that ends early gets a cross, and its name goes to the top: lower down it would pass
    for a good score at the far end.
    """
    axes.autoscale_view()
    axes.set_autoscale_on(False)  # the leaders must not move the limits
    to_shares = axes.transData + axes.transAxes.inverted()
    ends = {
        name: to_shares.transform(np.column_stack((x, y))[~np.isnan(y)][-1])
        for name, (x, y) in lines.items()
    }
    last = max(x[-1] for x, _ in lines.values())
    early = {name for name, (x, y) in lines.items() if x[~np.isnan(y)][-1] < last}
    rising = sorted(lines, key=lambda name: (name in early, ends[name][1]))
    places = _spread([1 if name in early else ends[name][1] for name in rising], gap)
    look, short = looks(results.encodings), dict(zip(lines, labels(list(lines), 17), strict=True))
    for name, place in zip(rising, places, strict=True):
        (across, up), mine = ends[name], look[name]
        outside: dict[str, Any] = {"transform": axes.transAxes, "clip_on": False, "gid": mine.gid}
        if name in early:
            axes.plot([across, 1.06], [up, place], "x", ms=7, mew=1.5, c=mine.colour, **outside)
        else:
            axes.plot([across, 1.06, 1.08], [up, place, place], lw=0.7, c=mine.colour, **outside)
        weight = "bold" if name == results.verdict.recommended else "normal"
        axes.text(1.1, place, short[name], va="center", size=9, weight=weight, **outside)


def _name_scale(axes: Axes, name: str) -> None:
    axes.set_ylabel(name + " (log)" * (axes.get_yscale() == "log"))


def _spread(wanted: Sequence[float], gap: float) -> NDArray[np.float64]:
    """The places in 0..1 nearest to the ascending `wanted` that lie at least `gap` apart."""
    steps = gap * np.arange(len(wanted))
    packed = isotonic_regression(np.array(wanted) - steps).x
    return np.asarray(packed.clip(gap / 2, 1 - gap / 2 - steps[-1]) + steps)
