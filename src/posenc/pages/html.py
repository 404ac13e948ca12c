"""Templates and figures become one HTML file that needs nothing else."""

import io
import json
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure

INK = "#1f2328"  # in a page it becomes the text colour, and so follows dark mode
GREY = "#8c959f"
PAPER = "#fffffe"  # likewise the page's background

_FONT_SIZE = 10

_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": _FONT_SIZE,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, which the browser can set in any script
    "text.parse_math": False,  # and a column called $x$ is not typeset
    "text.usetex": False,
}


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made, and saved, inside this. It also serves as a decorator."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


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
        f'<svg {opening[1]} font-size="{_FONT_SIZE}" stroke-linejoin="round" role="img" '
        f'aria-label="{escape(description)}">{body}'
    )


def _adapted(tag: str, frames: dict[str, str]) -> str:
    def marked(gid: re.Match[str]) -> str:
        frame = frames.get(f"{gid[1]}:{gid[2]}")
        return f' data-{gid[1]}="{gid[2]}"' + (f' data-frame="{frame}"' if frame else "")

    tag = re.sub(r' id="(\w+):([\w-]+)"', marked, tag)
    tag = re.sub(r'<g id="[^"]*"', "<g", tag)
    tag = tag.replace(INK, "currentColor").replace(PAPER, "var(--paper, #fff)")
    tag = re.sub(r'font-family: [^;"]*;? ?', "", tag)
    tag = re.sub(
        r"font-size: ([\d.]+)px", lambda m: f"font-size: {float(m[1]) / _FONT_SIZE:g}em", tag
    )
    if tag.startswith(("<path", "<use")) and "transform" not in tag:
        tag = re.sub(r"(\.\d\d)\d+", r"\1", tag)
    return re.sub(r"\s+", " ", tag)


def _frame(axes: Axes) -> str:
    """Where the axes lie in the SVG, and the data's limits at those edges."""
    left, bottom, right, top = axes.get_position().extents
    width, height = (72 * pixels / axes.figure.dpi for pixels in axes.figure.bbox.size)
    frame = {
        "x": [left * width, right * width, *axes.get_xlim()],
        "y": [(1 - bottom) * height, (1 - top) * height, *axes.get_ylim()],
        "log": axes.get_xscale() == "log",
    }
    return escape(json.dumps(frame))


def render(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("posenc.pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
