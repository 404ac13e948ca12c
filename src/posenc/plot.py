"""Pictures of a comparison, of any encoding and of the sinusoid, each as a Matplotlib `Figure`.

Those of a comparison take a `Run`, or the path of its folder.
"""

from posenc.api.plotting import (
    attention,
    confusion,
    context,
    differences,
    encoding,
    forecast,
    gaps,
    learning,
    scores,
    shuffle,
)
from posenc.pages.figures.sinusoid import clocks, heat_map, similarity, wavelengths, waves

__all__ = [
    "attention",
    "clocks",
    "confusion",
    "context",
    "differences",
    "encoding",
    "forecast",
    "gaps",
    "heat_map",
    "learning",
    "scores",
    "shuffle",
    "similarity",
    "wavelengths",
    "waves",
]
