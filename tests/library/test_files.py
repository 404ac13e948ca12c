"""Writing a file destroys nothing that is not one."""

import os
from pathlib import Path

import pytest

import posenc
from posenc.files import write_whole


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", [".", "pipe", "link"])
def test_a_folder_a_pipe_or_a_link_is_not_replaced(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkfifo("pipe")
    Path("file").write_bytes(b"old")
    Path("link").symlink_to("file")
    with pytest.raises(posenc.InputError, match="has that name"):
        write_whole(Path(name), b"new")
    assert sorted(os.listdir()) == ["file", "link", "pipe"]
    assert Path("pipe").is_fifo()
    assert Path("link").read_bytes() == b"old"
