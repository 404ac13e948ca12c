import itertools

import pytest

import posenc


@pytest.fixture
def compare(tmp_path):
    """A short comparison in this process, in a new folder each time."""
    folders = (tmp_path / f"run{number}" for number in itertools.count())

    def call(data, encodings=("sinusoidal",), **options):
        quick = {"steps": 8, "seeds": 2, "jobs": 1, "dim": 16, "heads": 2, "out": next(folders)}
        return posenc.compare(data, encodings, **quick | options)

    return call
