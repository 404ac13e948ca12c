"""A batch of windows: their readings, their tokens and their errors."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from posenc.tasks.batches import (
    Array,
    Batch,
    Index,
    Losses,
    Tokens,
    as_positions,
    beside,
    with_flags,
)
from posenc.tasks.forecast.channels import with_all_channels
from posenc.tasks.forecast.timeline import Timeline
from posenc.tasks.forecast.window import Window
from posenc.tasks.options import Training
from posenc.tasks.whole import Dimensions, Whole

if TYPE_CHECKING:
    from torch import Tensor

_FLAT = 1e-5  # the least spread of a window, on standardised values
_NOISE = 0.3  # of a window's spread
_WILD = 5  # spreads; after a flat history, the targets can be any number of them


class Windows(Batch):
    """One column around each origin. Predictions are `(B, horizon)`, standardised.

    `history` and `targets` are NaN where a reading is missing. A model sees the history less its
    `centre` and over its `spread`, `(B, 1)` each, with its tokens in the `order` given, if any.
    `features` are the covariates', `(B, lookback + horizon, features)`.
    """

    def __init__(
        self,
        timeline: Timeline,
        origins: Index,
        columns: Index,
        window: Window,
        order: Index | None = None,
    ) -> None:
        self.timeline, self.origins, self.columns = timeline, origins, columns
        self.window, self.order = window, order
        self.history, self.targets = timeline.readings(
            origins, columns, window.lookback, window.horizon
        )
        self.features = timeline.around(origins, window.lookback, window.horizon)
        self._measure()

    def blur(self, strength: float, rng: np.random.Generator) -> None:
        """Add a random multiple of another window, targets and all, and noise to the history.

        Neither changes what a linear forecast gets right, but no window can be learned by heart.
        """
        lookback, count = self.window.lookback, len(self.origins)
        own = (np.hstack((self.history, self.targets)) - self.centre) / self.spread
        other = np.nan_to_num(np.roll(own, 1, axis=0)).clip(-_WILD, _WILD)
        share = rng.uniform(-strength, strength, (count, 1))
        mixed = (own + share * other) / np.hypot(1, share)
        mixed[:, :lookback] += rng.normal(0, _NOISE * strength, (count, lookback))
        readings = (mixed * self.spread + self.centre).astype(np.float32)
        self.history, self.targets = np.split(readings, [lookback], axis=1)
        if self.features.size:
            mixed = self.features + share[..., None] * np.roll(self.features, 1, axis=0)
            self.features = (mixed / np.hypot(1, share)[..., None]).astype(np.float32)
        self._measure()

    def _measure(self) -> None:
        seen = ~np.isnan(self.history)
        count = np.maximum(seen.sum(axis=1, keepdims=True), 1).astype(np.float32)
        self.centre = self.history.sum(axis=1, keepdims=True, where=seen) / count
        squares = ((self.history - self.centre) ** 2).sum(axis=1, keepdims=True, where=seen)
        self.spread = np.sqrt(squares / count) + _FLAT

    def tokens(self) -> Tokens:
        """History tokens, then query tokens, which hold only what is known ahead."""
        window, past = self.window, self.window.history_tokens
        back = past * window.patch
        padded = np.full((len(self.origins), window.tokens * window.patch), np.nan, np.float32)
        padded[:, back - window.lookback : back] = (self.history - self.centre) / self.spread
        patches = padded.reshape(-1, window.tokens, window.patch)
        values, real = with_flags(patches)
        if self.features.size:
            edges = back - window.lookback, window.query_tokens * window.patch - window.horizon
            # Together they are as loud as the readings, which many of them would drown.
            features = (
                np.pad(self.features, ((0, 0), edges, (0, 0))) / self.features.shape[2] ** 0.5
            )
            values = np.dstack((values, features.reshape(*real.shape, -1)))
        if self.order is not None:
            values[:, :past] = np.take_along_axis(values[:, :past], self.order, axis=1)
            real[:, :past] = np.take_along_axis(real[:, :past], self.order[..., 0], axis=1)
        real[:, past:] = True
        times = None if self.timeline.seconds is None else self._by_token(self.timeline.seconds)
        return Tokens(values, None if real.all() else real, times)

    def whole(self, dimensions: Dimensions) -> Whole:
        return with_all_channels(self)

    def positions(self, by_time: bool) -> Array:
        if not by_time or self.timeline.elapsed is None:
            return np.arange(self.window.tokens)
        patch, past = self.window.patch, self.window.history_tokens
        at = self._by_token(self.timeline.elapsed)
        at[:, past:] += patch - 1
        return as_positions((at - at[:, past - 1, None]) / patch + past - 1)

    def objective(self, outputs: "Tensor", training: Training) -> "Tensor":
        targets = beside(outputs, self.targets)
        seen = ~targets.isnan()
        errors = (self._forecast(outputs) - targets.nan_to_num()) * seen
        sizes = errors.square() if training.loss == "squared" else errors.abs()
        return sizes.sum() / seen.sum().clamp(min=1)

    def read_out(self, outputs: "Tensor") -> Array:
        return self._forecast(outputs).cpu().numpy()

    def losses(self, predictions: Array) -> Losses:
        seen = ~np.isnan(self.targets)
        total = np.square(predictions - self.targets, dtype=np.float64).sum(axis=1, where=seen)
        return Losses(total, seen.sum(axis=1), total)

    def _forecast(self, outputs: "Tensor") -> "Tensor":
        steps = outputs[:, -self.window.query_tokens :].flatten(1)[:, : self.window.horizon]
        return steps * beside(outputs, self.spread) + beside(outputs, self.centre)

    def _by_token(self, clock: NDArray[np.float64]) -> NDArray[np.float64]:
        """The time of each token's reading nearest to the origin."""
        patch = self.window.patch
        back = self.window.history_tokens * patch
        moments = clock[self.timeline.slots(self.origins, back, self.window.horizon)]
        return np.hstack((moments[:, patch - 1 : back : patch], moments[:, back::patch]))
