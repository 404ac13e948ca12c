"""Runs stored by each released format open, whole. Add a folder for a new format; edit none."""

import io
import json
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

import posenc
from posenc.study.results import FORMAT
from posenc.tasks.registry import TASKS

STORED = Path(__file__).parent / "stored"
RUNS = sorted(path.parent for path in STORED.glob("format-*/*/results.json"))


@pytest.fixture(params=RUNS, ids=lambda path: f"{path.parent.name}-{path.name}")
def stored(request, tmp_path):
    return shutil.copytree(request.param.parent, tmp_path / "copy") / request.param.name


def holds(now, then):
    """Whether everything that was stored is still there; keys may have been added."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return all(holds(*pair) for pair in zip(now, then, strict=True))
    return now == then


def test_the_present_format_has_a_stored_run_of_every_task():
    names = [run.name for run in RUNS if run.parent.name == f"format-{FORMAT}"]
    assert names == sorted(TASKS)


def test_its_results_open_whole(stored):
    run, then = posenc.load(stored), json.loads((stored / "results.json").read_text())
    assert holds(run.to_dict(), then)
    assert all(key in run for key in then)
    assert [*run.verdict.findings, "Build it with:", run.verdict.code] == str(run).splitlines()


def test_its_trials_are_found_again_even_after_another_budget(stored, cli):
    then = json.loads((stored / "results.json").read_text())
    kept = {path: path.read_bytes() for path in stored.glob("trials/*-seed*")}
    _, _, data, *flags = shlex.split(then["command"])
    words = ["compare", stored.parent / data, *flags, "--out", stored, "--jobs", 1, "--json"]
    trials = len(kept) // 2
    assert f"[{trials}/{trials}]" in cli(*words, "--steps", 1).err
    done = cli(*words)
    assert f"Found {trials} of {trials} trials" in done.err
    now = json.loads(done.out)
    assert holds(now["encodings"], then["encodings"])
    assert now["verdict"]["recommended"] == then["verdict"]["recommended"]
    assert all(path.read_bytes() == content for path, content in kept.items())


def test_it_predicts_what_it_did(stored, cli):
    (data,) = stored.parent.glob(f"{stored.name}.*")
    found = pd.read_csv(io.StringIO(cli("predict", stored, data).out))
    pd.testing.assert_frame_equal(found, pd.read_csv(f"{stored}-predicted.csv"), rtol=1e-4)


def test_an_open_run_keeps_its_model_when_the_folder_gets_another(tmp_path):
    folder = shutil.copytree(STORED / "format-1/forecast", tmp_path / "copy")
    run = posenc.load(folder)
    shutil.copy(next(folder.glob("trials/none*.safetensors")), folder / "model.safetensors")
    kept, replaced = (
        one.predict(STORED / "format-1/forecast.csv").forecast for one in (run, posenc.load(folder))
    )
    expected = pd.read_csv(STORED / "format-1/forecast-predicted.csv").forecast.tolist()
    assert kept.tolist() == pytest.approx(expected, rel=1e-4)
    assert replaced.tolist() != pytest.approx(expected, rel=1e-4)


def test_its_report_is_drawn_again(stored, cli):
    assert cli("report", stored).code == 0
    score = posenc.load(stored)["encodings"]["none"]["test"]
    assert f"{score:.3f}" in (stored / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("results.json", '{"format": 99}', "Upgrade posenc"),
        ("results.json", '{"format": 1', "Cannot read"),
        ("results.json", '{"mine": 1}', "Cannot read"),
        ("model.json", '{"mine": 1}', "damaged"),
        ("model.safetensors", "junk", "damaged"),
    ],
)
def test_a_newer_or_damaged_folder_is_refused(cli, tmp_path, file, content, said):
    folder = shutil.copytree(STORED / "format-1/forecast", tmp_path / "copy")
    (folder / file).write_text(content)
    done = cli("predict", folder, STORED / "format-1/forecast.csv")
    assert (done.code, done.out) == (2, "")
    assert said in done.err
