"""The look of every figure, whatever the caller's Matplotlib settings are."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, ParamSpec

from matplotlib import style
from matplotlib.figure import Figure

from posenc.pages.palette import GREY, INK

FONT_SIZE = 10

_STYLE: dict[str, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    # Each letter takes the first that has it: two that Matplotlib ships, then the user's own.
    "font.family": ["DejaVu Sans", "STIXGeneral", "sans-serif"],
    "font.size": FONT_SIZE,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "svg.fonttype": "none",  # text stays text, which the browser can set in any script
    "text.parse_math": False,  # and a column called $x$ is not typeset
}

_P = ParamSpec("_P")


@contextmanager
def house_style() -> Iterator[None]:
    """Figures are made, and saved for a page, inside this."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


class Picture(Figure):
    """A figure that a notebook shows even when pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=130)
        return buffer.getvalue()


def drawing(draw: Callable[_P, Figure]) -> Callable[_P, Figure]:
    """Draw in the house style."""

    @wraps(draw)
    def styled(*arguments: _P.args, **keywords: _P.kwargs) -> Figure:
        with house_style():
            figure = draw(*arguments, **keywords)
            figure.findobj()  # ticks are made on first use, in the style that is then in force
        return figure

    return styled
