"""The functions of `posenc.plot` that take a run or an encoding."""

from os import PathLike

from matplotlib.figure import Figure

from posenc.api.run import Run, load
from posenc.core.errors import InputError
from posenc.core.guards import positive
from posenc.encodings.base import Encoding
from posenc.encodings.registry import create
from posenc.pages.figures import curves, portraits, predictions
from posenc.pages.figures import scores as rows
from posenc.study.results import Results

_Run = Run | str | PathLike[str]


def scores(run: _Run) -> Figure:
    """Test scores with their 95% intervals and seeds, above those of the simple baselines."""
    return rows.scores(_results(run))


def differences(run: _Run) -> Figure:
    """How far each encoding lay behind the best on validation, paired by seed and by block."""
    return rows.differences(_results(run))


def forecast(run: _Run, *, example: int = 0) -> Figure:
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


def gaps(run: _Run) -> Figure:
    """How far each encoding lay behind the best of each round."""
    return curves.gaps(_results(run))


def encoding(
    source: Encoding | str, *, dim: int | None = None, heads: int | None = None, length: int = 128
) -> Figure:
    """What an encoding adds to tokens, does to a score and adds to scores, over `length` positions.

    `source` is an `Encoding`, trained or not, or a name as for `posenc.create`. A name is built
    with `dim=32` and `heads=4` unless they are given; an object needs them only if its width
    cannot be found by trial.
    """
    for name, size in (("dim", dim), ("heads", heads)):
        if size is not None:
            positive(name, size)
    length = positive("length", length)
    if not isinstance(source, Encoding):
        dim, heads = dim or 32, heads or 4
        source = create(source, dim=dim, heads=heads, length=length)
    return portraits.portrait(source, dim=dim, heads=heads, length=length)


def _results(run: _Run) -> Results:
    if not isinstance(run, Run | str | PathLike):
        raise InputError(
            f"run must be what posenc.compare gives, or its folder, got {type(run).__name__}."
        )
    return (run if isinstance(run, Run) else load(run)).results
