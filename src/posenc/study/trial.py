"""One encoding under one seed: trained, then scored."""

import copy
import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import safetensors.torch
import torch
from torch import nn

from posenc.nn.transformer import Transformer
from posenc.study.arms import Arm
from posenc.study.attention_lags import attention_by_lag
from posenc.study.batches import Forward
from posenc.study.models import ModelFactory, Renumbering, as_forward, build_model
from posenc.study.optimiser import ClippedAdamW
from posenc.study.results import Series
from posenc.study.tallies import Tally, mean_if_known, tally
from posenc.study.task import Task, View

_CHECKPOINTS = 8
_CURVE_TOKENS = 20_000
_TIE_BREAK_TOKENS = 40_000
_ATTENTION_TOKENS = 4096
_OVERFITTED = 1.02  # an earlier checkpoint is restored only if the last is this much worse
_ONE_AT_A_TIME = threading.Lock()  # torch's random state belongs to the whole process


@dataclass(frozen=True)
class Measured:
    """Losses; lower is better."""

    validation: Tally
    test: Tally
    shuffled: float
    longer: dict[str, float | None]  # on test, by the multiple of the context
    tie_break: float | None  # on validation: the loss at longer context, or else the smooth loss
    curve: Series
    attention: Series | None
    renumbered: bool = False  # whether the test needed `Renumbering`


@dataclass(frozen=True)
class Trial:
    """How an arm fared under a seed. It has either `measured` or a `problem`."""

    arm: str
    seed: int
    status: Literal["done", "refused", "diverged", "crashed"]
    measured: Measured | None = None
    problem: str | None = None


@dataclass(frozen=True)
class Bench:
    """What all the trials of a run share."""

    task: Task[Any]
    model: ModelFactory | None
    device: str

    def local_device(self) -> torch.device:
        if self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return torch.device(self.device)


class _Diverged(Exception):
    pass


def run_trial(bench: Bench, arm: Arm, seed: int) -> tuple[Trial, bytes | None]:
    """The record and the weights. Whatever goes wrong is recorded, not raised."""
    try:
        with reproducible():
            model = build_model(arm, bench.task.sizes, bench.task.training, bench.model, seed)
            measured = _Trainer(bench, model, arm, seed).run()
    except _Diverged:
        problem = "Its loss stopped being finite. Try a lower --learning-rate."
        return Trial(arm.name, seed, "diverged", problem=problem), None
    except ValueError as error:
        return Trial(arm.name, seed, "refused", problem=str(error)), None
    except Exception as error:
        return Trial(arm.name, seed, "crashed", problem=f"{type(error).__name__}: {error}"), None
    weights = {
        name: x.detach().cpu().contiguous().clone() for name, x in model.state_dict().items()
    }
    return Trial(arm.name, seed, "done", measured), safetensors.torch.save(weights)


@contextmanager
def reproducible() -> Iterator[None]:
    """One thread, so that sums add up alike on any worker; the caller's state is put back."""
    with _ONE_AT_A_TIME, torch.random.fork_rng(devices=[]), torch.enable_grad():
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)


class _Trainer:
    def __init__(self, bench: Bench, model: nn.Module, arm: Arm, seed: int) -> None:
        self.task = bench.task
        self.device = bench.local_device()
        self.model = model.to(self.device)
        self.forward = as_forward(model)
        self.validation = View("validation", seed, arm.by_time)
        self.test = View("test", seed, arm.by_time)

    def run(self) -> Measured:
        curve = self._train()
        validation, smooth = self._score(self.validation, self.forward)
        tie_break = self._loss_at_longer_context() if self.task.reachable else smooth
        forgiving = Renumbering(self.forward, self.task.sizes.length)
        test, _ = self._score(self.test, forgiving)
        shuffled, _ = self._score(replace(self.test, shuffled=True), forgiving)
        return Measured(
            validation=validation,
            test=test,
            shuffled=shuffled.mean,
            longer={str(n): self._stretched(self.test, n) for n in self.task.stretches},
            tie_break=tie_break,
            curve=curve,
            attention=self._attention(self.validation if forgiving.needed else self.test),
            renumbered=forgiving.needed,
        )

    def _train(self) -> Series:
        settings, optimiser = self.task.training, ClippedAdamW(self.model.parameters())
        checkpoints = np.unique(np.ceil(np.linspace(0, settings.steps, _CHECKPOINTS + 1)[1:]))
        sample = self._sampled(self.validation, _CURVE_TOKENS)
        batches = self.task.training_batches(self.validation.seed, self.validation.by_time)
        curve, best = [], None
        self.model.train()
        for step in range(1, settings.steps + 1):
            batch = next(batches).to(self.device)
            loss = self.task.objective(self.forward(batch), batch)
            loss.backward()  # type: ignore[no-untyped-call]
            optimiser.step(settings.learning_rate * _cycle(step, settings.steps))
            if step in checkpoints:
                curve.append(self._score(sample, self.forward)[1])
                self.model.train()
                if curve[-1] == min(curve):
                    best = copy.deepcopy(self.model.state_dict())
        if best and self.task.stops_early and curve[-1] > _OVERFITTED * min(curve):
            self.model.load_state_dict(best)
        return Series(tuple(checkpoints.tolist()), tuple(curve))

    def _loss_at_longer_context(self) -> float | None:
        sample = self._sampled(self.validation, _TIE_BREAK_TOKENS)
        return mean_if_known([self._stretched(sample, times) for times in self.task.reachable])

    def _attention(self, view: View) -> Series | None:
        if not isinstance(self.model, Transformer):
            return None
        batches = self.task.batches(self._sampled(view, _ATTENTION_TOKENS))
        moved = (batch.to(self.device) for batch, _ in batches)
        return attention_by_lag(self.model, moved, self.task.sizes.length)

    def _sampled(self, view: View, tokens: int) -> View:
        return replace(view, most=max(16, tokens // self.task.sizes.length))

    def _stretched(self, view: View, times: int) -> float | None:
        if times not in self.task.reachable:
            return None
        try:
            return self._score(replace(view, stretch=times), self.forward)[0].mean
        except (ValueError, IndexError, RuntimeError, _Diverged):  # a table has come to its end
            return None

    @torch.no_grad()
    def _score(self, view: View, forward: Forward) -> tuple[Tally, float]:
        """The losses by block, and the mean of the smooth loss."""
        self.model.eval()
        rows = []
        for batch, blocks in self.task.batches(view):
            moved = batch.to(self.device)
            losses = self.task.losses(forward(moved), moved)
            rows.append((blocks, *(x.cpu().numpy() for x in losses)))
        blocks, total, targets, smooth = map(np.concatenate, zip(*rows, strict=True))
        if not np.isfinite(total.sum() + smooth.sum()):
            if view.part == "validation":
                raise _Diverged
            raise ValueError("Its outputs for the test data are not finite.")
        return tally(blocks, total, targets), float(smooth.sum() / max(targets.sum(), 1))


def _cycle(step: int, steps: int) -> float:
    """One cycle: up for a fifth of the steps, then down along a cosine."""
    rise = max(1, steps // 5)
    if step <= rise:
        return step / rise
    return (1 + math.cos(math.pi * (step - rise) / (steps - rise + 1))) / 2
