"""A short comparison of each task, an audit and a scorecard, on an accelerator."""

import numpy as np
import pandas as pd
import pytest
import torch

import posenc
from tests.catalogue import build

RNG = np.random.default_rng(0)
TIMES = pd.Timestamp("2024-01-01") + pd.to_timedelta(RNG.uniform(0.3, 2, 500).cumsum(), "h")
CASES = RNG.normal(size=(40, 12))
DATA = {
    "forecast": (pd.DataFrame({"time": TIMES, "y": np.sin(np.arange(500) / 3)}), {"lookback": 12}),
    "classify": ((CASES, np.arange(40) % 2), {}),
    "regress": ((CASES, CASES[:, 0] + 0.5), {}),
}
ENCODINGS = ("rotary", "learned@index", "sinusoidal+calendar", "time2vec")


class Mine(torch.nn.Module):
    def __init__(self, lookback, horizon, channels):
        super().__init__()
        self.embed, self.horizon = torch.nn.Linear(channels, 16), horizon
        self.block = torch.nn.TransformerEncoderLayer(16, 2, 16, batch_first=True)
        self.head = torch.nn.Linear(16, channels)

    def forward(self, x):
        return self.head(self.block(self.embed(x))[:, -self.horizon :])


@pytest.mark.parametrize("task", [*DATA, "text"])
def test_a_comparison_scores_as_on_the_cpu(device, compare, save, task):
    text = save("the quick brown fox jumps over the lazy dog. " * 300, "words.txt")
    data, options = DATA.get(task, (text, {"lookback": 16}))
    encodings = ENCODINGS if task == "forecast" else ("rotary", "learned")
    there, here = (
        compare(data, encodings, steps=3, seeds=1, device=where, **options).to_dict()
        for where in (str(device), "cpu")
    )
    assert not there["failed"]
    assert set(there["encodings"]) >= set(encodings)
    for name, score in here["encodings"].items():
        assert there["encodings"][name]["test"] == pytest.approx(score["test"], rel=0.05), name


def test_a_users_model_repeats_and_leaves_the_random_state(device, compare):
    data, options = DATA["forecast"]
    options = options | {"horizon": 4, "steps": 3, "seeds": 1, "device": str(device)}
    module, scores = torch.get_device_module(device), []
    for _ in range(2):
        torch.rand(1, device=device)
        before = module.get_rng_state(device)
        results = compare(data, ["rotary"], model=Mine, **options).to_dict()
        assert torch.equal(module.get_rng_state(device), before)
        scores.append(results["encodings"]["rotary"]["test"])
    assert scores[0] == pytest.approx(scores[1], rel=1e-4)


@pytest.mark.parametrize("spec", ["none", "rotary", "alibi", "learned"])
def test_an_audit_finds_what_it_finds_on_the_cpu(device, spec):
    model, x = posenc.Transformer(build(spec), inputs=3).eval(), torch.randn(2, 24, 3)
    here = posenc.audit(model, x, seconds=2)
    there = posenc.audit(model.to(device), x.to(device), seconds=2)
    found, expected = ({c: f.status for c, f in a.findings.items()} for a in (there, here))
    assert found.pop("length") != "fail"  # off the CPU a model is not run past its table
    assert found == {check: status for check, status in expected.items() if check != "length"}


def test_the_scorecard_of_an_encoding_that_is_there(device):
    encoding = build("learned+t5")
    expected = posenc.properties(encoding)
    assert posenc.properties(encoding.to(device)) == expected
