"""What users saved with posenc 0.1.0 loads, and gives the same numbers. See `stored/write.py`."""

import copy
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import posenc
from posenc.core import moved

STORED = Path(__file__).with_name("stored")
RECORDS = torch.load(STORED / "records.pt", weights_only=True)
MODELS = pytest.mark.parametrize("spec", RECORDS["models"])


def load(name):
    return torch.load(STORED / name, weights_only=False)


@MODELS
def test_a_whole_model(spec):
    model, record = load("models.pt")[spec], RECORDS["models"][spec]
    assert type(model) is posenc.Transformer
    assert_close(model(**record["call"]), record["output"])
    fresh = posenc.create(spec, dim=8, heads=2, length=9)
    for old, new in zip(model.encoding.modules(), fresh.modules(), strict=True):
        assert vars(old).keys() >= vars(new).keys()  # so every other method works as well


@MODELS
def test_a_state_dict(spec):
    record, encoding = RECORDS["models"][spec], posenc.create(spec, dim=8, heads=2, length=9)
    model = posenc.Transformer(encoding, dim=8, heads=2, layers=1)
    model.load_state_dict(record["weights"])
    assert_close(model(**record["call"]), record["output"])


def test_a_filled_cache_decodes_on():
    stored = load("cache.pt")
    assert_close(stored["attend"](*stored["step"]), RECORDS["cache"])
    assert len(stored["attend"].keywords["cache"]) == 6


def test_the_tables_of_a_patched_model():
    tables = load("patched.pt")(torch.zeros(1), torch.tensor([[0, 1, 100_000]]))
    assert_close(tables, RECORDS["patched"])


def test_a_process_that_has_not_imported_posenc_loads_them():
    script = "import sys, torch; print(len(torch.load(sys.argv[1], weights_only=False)))"
    shown = subprocess.check_output([sys.executable, "-c", script, STORED / "models.pt"])
    assert int(shown) == len(RECORDS["models"])


@pytest.mark.parametrize("old", moved._MOVED)
def test_each_old_path_leads_to_its_new_home(old):
    module, _, name = old.rpartition(".")
    found = pickle.loads(f"cposenc.{module}\n{name}\n.".encode())
    assert f"{found.__module__}.{found.__name__}" == f"posenc.{moved._MOVED[old]}"


def test_a_users_attribute_of_an_old_name_is_left_alone():
    encoding = posenc.Rotary(8)
    encoding._ladder = [1, 2]
    assert copy.deepcopy(encoding)._ladder == [1, 2]
