"""Classification as a task. Each seed validates on another fold of the training cases."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from posenc.study.batches import Batch, Index, epochs, evenly
from posenc.study.classify.frames import Frames, Framing, jitter, logits
from posenc.study.classify.neighbours import nearest_labels
from posenc.study.classify.plan import ClassifyPlan
from posenc.study.results import Part, Sample
from posenc.study.scaling import moments
from posenc.study.tallies import Tally, tally
from posenc.study.task import Losses, Sizes, Task, View

_MOST_BLOCKS = 50
_SMOOTHING = 0.1
_NOISE = 0.5  # of a case's own spread; without it, a few cases are learned by heart
_FEW_CASES = 300


class ClassifyTask(Task[Batch]):
    name = "classify"
    metric = "accuracy"
    stops_early = False

    def __init__(self, plan: ClassifyPlan) -> None:
        data = plan.data
        self.training, self.most = plan.training, plan.max_windows
        self.pool, self.folds, self.test = plan.pool, plan.folds, plan.test
        lengths = np.diff(data.bounds)
        pooled = np.isin(np.arange(len(lengths)), plan.pool)
        mean, spread = moments(data.values[pooled.repeat(lengths)])
        spread[spread == 0] = 1
        framing = Framing(
            plan.patch, plan.tokens, tuple(mean.tolist()), tuple(spread.tolist()), data.step
        )
        self.frames = Frames(data, framing, plan.labels)
        # Where lengths vary, a later case may be longer than any seen: leave a table room for it.
        length = plan.tokens * (2 if np.ptp(lengths[plan.pool]) else 1)
        self.sizes = Sizes(2 * plan.patch * len(data.columns), len(plan.classes), length)

    def training_batches(self, seed: int, by_time: bool) -> Iterator[Batch]:
        cases = self.pool[~self._fold(seed)]
        rng = np.random.default_rng(seed)
        noise = _NOISE * min(1, _FEW_CASES / len(cases)) ** 0.5
        for chosen in epochs(len(cases), self.training.batch, rng):
            batch = self.frames.batch(cases[chosen], by_time)
            jitter(batch, self.frames.values.shape[1], noise, rng)
            yield batch

    def batches(self, view: View) -> Iterator[tuple[Batch, Index]]:
        cases, blocks = self.cases(view.part, view.seed)
        sample = evenly(len(cases), view.most)
        cases, blocks = cases[sample], blocks[sample]
        shuffler = np.random.default_rng(view.seed) if view.shuffled else None
        for chosen in self.frames.passes(cases):
            yield self.frames.batch(cases[chosen], view.by_time, shuffler), blocks[chosen]

    def cases(self, part: Part, seed: int = 0) -> tuple[Index, Index]:
        """The scored cases and their blocks. Every fold has the same number of blocks."""
        cases = self._available(part, seed)
        cases = cases[:: -(-len(cases) // self.most)]
        last_fold = self._available(part, int(self.folds.max()))
        blocks = min(_MOST_BLOCKS, len(last_fold), max(1, self.most // 2))
        return cases, np.arange(len(cases)) % blocks

    def objective(self, outputs: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(logits(outputs, batch), batch.targets, label_smoothing=_SMOOTHING)

    def losses(self, outputs: Tensor, batch: Batch) -> Losses:
        chances = logits(outputs, batch).double().softmax(dim=-1)
        truth = batch.targets[:, None] == torch.arange(self.sizes.outputs, device=outputs.device)
        wrong = (chances.argmax(dim=-1) != batch.targets).double()
        return Losses(
            wrong, torch.ones_like(wrong), (chances - truth.double()).square().sum(dim=-1)
        )

    def sample(self, part: Part) -> Sample:
        cases, blocks = self.cases(part)
        available = len(self._available(part, 0))
        return Sample(len(cases), available, -(-available // self.most), int(blocks.max()) + 1)

    def baselines(self) -> dict[str, dict[Part, Tally]]:
        """For the test they learn from all the training cases, validation included."""
        found: dict[str, dict[Part, Tally]] = {"majority": {}, "nearest": {}}
        known: dict[Part, Index] = {"validation": self.pool[~self._fold(0)], "test": self.pool}
        for part, examples in known.items():
            cases, blocks = self.cases(part)
            guesses = {
                "majority": np.bincount(self.frames.labels[examples]).argmax(),
                "nearest": nearest_labels(self.frames, examples, cases),
            }
            for name, guess in guesses.items():
                wrong = guess != self.frames.labels[cases]
                found[name][part] = tally(blocks, wrong, np.ones(len(cases)))
        return found

    def _fold(self, seed: int) -> NDArray[np.bool_]:
        return np.asarray(self.folds == seed % (self.folds.max() + 1))

    def _available(self, part: Part, seed: int) -> Index:
        return self.test if part == "test" else self.pool[self._fold(seed)]
