"""Files are written whole or not at all."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from posenc.errors import InputError


def refuse_to_overwrite(out: Path | None, data: object) -> None:
    """`data` is whatever the reader takes; only a path can be the same file as `out`."""
    source = Path(data) if isinstance(data, str | os.PathLike) else None
    if out and source and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out {out} is the data itself. Choose another file.")


def write_whole(path: Path, content: bytes, comfort: str = "") -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves what was there."""
    draft = path.parent / f".{path.name}.part"
    try:
        # Replacing would put a file in the place of a device or a link, as with --out /dev/stdout.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            raise OSError(errno.EEXIST, "a folder, a link or a device has that name")
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Mend that and run the same command again. "
            f"{comfort}".rstrip()
        ) from None
