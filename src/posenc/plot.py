"""The figures of the report and of the guide, each as a Matplotlib `Figure`.

Those of a comparison take a `Run`, or the path of its folder.
"""

from os import PathLike

from matplotlib.figure import Figure

from posenc.encodings.base import Encoding
from posenc.encodings.registry import create
from posenc.guards import positive
from posenc.pages.figures import curves, portraits, predictions
from posenc.pages.figures import scores as rows
from posenc.pages.figures.attempts import binary, fraction, integer, recurrence, scaling
from posenc.pages.figures.shifts import alibi, rotation, shift, two_axes, uneven_times
from posenc.pages.figures.sinusoid import (
    clocks,
    heat_map,
    similarity,
    sine_and_cosine,
    wavelengths,
    waves,
)
from posenc.study.results import Results
from posenc.verbs.run import Run, load

__all__ = [
    "alibi",
    "attention",
    "binary",
    "clocks",
    "confusion",
    "context",
    "differences",
    "encoding",
    "forecast",
    "fraction",
    "heat_map",
    "integer",
    "learning",
    "recurrence",
    "rotation",
    "scaling",
    "scores",
    "shift",
    "shuffle",
    "similarity",
    "sine_and_cosine",
    "two_axes",
    "uneven_times",
    "wavelengths",
    "waves",
]

_Run = Run | str | PathLike[str]


def scores(run: _Run) -> Figure:
    """Test scores with their 95% intervals and seeds, above those of the simple baselines."""
    return rows.scores(_results(run))


def differences(run: _Run) -> Figure:
    """How far each encoding lay behind the best on validation, paired by seed and by block."""
    return rows.differences(_results(run))


def forecast(run: _Run, example: int = 0) -> Figure:
    """One of up to three test windows: its history, the truth and the recommended forecast."""
    return predictions.forecast(_results(run), example)


def confusion(run: _Run) -> Figure:
    """The test cases by their true class and the recommended model's."""
    return predictions.confusion(_results(run))


def shuffle(run: _Run) -> Figure:
    """Each encoding's test score with the inputs in order, and with them shuffled."""
    return rows.shuffle(_results(run))


def context(run: _Run) -> Figure:
    """The test error when a trained model is given a longer context than it trained on."""
    return curves.context(_results(run))


def attention(run: _Run) -> Figure:
    """Where the trained models attend, by lag, below the data's autocorrelation."""
    return curves.attention(_results(run))


def learning(run: _Run) -> Figure:
    """Validation loss during training, as the mean over the seeds."""
    return curves.learning(_results(run))


def encoding(source: Encoding | str, *, dim: int = 32, heads: int = 4, length: int = 128) -> Figure:
    """What any encoding adds to tokens, does to a score, and adds to scores.

    `source` is a name, as for `posenc.create`, or an `Encoding` built for `dim` and `heads`.
    """
    sizes = {"dim": dim, "heads": heads, "length": length}
    sizes = {name: positive(name, size) for name, size in sizes.items()}
    built = source if isinstance(source, Encoding) else create(source, **sizes)
    return portraits.portrait(built, **sizes)


def _results(run: _Run) -> Results:
    return (run if isinstance(run, Run) else load(run)).results
