"""One trial: a network is built, fitted and evaluated."""

from dataclasses import dataclass
from typing import Any, Literal

import safetensors.torch
import torch

from posenc.tasks.base import Task
from posenc.tasks.options import Training
from posenc.training.arms import Arm
from posenc.training.determinism import reproducible
from posenc.training.evaluation import Measured, evaluate
from posenc.training.models import ModelFactory
from posenc.training.network import Diverged, Network, OutOfReach

Status = Literal["done", "inapplicable", "unreached", "refused", "diverged", "crashed"]


@dataclass(frozen=True)
class Trial:
    """All in which one trial of a run may differ from another."""

    arm: Arm
    seed: int
    fold: int  # which validates it
    training: Training


@dataclass(frozen=True)
class TrialContext:
    """What all the trials of a run share. It is sent to each worker once."""

    task: Task[Any]
    model: ModelFactory | None = None
    device: str = "cpu"

    def local_device(self) -> torch.device:
        if self.device == "auto":
            return torch.device("cuda" if torch.cuda.is_available() else "cpu")
        return torch.device(self.device)

    def network(self, trial: Trial, device: torch.device | str = "cpu") -> Network:
        """With the weights that the trial starts from."""
        return Network(trial.arm, trial.seed, trial.training, self.task.sizes, self.model, device)


@dataclass(frozen=True)
class Outcome:
    """How a trial fared. It has either `measured` or a `problem`."""

    status: Status
    measured: Measured | None = None
    problem: str | None = None


def run_trial(context: TrialContext, trial: Trial) -> tuple[Outcome, bytes | None]:
    """The outcome and the weights. Whatever goes wrong is recorded, not raised."""
    try:
        with reproducible():
            network = context.network(trial, context.local_device())
            if network.encoding.abilities.causal_only and not (
                context.task.causal or context.model
            ):
                problem = "It is causal only, and in this task each token also sees later ones."
                return Outcome("inapplicable", problem=problem), None
            network.fit(context.task, trial.fold)
            measured = evaluate(network, context.task, trial.fold)
    except Diverged:
        problem = "Its loss stopped being finite. Try a lower --learning-rate."
        return Outcome("diverged", problem=problem), None
    except OutOfReach as error:
        return Outcome("unreached", problem=str(error)), None
    except ValueError as error:
        return Outcome("refused", problem=str(error)), None
    except Exception as error:
        return Outcome("crashed", problem=f"{type(error).__name__}: {error}"), None
    return Outcome("done", measured), safetensors.torch.save(network.weights())
