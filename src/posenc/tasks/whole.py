"""Examples as a plain model takes them: whole, `(N, lookback, channels)`, with no gaps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from posenc.core.notes import Note

if TYPE_CHECKING:
    from torch import Tensor

FILLED = (
    "Your model cannot mask, so the {count:#missing reading} that it would see are interpolated "
    "within each {example}"
)


@dataclass(frozen=True)
class Dimensions:
    """What a plain model is built for. It has either a `horizon` or `classes`."""

    lookback: int
    channels: int
    patch: int  # which only posenc's own PatchTST takes
    horizon: int | None = None
    classes: int | None = None

    @property
    def offered(self) -> dict[str, int]:
        sizes = {name: getattr(self, name) for name in NAMES}
        return {name: size for name, size in sizes.items() if size is not None}

    def output(self, rows: int) -> tuple[int, ...]:
        return (rows, self.horizon, self.channels) if self.horizon else (rows, self.classes or 1)


NAMES = ("lookback", "horizon", "channels", "classes")


class Whole(NamedTuple):
    values: NDArray[np.float32]  # (N, steps, channels)
    elapsed: NDArray[Any] | None  # (N, steps), in usual steps, where those are uneven
    times: NDArray[Any] | None  # (N, steps), Unix seconds
    # From the model's outputs to the `(B, 1, outputs)` that the batch takes.
    as_outputs: Callable[["Tensor"], "Tensor"]


def filled(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """In place: a line across each gap, the nearest reading at an end, and 0 if there is none."""
    missing, steps = np.isnan(values), np.arange(values.shape[1])
    for row, channel in np.argwhere(missing.any(axis=1)):
        series, seen = values[row, :, channel], ~missing[row, :, channel]
        series[:] = np.interp(steps, steps[seen], series[seen]) if seen.any() else 0
    return values


def on_gaps(values: NDArray[np.float32], example: str) -> list[Note]:
    count = int(np.isnan(values).sum())
    return [Note(FILLED, count=count, example=example)] if count else []
