import sys
from types import SimpleNamespace

import pytest

from posenc.cli.app import main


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
