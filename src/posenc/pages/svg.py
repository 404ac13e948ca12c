"""A Matplotlib figure becomes an element of a page."""

import io
import json
import re

import matplotlib
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from posenc.pages.figures.style import FONT_SIZE, house_style
from posenc.pages.palette import INK, PAPER

_POINTS_AN_INCH = 72


def inline_svg(figure: Figure, description: str) -> Markup:
    """The figure as an element that scales with the page, in the page's font and colours.

    An artist with the gid `kind:name` gets the attribute `data-kind="name"`. Those of the kind
    `live` also get the frame of their axes, so that a script can draw them again.
    """
    buffer = io.StringIO()
    with house_style(), matplotlib.rc_context({"svg.hashsalt": description}):
        empty = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", transparent=True, metadata=empty)
    svg = buffer.getvalue()
    opening = re.search(r'<svg[^>]*(viewBox="[^"]*")[^>]*>', svg)
    assert opening is not None
    frames = {
        gid: _frame(axes)
        for axes in figure.axes
        for artist in axes.get_children()
        if (gid := artist.get_gid() or "").startswith("live:")
    }
    # Matplotlib's style sheet would reach the whole page.
    body = re.sub(r"<style.*?</style>", "", svg[opening.end() :], count=1)
    body = re.sub(r"<[^>]+>", lambda tag: _adapted(tag[0], frames), body)
    return Markup(
        f'<svg {opening[1]} font-size="{FONT_SIZE}" stroke-linejoin="round" role="img" '
        f'aria-label="{escape(description)}">{body}'
    )


def _adapted(tag: str, frames: dict[str, str]) -> str:
    """One tag with the page's colours and font, and no id that another figure could share."""

    def marked(gid: re.Match[str]) -> str:
        frame = frames.get(f"{gid[1]}:{gid[2]}")
        return f' data-{gid[1]}="{gid[2]}"' + (f' data-frame="{frame}"' if frame else "")

    tag = re.sub(r' id="(\w+):([\w-]+)"', marked, tag)
    tag = re.sub(r'<g id="[^"]*"', "<g", tag)
    tag = tag.replace(INK, "currentColor").replace(PAPER, "var(--paper, #fff)")
    tag = re.sub(r'font-family: [^;"]*;? ?', "", tag)
    tag = re.sub(
        r"font-size: ([\d.]+)px", lambda m: f"font-size: {float(m[1]) / FONT_SIZE:g}em", tag
    )
    if tag.startswith(("<path", "<use")) and "transform" not in tag:  # two decimals draw as well
        tag = re.sub(r"(\.\d\d)\d+", r"\1", tag)
    return re.sub(r"\s+", " ", tag)


def _frame(axes: Axes) -> str:
    """Where the axes lie in the SVG, and the data's limits at those edges."""
    left, bottom, right, top = axes.get_position().extents
    width, height = (_POINTS_AN_INCH * dots / axes.figure.dpi for dots in axes.figure.bbox.size)
    frame = {
        "x": [left * width, right * width, *axes.get_xlim()],
        "y": [(1 - bottom) * height, (1 - top) * height, *axes.get_ylim()],
        "log": axes.get_xscale() == "log",
    }
    return escape(json.dumps(frame))
