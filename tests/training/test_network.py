import copy

import pytest

from posenc.tasks.base import View
from posenc.tasks.options import Options
from posenc.tasks.scoring import score
from posenc.training.arms import as_arm
from posenc.training.network import Network
from tests.series import hourly, task_of, wave


def network(task, steps):
    training = Options().training(steps=steps, batch=16, dim=16, learning_rate=0.02)
    return Network(as_arm("sinusoidal"), 0, training, task.sizes)


def test_a_network_and_the_baselines_are_fitted_and_scored_alike():
    task = task_of(hourly(wave(noise=0.05)))
    predictors = [network(task, steps=100), *(baseline() for baseline in task.baselines)]
    model, last, seasonal, ridge = (
        score(predictor.fit(task, 0), task, View("test")).loss.mean for predictor in predictors
    )
    assert max(model, seasonal, ridge) < 0.1 * last


def test_the_first_step_moves_each_weight_by_the_learning_rate():
    """Adam's first step has that size whatever the gradient is, and weight decay adds little."""
    task = task_of(hourly(wave()))
    fresh = network(task, steps=1)
    before = copy.deepcopy(fresh.model.head.weight)
    moved = (fresh.fit(task, 0).model.head.weight - before * (1 - 0.02 * 0.01)).abs()
    assert moved.flatten().tolist() == pytest.approx([0.02] * 16, rel=1e-3)
