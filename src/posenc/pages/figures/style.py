"""The look of every figure, whatever the caller's Matplotlib settings are."""

import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from typing import Any, ParamSpec

from matplotlib import font_manager, style
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from posenc.pages.palette import GREY, INK

FONT_SIZE = 10

_USUAL_FONT = "DejaVu Sans"
_STYLE: dict[str, Any] = {
    **dict.fromkeys(("text.color", "axes.labelcolor", "xtick.labelcolor", "ytick.labelcolor"), INK),
    **dict.fromkeys(("axes.edgecolor", "xtick.color", "ytick.color", "grid.color"), GREY),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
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
    """Draw in the house style, and find fonts for any script that the usual one lacks."""

    @wraps(draw)
    def styled(*arguments: _P.args, **keywords: _P.kwargs) -> Figure:
        with house_style():
            figure = draw(*arguments, **keywords)
            for text in figure.findobj(Text):
                if not text.get_text().isascii():
                    fonts = dict.fromkeys([_USUAL_FONT, *map(_font_with, text.get_text())])
                    text.set_fontfamily(list(fonts))
        return figure

    return styled


@cache
def _font_with(character: str) -> str:
    installed = sorted(font_manager.fontManager.ttflist, key=lambda f: f.name != _USUAL_FONT)
    for font in installed:
        # Last Resort has a placeholder for every character.
        plain = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        with suppress(OSError, RuntimeError):
            if plain and FT2Font(font.fname).get_char_index(ord(character)):
                return font.name
    return _USUAL_FONT
