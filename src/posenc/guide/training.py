"""Tiny models, trained on sentences whose meaning lies in their order alone."""

from dataclasses import dataclass

import safetensors.torch
import torch

from posenc.data.sentences import sentence_cases
from posenc.study.arms import as_arm
from posenc.study.classify.frames import logits
from posenc.study.classify.plan import plan_classify
from posenc.study.classify.task import ClassifyTask
from posenc.study.models import as_forward, build_model
from posenc.study.options import Options, Training
from posenc.study.results import Series
from posenc.study.trial import Bench, reproducible, run_trial

_ENCODINGS = ("none", "sinusoidal", "rotary")
_STEPS = 200


@dataclass(frozen=True)
class Learner:
    accuracy: float  # on the test sentences
    shuffled: float  # on the same, with their words shuffled
    curve: Series  # the Brier score on validation
    chances: tuple[float, ...]  # of the right label, for each of the two shown sentences


@dataclass(frozen=True)
class Contest:
    training: Training
    tested: int
    sentences: tuple[tuple[str, str], ...]  # the first test sentence and its mirror, with labels
    learners: dict[str, Learner]


def train_on_sentences() -> Contest:
    """One model for each of three encodings, trained as `posenc compare` would."""
    train, test = sentence_cases()
    plan = plan_classify(train, test, Options(steps=_STEPS))
    task, shown = ClassifyTask(plan), plan.test[:2]
    batch = task.frames.batch(shown, by_time=False)
    learners = {}
    for name in _ENCODINGS:
        arm = as_arm(name)
        trial, weights = run_trial(Bench(task, None, "cpu"), arm, seed=0)
        if trial.measured is None or weights is None:
            raise RuntimeError(f"The guide's {name} model {trial.status}. {trial.problem}")
        with reproducible(), torch.no_grad():
            model = build_model(arm, task.sizes, task.training, None, seed=0).eval()
            model.load_state_dict(safetensors.torch.load(weights))
            chances = logits(as_forward(model)(batch), batch).softmax(dim=-1)
        learners[name] = Learner(
            accuracy=1 - trial.measured.test.mean,
            shuffled=1 - trial.measured.shuffled,
            curve=trial.measured.curve,
            chances=tuple(chances.gather(1, batch.targets[:, None]).flatten().tolist()),
        )
    sentences = tuple((plan.data.names[case], plan.classes[plan.labels[case]]) for case in shown)
    return Contest(task.training, len(plan.test), sentences, learners)
