"""Cases turned into padded batches of tokens."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from posenc.data.datasets import Cases
from posenc.data.steps import Step
from posenc.study.batches import Batch, as_positions, as_tokens, in_passes
from posenc.study.forms import is_dated
from posenc.study.scaling import standardised
from posenc.study.spacing import strides, unix_seconds


@dataclass(frozen=True)
class Framing:
    """What the training cases fix about the model's input."""

    patch: int
    tokens: int  # shorter cases are padded to this many
    mean: tuple[float, ...]
    spread: tuple[float, ...]
    step: Step | None


class Frames:
    """Standardised cases, end to end, from which a batch of any of them is gathered."""

    def __init__(self, data: Cases, framing: Framing, labels: NDArray[np.int64]) -> None:
        self.framing = framing
        self.labels = labels
        standard = standardised(data.values, framing.mean, framing.spread, data.columns)
        self.values = standard.astype(np.float32)
        self.starts, self.lengths = data.bounds[:-1], np.diff(data.bounds)
        self.elapsed = self.seconds = None
        if data.times is not None and framing.step is not None:
            self.elapsed = strides(data.times, data.bounds, framing.step).cumsum()
            self.seconds = unix_seconds(data.times) if is_dated(data) else None

    def passes(self, cases: NDArray[np.int64]) -> Iterator[NDArray[np.int64]]:
        """Indices into `cases`. One longer than usual goes alone, so as to widen no other."""
        usual = self.lengths[cases] <= self.framing.tokens * self.framing.patch
        yield from in_passes(np.flatnonzero(usual), self.framing.tokens)
        yield from np.flatnonzero(~usual)[:, None]

    def batch(
        self, cases: NDArray[np.int64], by_time: bool, shuffler: np.random.Generator | None = None
    ) -> Batch:
        patch, lengths = self.framing.patch, self.lengths[cases, None]
        count = max(self.framing.tokens, -(-int(lengths.max()) // patch))
        offsets = np.arange(count * patch)
        rows = self.starts[cases, None] + np.minimum(offsets, np.maximum(lengths - 1, 0))
        rows = rows.clip(max=len(self.values) - 1)
        values = self.values[rows]
        values[offsets >= lengths] = np.nan
        patches = values.reshape(len(cases), count, -1)
        if shuffler is not None:
            keys = shuffler.random((len(cases), count)) + (offsets[::patch] >= lengths)
            patches = np.take_along_axis(patches, keys.argsort(axis=1)[..., None], axis=1)
        tokens, real = as_tokens(patches)
        real[~real.any(axis=1), 0] = True  # an empty case still gets an answer

        positions, firsts = torch.arange(count), rows[:, ::patch]
        if by_time and self.elapsed is not None:
            positions = as_positions((self.elapsed[firsts] - self.elapsed[rows[:, :1]]) / patch)
        return Batch(
            tokens=torch.from_numpy(tokens),
            positions=positions,
            mask=None if real.all() else torch.from_numpy(real),
            times=None if self.seconds is None else torch.from_numpy(self.seconds[firsts]),
            targets=torch.from_numpy(self.labels[cases]),
        )


def jitter(batch: Batch, channels: int, size: float, rng: np.random.Generator) -> None:
    """Add noise to the readings, in place: `size` times the spread of that channel of that case."""
    readings, flags = np.split(batch.tokens.numpy(), 2, axis=-1)
    values, seen = (x.reshape(len(x), -1, channels) for x in (readings, flags == 0))
    count = np.maximum(seen.sum(axis=1, keepdims=True), 1)
    deviations = (values - values.sum(axis=1, keepdims=True) / count) * seen
    spread = np.sqrt(np.square(deviations).sum(axis=1, keepdims=True) / count)
    readings += (rng.normal(0, size, values.shape) * spread * seen).reshape(readings.shape)


def logits(outputs: Tensor, batch: Batch) -> Tensor:
    """`(B, classes)`: the mean over the real tokens, which is blind to their order."""
    if batch.mask is None:
        return outputs.mean(dim=1)
    weights = batch.mask[..., None]
    return (outputs * weights).sum(dim=1) / weights.sum(dim=1)
