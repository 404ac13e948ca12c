"""Writing a file destroys nothing that is not one."""

import os
from pathlib import Path

import pytest

import posenc
from posenc.core.files import write_whole


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", [".", "pipe", "link"])
def test_a_folder_a_pipe_or_a_link_to_one_is_not_replaced(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    Path("link").symlink_to("pipe")
    with pytest.raises(posenc.InputError, match="has that name"):
        write_whole(Path(name), b"new")
    assert sorted(os.listdir()) == ["link", "pipe"]
    assert Path("pipe").is_fifo()
    assert Path("link").is_symlink()


def test_a_link_to_a_file_stays_and_the_file_is_written(tmp_path):
    (tmp_path / "file").write_bytes(b"old")
    (tmp_path / "link").symlink_to("file")
    write_whole(tmp_path / "link", b"new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "file").read_bytes() == b"new"
