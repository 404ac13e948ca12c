import itertools
import sys
from types import SimpleNamespace

import pytest
import torch

import posenc
from posenc.cli.app import main

pytest_plugins = ["tests.kernels.fixtures", "tests.pages.fixtures"]


def pytest_addoption(parser):
    parser.addoption("--device", choices=["standin", "gpu"], help="for tests/devices")


def pytest_ignore_collect(collection_path, config):
    """Registering a device changes the whole process, so those tests run only when asked for."""
    return True if collection_path.name == "devices" and not config.getoption("--device") else None


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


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


@pytest.fixture
def compare(tmp_path):
    """A short comparison in this process, in a new folder each time."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def call(data, encodings=("sinusoidal",), **options):
        quick = {"steps": 8, "seeds": 2, "jobs": 1, "dim": 16, "heads": 2, "out": next(folders)}
        return posenc.compare(data, encodings, **quick | options)

    return call


@pytest.fixture
def save(tmp_path):
    def save(content, name="data.csv", charset="utf-8"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode(charset))
        return path

    return save


@pytest.fixture
def read(save):
    """Read a file with this content."""

    def read(content, name="data.csv", **options):
        return posenc.read(save(content, name), **options)

    return read
