"""Next-byte prediction as a task.

The scored text is cut into passages as long as the longest context, and a shorter context cuts
each passage into pieces. So every context is scored on the same bytes.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from posenc.study.batches import Batch, Index, evenly, in_passes
from posenc.study.results import Part, Sample
from posenc.study.tallies import Tally, tally
from posenc.study.task import Losses, Sizes, Task, View
from posenc.study.text.plan import STRETCHES, TextPlan

_BYTES = 256
_UNSCORED = -100  # the target that cross_entropy ignores
_MOST_BLOCKS = 20
_FEWEST_PASSAGES = 2
_SHUFFLED_TOKENS = 250_000
_COUNTED_BYTES = 20_000_000


class TextTask(Task[Batch]):
    name = "text"
    metric = "bits_per_byte"
    stretches = STRETCHES

    def __init__(self, plan: TextPlan) -> None:
        self.training, self.length, self.most = plan.training, plan.lookback, plan.max_windows
        self.sizes = Sizes(1, _BYTES, plan.lookback, vocabulary=_BYTES, causal=True)
        self.text = np.frombuffer(plan.data.content, dtype=np.uint8)
        self.train_end, validation_end, end = plan.split.ends(len(self.text))
        self.spans: dict[Part, tuple[int, int]] = {
            "validation": (self.train_end, validation_end),
            "test": (validation_end, end),
        }
        room = (validation_end - self.train_end) // _FEWEST_PASSAGES
        self.reachable = tuple(n for n in STRETCHES if n * self.length <= room)
        self.passage = self.length * max(self.reachable, default=1)

    def training_batches(self, seed: int, by_time: bool) -> Iterator[Batch]:
        rng = np.random.default_rng(seed)
        while True:
            firsts = rng.integers(1, self.train_end - self.length + 1, self.training.batch)
            yield self._batch(firsts, self.length, self.train_end)

    def batches(self, view: View) -> Iterator[tuple[Batch, Index]]:
        if view.shuffled:
            yield from self._shuffled(view)
            return
        length = self.length * view.stretch
        most = view.most and max(1, view.most * self.length // self.passage)
        firsts, blocks = self._pieces(view.part, length, most)
        for chosen in in_passes(np.arange(len(firsts)), length):
            yield self._batch(firsts[chosen], length, self.spans[view.part][1]), blocks[chosen]

    def objective(self, outputs: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(outputs.flatten(0, 1), batch.targets.flatten())

    def losses(self, outputs: Tensor, batch: Batch) -> Losses:
        nats = cross_entropy(outputs.flatten(0, 1), batch.targets.flatten(), reduction="none")
        bits = nats.view_as(batch.targets).double().sum(dim=1) / math.log(2)
        return Losses(bits, (batch.targets != _UNSCORED).sum(dim=1), bits)

    def sample(self, part: Part) -> Sample:
        firsts, blocks = self._pieces(part, self.length)
        start, end = self.spans[part]
        available = math.ceil((end - start) / self.length)
        return Sample(len(firsts), available, self._stride(part), len(np.unique(blocks)))

    def baselines(self) -> dict[str, dict[Part, Tally]]:
        """Counts of byte pairs, backed off to counts of single bytes (Witten and Bell, 1991)."""
        train = self.text[: min(self.train_end, _COUNTED_BYTES)].astype(np.int32)
        codes = train[:-1] * _BYTES + train[1:]
        pairs = np.bincount(codes, minlength=_BYTES**2).reshape(_BYTES, _BYTES)
        singles = (pairs.sum(axis=0) + 0.5) / (pairs.sum() + 0.5 * _BYTES)
        kinds = np.maximum((pairs > 0).sum(axis=1, keepdims=True), 1)
        bits = -np.log2((pairs + kinds * singles) / (pairs.sum(axis=1, keepdims=True) + kinds))
        found = {}
        for part, (_, end) in self.spans.items():
            firsts, blocks = self._pieces(part, self.length)
            batch = self._batch(firsts, self.length, end)
            scored = batch.targets.numpy() != _UNSCORED
            cost = bits[batch.tokens.numpy(), batch.targets.numpy()] * scored
            found[part] = tally(blocks, cost.sum(axis=1), scored.sum(axis=1))
        return {"bigram": found}

    def _stride(self, part: Part) -> int:
        start, end = self.spans[part]
        return math.ceil((end - start) / (self.most * self.length))

    def _pieces(self, part: Part, length: int, most: int | None = None) -> tuple[Index, Index]:
        """Where each piece's first target lies, and its block."""
        start, end = self.spans[part]
        passages = np.arange(start, end, self.passage * self._stride(part))
        passages = passages[evenly(len(passages), most)]
        firsts = (passages[:, None] + np.arange(0, self.passage, length)).ravel()
        firsts = firsts[firsts < end]
        return firsts, (firsts - start) * _MOST_BLOCKS // (end - start)

    def _batch(self, firsts: Index, length: int, end: int) -> Batch:
        places = firsts[:, None] + np.arange(-1, length)
        run = self.text[places.clip(max=end - 1)].astype(np.int64)
        targets = np.where(places[:, 1:] < end, run[:, 1:], _UNSCORED)
        tokens = torch.from_numpy(run[:, :-1])
        return Batch(tokens, torch.arange(length), None, None, torch.from_numpy(targets))

    def _shuffled(self, view: View) -> Iterator[tuple[Batch, Index]]:
        """A sample of the scored bytes, each after its own context, shuffled but for the last byte.

        Each takes a row to itself, since the bytes of one piece need different shuffles.
        """
        end, rng = self.spans[view.part][1], np.random.default_rng(view.seed)
        firsts, _ = self._pieces(view.part, self.length)
        scored = np.flatnonzero(firsts[:, None] + np.arange(self.length) < end)
        # The same bytes under every seed. An even stride could meet one place in each piece only.
        most = max(256, _SHUFFLED_TOKENS // self.length)
        sample = np.random.default_rng(0).choice(scored, min(most, len(scored)), replace=False)
        for chosen in in_passes(sample, self.length):
            pieces, places = np.divmod(chosen, self.length)
            batch = self._batch(firsts[pieces], self.length, end)
            for row, place in zip(batch.tokens.numpy(), places, strict=True):
                rng.shuffle(row[:place])
            batch.targets.numpy()[np.arange(self.length) != places[:, None]] = _UNSCORED
            yield batch, np.zeros_like(places)
