"""Series laid out so that a window is a slice, and windows turned into tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from posenc.data.datasets import SeriesSet
from posenc.study.batches import Batch, as_positions, as_tokens
from posenc.study.forecast.plan import Window
from posenc.study.forms import is_dated
from posenc.study.scaling import standardised
from posenc.study.spacing import strides, unix_seconds

_FLAT = 1e-5  # the least spread of a window, on standardised values


@dataclass(frozen=True)
class WindowBatch(Batch):
    """`targets` is `(B, horizon)`, standardised, and NaN where missing."""

    centre: Tensor  # (B, 1), of each window's history
    spread: Tensor  # (B, 1)

    def forecast(self, outputs: Tensor, window: Window) -> Tensor:
        """`(B, horizon)`, read from the query tokens."""
        steps = outputs[:, -window.query_tokens :].flatten(1)[:, : window.horizon]
        return steps * self.spread + self.centre


@dataclass(frozen=True, eq=False)
class Timeline:
    """Standardised series end to end. A slot is a step of the grid or, off the grid, a row."""

    values: NDArray[np.float32]  # (columns, slots); NaN where missing
    bounds: NDArray[np.int64]  # (series + 1,)
    elapsed: NDArray[np.float64] | None  # (slots,) in steps, ascending; None on the grid
    seconds: NDArray[np.float64] | None  # (slots,) Unix time; None unless a model reads it

    def series(self, slots: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.searchsorted(self.bounds, slots, side="right") - 1

    def slots(self, origins: NDArray[np.int64], back: int, ahead: int) -> NDArray[np.int64]:
        """`(B, back + ahead)` around each origin, held within the origin's series."""
        series = self.series(origins)[:, None]
        around = origins[:, None] + np.arange(-back, ahead)
        return np.asarray(around.clip(self.bounds[series], self.bounds[series + 1] - 1))

    def readings(
        self, origins: NDArray[np.int64], columns: NDArray[np.int64], back: int, ahead: int
    ) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """The `back` values before each origin and the `ahead` from it on; NaN off the series."""
        slots = self.slots(origins, back, ahead)
        values = self.values[columns[:, None], slots]
        values[slots != origins[:, None] + np.arange(-back, ahead)] = np.nan
        return values[:, :back], values[:, back:]

    def batch(
        self,
        origins: NDArray[np.int64],
        columns: NDArray[np.int64],
        window: Window,
        by_time: bool,
        shuffler: np.random.Generator | None = None,
    ) -> WindowBatch:
        """History tokens, then identical query tokens that differ only in their positions."""
        history, targets = self.readings(origins, columns, window.lookback, window.horizon)
        seen = ~np.isnan(history)
        count = np.maximum(seen.sum(axis=1, keepdims=True), 1).astype(np.float32)
        centre = history.sum(axis=1, keepdims=True, where=seen) / count
        deviation = history - centre
        spread = np.sqrt((deviation**2).sum(axis=1, keepdims=True, where=seen) / count) + _FLAT

        past, back = window.history_tokens, window.history_tokens * window.patch
        padded = np.full((len(origins), window.tokens * window.patch), np.nan, dtype=np.float32)
        padded[:, back - window.lookback : back] = deviation / spread
        patches = padded.reshape(len(origins), window.tokens, window.patch)
        if shuffler is not None:
            order = shuffler.random((len(origins), past, 1)).argsort(axis=1)
            patches[:, :past] = np.take_along_axis(patches[:, :past], order, axis=1)
        tokens, real = as_tokens(patches)
        real[:, past:] = True

        def by_token(clock: NDArray[np.float64]) -> NDArray[np.float64]:
            """Of each token's reading nearest to the origin."""
            moments = clock[self.slots(origins, back, window.horizon)]
            before, after = moments[:, :back], moments[:, back:]
            return np.hstack(
                (before[:, window.patch - 1 :: window.patch], after[:, :: window.patch])
            )

        positions = torch.arange(window.tokens)
        if by_time and self.elapsed is not None:
            at = by_token(self.elapsed)
            at[:, past:] += window.patch - 1
            positions = as_positions((at - at[:, past - 1, None]) / window.patch + past - 1)
        return WindowBatch(
            tokens=torch.from_numpy(tokens),
            positions=positions,
            mask=None if real.all() else torch.from_numpy(real),
            times=None if self.seconds is None else torch.from_numpy(by_token(self.seconds)),
            targets=torch.from_numpy(targets),
            centre=torch.from_numpy(centre),
            spread=torch.from_numpy(spread),
        )


def lay_out(
    data: SeriesSet,
    mean: NDArray[np.float64],
    spread: NDArray[np.float64],
    longest_gap: int | None,
    with_times: bool,
) -> tuple[Timeline, NDArray[np.int64] | None]:
    """The timeline, on the grid if `longest_gap` is given, and each row's slot if they differ."""
    apart = strides(data.times, data.bounds, data.step)  # as large as a column, so reused in place
    elapsed, slot_of = None, None
    if longest_gap is None:
        elapsed = apart.cumsum(out=apart)
    elif (apart >= 1.5).any():
        apart = np.rint(apart, out=apart).clip(1, longest_gap, out=apart)
        slot_of = apart.cumsum(out=apart).astype(np.int64)
        slot_of -= 1
    del apart
    size = len(data.times) if slot_of is None else int(slot_of[-1]) + 1
    bounds = data.bounds if slot_of is None else np.append(slot_of[data.bounds[:-1]], size)

    values = np.full((len(data.columns), size), np.nan, dtype=np.float32)
    for series, (start, stop) in enumerate(zip(data.bounds[:-1], data.bounds[1:], strict=True)):
        standard = standardised(data.values[start:stop], mean[series], spread[series], data.columns)
        place: Any = slice(start, stop) if slot_of is None else slot_of[start:stop]
        values[:, place] = standard.T
    seconds = unix_seconds(data.times) if with_times and is_dated(data) else None
    if seconds is not None and slot_of is not None:
        seconds = np.interp(np.arange(size), slot_of, seconds)
    return Timeline(values, bounds, elapsed, seconds), slot_of
