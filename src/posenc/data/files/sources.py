"""A path, a pipe or an archive becomes a plain file that can be read more than once."""

import bz2
import gzip
import lzma
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike, fspath
from os.path import expanduser
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any

from posenc.core.errors import InputError
from posenc.data.limits import check_size

BLOCK = 1 << 20
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)


@dataclass(frozen=True)
class Source:
    name: str  # as the user knows it
    path: Path  # of its plain bytes
    inner: PurePath  # its name without the compression's suffix

    @property
    def suffix(self) -> str:
        return self.inner.suffix.lower()

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def head(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            return file.read(size)

    def tail(self, size: int) -> bytes:
        with self.path.open("rb") as file:
            file.seek(max(self.size - size, 0))
            return file.read()


@contextmanager
def opened(data: Any) -> Iterator[Source]:
    """The bytes of a path, of `-` (stdin) or of an open file, decompressed."""
    with TemporaryDirectory(prefix="posenc-", ignore_cleanup_errors=True) as scratch:
        source = _unpack(_locate(data, Path(scratch, "copy")), Path(scratch, "plain"))
        if not source.size:
            raise InputError(f"{source.name} is empty. Export or download it again.")
        yield source


def _locate(data: Any, copy: Path) -> Source:
    if not isinstance(data, str | PathLike):
        if getattr(data, "closed", False):
            raise InputError("The stream is closed. Pass it while it is open, or pass its path.")
        try:
            _spool(data, copy, "The stream")
        except UnicodeError as error:
            raise InputError(
                f"The stream is not in the encoding that it was opened with ({error}). Open it "
                "with 'rb', or pass its path."
            ) from None
        return Source("stream", copy, PurePath(str(getattr(data, "name", ""))))
    if fspath(data) == "-":
        _spool(sys.stdin.buffer, copy, "Standard input")
        return Source("standard input", copy, PurePath())
    path = Path(expanduser(data))  # unlike pathlib's, this lets ~draft.csv be a file
    try:
        with path.open("rb") as file:
            if path.is_file():
                check_size(path.name, path.stat().st_size)
                return Source(path.name, path, path)
            _spool(file, copy, path.name)
            return Source(path.name, copy, path)
    except FileNotFoundError:
        fix = "Download it first" if "://" in fspath(data) else "Check the path"
        raise InputError(f"There is no file {fspath(data)}. {fix}.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one file in it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None


def _spool(stream: Any, copy: Path, name: str, packed: int | None = None) -> None:
    with copy.open("wb") as file:
        while block := stream.read(BLOCK):
            file.write(block.encode() if isinstance(block, str) else block)
            check_size(name, file.tell(), packed)


def _unpack(source: Source, plain: Path) -> Source:
    head = source.head(16)
    try:
        if head.startswith(b"PK\3\4"):
            return _unzip(source, plain)
        for magic, unpacker in _UNPACKERS.items():
            if head.startswith(magic):
                with unpacker(source.path) as stream:
                    _spool(stream, plain, source.name, source.size)
                packed = source.suffix in (".gz", ".gzip", ".bz2", ".xz")
                inner = PurePath(source.inner.stem) if packed else source.inner
                return Source(source.name, plain, inner)
    except _DAMAGE as error:
        raise damaged(source.name, error) from None
    return source


def _unzip(source: Source, plain: Path) -> Source:
    with zipfile.ZipFile(source.path) as archive:
        if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(archive.namelist()):
            return source  # a workbook
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            raise InputError(f"{source.name} holds {len(members)} files. Unpack it and name one.")
        with archive.open(members[0]) as stream:
            _spool(stream, plain, source.name, source.size)
        return Source(source.name, plain, PurePath(members[0].filename))


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is truncated or damaged ({cause}). Export or download it again.")
