"""The command line as a terminal, a pipe or a narrow window gets it."""

import os
import subprocess
import sys

import pytest

from tests import interface

COMMAND = [sys.executable, "-m", "posenc"]


@pytest.mark.parametrize(
    "words", [["-h"], *([name, "--help"] for name in interface.commands()), ["inspect"]]
)
def test_piped_output_is_plain_and_fits_80_columns(words, monkeypatch, cli):
    monkeypatch.setenv("COLUMNS", "80")
    done = cli(*words)
    lines = done.out.splitlines()
    assert (done.code, len(lines) > 5) == (0, True)
    assert [s for s in lines if len(s) > 80 or s != s.rstrip() or not s.isprintable()] == []


@pytest.mark.skipif(os.name != "posix", reason="a closed pipe is another error elsewhere")
@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_reader_that_leaves_early_is_not_taken_for_a_failed_audit(flags):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*COMMAND, "inspect", *flags], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_a_name_outside_the_locale_is_escaped(tmp_path):
    (tmp_path / "a.csv").write_text("day,Größe\n2024-01-01,1\n2024-01-02,2\n", encoding="utf-8")
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    shown = subprocess.check_output([*COMMAND, "inspect", tmp_path / "a.csv"], env=ascii_only)
    assert rb"Gr\xf6\xdfe" in shown
