"""Windows with all their columns side by side, for a model that takes them so."""

from typing import TYPE_CHECKING

import numpy as np

from posenc.tasks.batches import beside
from posenc.tasks.whole import Whole, filled

if TYPE_CHECKING:
    from torch import Tensor

    from posenc.tasks.forecast.windows import Windows


def with_all_channels(batch: "Windows") -> Whole:
    """Each origin once. A channel is normalised as it is when it is an example by itself."""
    timeline, window = batch.timeline, batch.window
    origins, firsts, row_of = np.unique(batch.origins, return_index=True, return_inverse=True)
    count = len(timeline.values)
    each = type(batch)(
        timeline, origins.repeat(count), np.tile(np.arange(count), len(origins)), window
    )
    scaled = ((each.history - each.centre) / each.spread).reshape(len(origins), count, -1)
    values = filled(np.ascontiguousarray(scaled.transpose(0, 2, 1)))
    if batch.order is not None:
        spare = window.history_tokens * window.patch - window.lookback  # in the first token
        moved = batch.order[firsts] * window.patch + np.arange(window.patch) - spare
        values = np.take_along_axis(values, moved[moved >= 0].reshape(len(origins), -1, 1), axis=1)

    slots, elapsed = timeline.slots(origins, window.lookback, 0), None
    if timeline.elapsed is not None:
        elapsed = timeline.elapsed[slots] - timeline.elapsed[slots[:, -1:]] + window.lookback - 1

    def as_outputs(forecasts: "Tensor") -> "Tensor":
        return forecasts[beside(forecasts, row_of), :, beside(forecasts, batch.columns)][:, None]

    times = None if timeline.seconds is None else timeline.seconds[slots]
    return Whole(values, elapsed, times, as_outputs)
