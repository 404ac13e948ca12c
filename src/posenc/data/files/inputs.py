"""A path, a pipe or an archive becomes a plain file, to be read as bytes or as text."""

import bz2
import codecs
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike, fspath
from os.path import expanduser
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import Any, TextIO

import chardet

from posenc.core.errors import InputError
from posenc.data.limits import MOST_LINE_BYTES, check_size
from posenc.data.names import vocabulary

BLOCK = 1 << 20
_UNPACKERS: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY&SY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ\0": lzma.open,
}
_DAMAGE = (EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error, zipfile.BadZipFile)
# With other Latin code pages among these, the £ and ³ of Windows-1252 are taken for Ł and ł.
_CHARSETS = vocabulary(
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 cp1252 "
    "cp1251 cp1253 cp1255 cp1256 cp932 euc_jis_2004 gb18030 big5 cp949"
)
# A table may begin with BMI, as a bitmap begins with BM, and hold the NULs of a power cut.
_SEEMS_BINARY = re.compile(rb"\A[A-Z]{2}|(?<=[^\0])\0{8,}")
_ASCII_LINES = re.compile(rb"(?<![^\r\n])[^\0\r\n\x80-\xff]*[\r\n]")


@dataclass(frozen=True)
class InputFile:
    name: str  # as the user knows it
    path: Path  # of its plain bytes
    inner: PurePath  # its name without the compression's suffix
    given_charset: str | None = None

    @property
    def suffix(self) -> str:
        return self.inner.suffix.lower()

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def head(self, size: int) -> bytes:
        with self.path.open("rb") as stream:
            return stream.read(size)

    def tail(self, size: int) -> bytes:
        with self.path.open("rb") as stream:
            stream.seek(max(self.size - size, 0))
            return stream.read()

    @cached_property
    def charset(self) -> str:
        charset = self.given_charset
        if not charset:
            excerpt = _SEEMS_BINARY.sub(b"", self._excerpt())
            found = chardet.detect(excerpt, include_encodings=_CHARSETS, compat_names=False)
            charset = found["encoding"]
        if charset is None:
            raise InputError(
                f"{self.name} is a binary file, not a table or text. Save it as CSV, xlsx, "
                "Parquet or JSON Lines."
            )
        name = codecs.lookup(charset).name
        return "utf-8" if name in ("ascii", "utf-8-sig") else name

    def _excerpt(self) -> bytes:
        """The first lines that are not ASCII. A table's digits would drown its few words."""
        with self.path.open("rb") as stream:
            while block := stream.read(BLOCK) + stream.readline(MOST_LINE_BYTES):
                if not block.isascii():
                    return _ASCII_LINES.sub(b"", block)
        return self.head(BLOCK)

    @contextmanager
    def text(self, *, strict: bool = True) -> Iterator[TextIO]:
        """The text with no byte-order mark, and `\\n` for every kind of line end."""
        encoding = "utf-8-sig" if self.charset == "utf-8" else self.charset
        errors = "strict" if strict or self.given_charset else "replace"
        try:
            with self.path.open(encoding=encoding, errors=errors) as stream:
                yield stream
        except UnicodeError:
            raise InputError(
                f"{self.name} is not in {self.charset}, or not all of it. Name its encoding with "
                "--charset, or save it again as UTF-8."
            ) from None

    @cached_property
    def beginning(self) -> str:
        """Enough of the text to tell its format."""
        with self.text(strict=False) as text:
            return text.read(1 << 16)


@contextmanager
def opened(data: Any, charset: str | None = None) -> Iterator[InputFile]:
    """The bytes of a path, of `-` (stdin) or of an open file, decompressed."""
    with TemporaryDirectory(prefix="posenc-", ignore_cleanup_errors=True) as scratch:
        file = _unpack(_locate(data, Path(scratch, "copy")), Path(scratch, "plain"))
        if not file.size:
            raise InputError(f"{file.name} is empty. Export or download it again.")
        yield replace(file, given_charset=charset)


def read_text(path: Path) -> str:
    """All the text of a file, whatever its encoding and compression."""
    with opened(path) as file, file.text(strict=False) as text:
        return text.read()


def _locate(data: Any, copy: Path) -> InputFile:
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
        return InputFile("stream", copy, PurePath(str(getattr(data, "name", ""))))
    if fspath(data) == "-":
        _spool(sys.stdin.buffer, copy, "Standard input")
        return InputFile("standard input", copy, PurePath())
    path = Path(expanduser(data))  # unlike pathlib's, this lets ~draft.csv be a file
    try:
        with path.open("rb") as stream:
            if path.is_file():
                check_size(path.name, path.stat().st_size)
                return InputFile(path.name, path, path)
            _spool(stream, copy, path.name)
            return InputFile(path.name, copy, path)
    except FileNotFoundError:
        fix = "Download it first" if "://" in fspath(data) else "Check the path"
        raise InputError(f"There is no file {fspath(data)}. {fix}.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Name one file in it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be opened: {error.strerror}. Check the path.") from None


def _spool(stream: Any, copy: Path, name: str, packed: int | None = None) -> None:
    with copy.open("wb") as out:
        while block := stream.read(BLOCK):
            out.write(block.encode() if isinstance(block, str) else block)
            check_size(name, out.tell(), packed)


def _unpack(file: InputFile, plain: Path) -> InputFile:
    head = file.head(16)
    try:
        if head.startswith(b"PK\3\4"):
            return _unzip(file, plain)
        for magic, unpacker in _UNPACKERS.items():
            if head.startswith(magic):
                with unpacker(file.path) as stream:
                    _spool(stream, plain, file.name, file.size)
                packed = file.suffix in (".gz", ".gzip", ".bz2", ".xz")
                inner = PurePath(file.inner.stem) if packed else file.inner
                return InputFile(file.name, plain, inner)
    except _DAMAGE as error:
        raise damaged(file.name, error) from None
    return file


def _unzip(file: InputFile, plain: Path) -> InputFile:
    with zipfile.ZipFile(file.path) as archive:
        if {"[Content_Types].xml", "mimetype", "xl/workbook.xml"} & set(archive.namelist()):
            return file  # a workbook
        members = [
            member
            for member in archive.infolist()
            if not member.is_dir() and not PurePath(member.filename).name.startswith(".")
        ]
        if len(members) != 1:
            raise InputError(f"{file.name} holds {len(members)} files. Unpack it and name one.")
        with archive.open(members[0]) as stream:
            _spool(stream, plain, file.name, file.size)
        return InputFile(file.name, plain, PurePath(members[0].filename))


def damaged(name: str, cause: object) -> InputError:
    return InputError(f"{name} is truncated or damaged ({cause}). Export or download it again.")
