"""What is measured of a fitted network."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch

from posenc.tasks.base import Predictor, Task, View
from posenc.tasks.batches import Array, Batch
from posenc.tasks.exhibits import Curve
from posenc.tasks.scoring import Tally, mean_if_known, score
from posenc.training.attention_lags import attention_by_lag
from posenc.training.network import Diverged, Network

_TIE_BREAK_TOKENS = 40_000
_ATTENTION_TOKENS = 4096


@dataclass(frozen=True)
class Validated:
    """All that is known of a trial while the rounds go on."""

    validation: Tally
    smooth: float  # see `Losses.smooth`
    curve: Curve

    @property
    def steps(self) -> int:
        return round(self.curve.x[-1])


@dataclass(frozen=True)
class Measured:
    """Losses; lower is better."""

    validation: Tally
    test: Tally
    shuffled: float
    longer: dict[str, float | None]  # on test, by the multiple of the context
    tie_break: float | None  # on validation: the loss at longer context, or else the smooth loss
    curve: Curve
    attention: Curve | None
    renumbered: bool = False  # whether the test needed `Renumbering`


class Renumbering(Predictor[Task[Any], Batch]):
    """A network for test data, which must not rule an encoding out.

    A table that took every position in training may have no code for a longer test case, or one
    with a gap. Its tokens are then numbered by row, and any past the table share its last number.
    """

    def __init__(self, network: Network) -> None:
        self.network, self.needed = network, False

    def fit(self, task: Task[Any], fold: int | None) -> Self:
        self.network.fit(task, fold)
        return self

    def predict(self, batch: Batch) -> Array:
        positions = self.network.positions(batch)
        if not self.network.reaches(positions):
            self.needed = True
            positions = np.arange(positions.shape[-1]).clip(max=self.network.sizes.length - 1)
        return self.network.predict(batch, positions)


def validate(network: Network, task: Task[Any], fold: int) -> Validated:
    scored = score(network, task, View("validation", fold))
    if not scored.finite:
        raise Diverged
    return Validated(scored.loss, scored.smooth, network.curve)


def evaluate(
    network: Network, task: Task[Any], fold: int, validated: Validated, stretch: bool
) -> Measured:
    """Longer contexts are the most of the cost, and are tried only if `stretch`."""
    validation, test = View("validation", fold), View("test", fold)
    forgiving = Renumbering(network)
    tested = score(forgiving, task, test)
    shuffled = score(forgiving, task, replace(test, shuffle=network.seed))
    if not (tested.finite and shuffled.finite):
        raise ValueError("Its outputs for the test data are not finite.")

    sample = replace(validation, most=network.examples_in(_TIE_BREAK_TOKENS))
    stretches, reachable = (task.stretches, task.reachable) if stretch else ((), ())
    longer = [_stretched(network, task, sample, times) for times in reachable]
    watched = validation if forgiving.needed else test
    watched = replace(watched, most=network.examples_in(_ATTENTION_TOKENS))
    return Measured(
        validation=validated.validation,
        test=tested.loss,
        shuffled=shuffled.loss.mean,
        longer={str(times): _stretched(network, task, test, times) for times in stretches},
        tie_break=mean_if_known(longer) if longer else validated.smooth,
        curve=network.curve,
        attention=attention_by_lag(network, (batch for batch, _ in task.batches(watched))),
        renumbered=forgiving.needed,
    )


def _stretched(network: Network, task: Task[Any], view: View, times: int) -> float | None:
    """The loss with so many times the context; None if the data or the model ends before that."""
    view = replace(view, stretch=times)
    positions = (network.positions(batch) for batch, _ in task.batches(view))
    if times not in task.reachable or not all(map(network.reaches, positions)):
        return None
    try:
        scored = score(network, task, view)
    except Exception as error:
        # The user's code may have a limit of its own, and owes only the length that it trained on.
        if network.own_code or isinstance(error, torch.OutOfMemoryError):
            return None
        raise
    return scored.loss.mean if scored.finite else None
