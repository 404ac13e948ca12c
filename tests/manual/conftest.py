"""A reader's folder: small stand-ins for the files that the manual names, and brief training."""

import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import posenc
from posenc.api import comparison
from posenc.guide import training
from tests.series import hourly, wave

BRIEFLY = {"steps": 2, "seeds": 2, "max_windows": 12, "jobs": 1}


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    hourly(wave(14_400, period=24)).to_csv(folder / "ETTh1.csv", index=False)
    hourly(wave()).to_csv(folder / "sales.csv", index=False)
    hourly(wave()).rename(columns={"value": "users"}).to_csv(folder / "bikes.csv", index=False)
    meters = pd.concat(hourly(wave(600, seed=n), meter=f"m{n}") for n in range(2))
    meters.rename(columns={"value": "demand"}).to_csv(folder / "load.csv", index=False)
    rng, days = np.random.default_rng(0), pd.date_range("2015-01-01", periods=300)
    items = pd.DataFrame({"unique_id": np.repeat(["a", "b"], 300), "ds": np.tile(days, 2)})
    items = items.assign(y=rng.poisson(2, 600), sell_price=rng.integers(4, 7, 600) / 2)
    for event in ("Cultural", "National", "Religious", "Sporting"):
        items[f"event_type_{event}"] = rng.binomial(1, 0.05, 600)
    items.to_csv(folder / "walmart.csv", index=False)
    for seed, part in enumerate(("TRAIN", "TEST")):
        cases = np.random.default_rng(seed).normal(size=(20, 8)).round(2)
        rows = [f"{','.join(map(str, case))}:{'ab'[n % 2]}" for n, case in enumerate(cases)]
        text = "\n".join(["@classLabel true a b", "@data", *rows])
        (folder / f"Gestures_{part}.ts").write_text(text)
    for name in ("novel.txt", "book.txt"):
        (folder / name).write_text("The cat sat on the mat, and the dog did not mind.\n" * 60)
    config = transformers.LlamaConfig(
        vocab_size=384, hidden_size=16, intermediate_size=8, num_hidden_layers=1,
        num_attention_heads=2,
    )  # fmt: skip
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "checkpoint")
    transformers.ByT5Tokenizer().save_pretrained(folder / "checkpoint")
    shutil.copytree(folder / "checkpoint", folder / "EleutherAI/pythia-70m")  # so none is fetched
    return folder


@pytest.fixture
def desk(stand_ins, tmp_path, monkeypatch):
    def compare(*data, **options):
        return real(*data, **options | BRIEFLY)

    real = comparison.compare
    monkeypatch.setattr(posenc, "compare", compare)
    monkeypatch.setattr(comparison, "compare", compare)
    monkeypatch.setattr(training, "_STEPS", BRIEFLY["steps"])
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.chdir(shutil.copytree(stand_ins, tmp_path / "desk"))
    torch.manual_seed(0)
