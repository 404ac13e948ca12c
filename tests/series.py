"""Small series, and the forecasting task made from them."""

import numpy as np
import pandas as pd

import posenc
from posenc.tasks.options import Options, Training
from posenc.tasks.registry import task_for

WINDOW = {"lookback": 12, "horizon": 4, "folds": 1}

_TRAINING = {"steps": 1, "batch": 1, "dim": 32, "heads": 4, "layers": 2}
_TRAINING |= {"learning_rate": 0.01, "usual_steps": 400, "recipe": "muon"}


def hourly(values, start="2024-01-01", **more):
    times = pd.date_range(start, periods=len(values), freq="h")
    return pd.DataFrame({"time": times, "value": values, **more})


def wave(rows=400, period=12, noise=0.1, seed=0):
    jitter = np.random.default_rng(seed).normal(0, noise, rows)
    return 50 + 10 * (np.sin(2 * np.pi * np.arange(rows) / period) + jitter)


def plan_of(data, test=None, **options):
    return task_for(data).plan(data, Options(**options), test)


def training(**terms):
    return Training(**_TRAINING | terms)


def task_of(frame, reading=None, with_times=False, **options):
    data = posenc.read(frame, **reading or {})
    return task_for(data)(plan_of(data, **WINDOW | options), with_times)
