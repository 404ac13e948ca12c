import pytest

import posenc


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
