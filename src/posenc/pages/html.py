"""Templates and figures become one HTML file that needs nothing else."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import jinja2
import matplotlib
from markupsafe import Markup, escape
from matplotlib.figure import Figure

INK = "#1f2328"  # in a page it becomes the text colour, and so follows dark mode
GREY = "#8c959f"

_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 10,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, which the browser can set in any script
    "text.parse_math": False,  # and a column called $x$ is not typeset
}


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made, and saved, inside this. It also serves as a decorator."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def inline_svg(figure: Figure, description: str) -> Markup:
    """The figure as an element that scales with the page."""
    buffer = io.StringIO()
    with house_style(), matplotlib.rc_context({"svg.hashsalt": description}):
        empty = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(buffer, format="svg", transparent=True, metadata=empty)
    svg = buffer.getvalue()
    opening = re.search(r'<svg[^>]*(viewBox="[^"]*")[^>]*>', svg)
    assert opening is not None
    body = re.sub(r'<g id="[^"]*"', "<g", svg[opening.end() :])
    body = re.sub(rf"(fill|stroke): {INK}", r"\1: currentColor", body)
    return Markup(f'<svg {opening[1]} role="img" aria-label="{escape(description)}">{body}')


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
