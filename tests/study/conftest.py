import itertools
import sys
from types import SimpleNamespace

import pytest

import posenc
from posenc.cli.app import main


@pytest.fixture
def compare(tmp_path):
    """A short comparison in this process, in a new folder each time."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def call(data, encodings=("sinusoidal",), **options):
        quick = {"steps": 8, "seeds": 2, "jobs": 1, "dim": 16, "heads": 2, "out": next(folders)}
        return posenc.compare(data, encodings, **quick | options)

    return call


@pytest.fixture
def cli(monkeypatch, capsys, tmp_path):
    """The command line, run in this process from an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*words):
        monkeypatch.setattr(sys, "argv", ["posenc", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(code=ended.value.code or 0, out=out, err=err)

    return call
