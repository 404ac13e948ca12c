"""Files are written whole or not at all."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from posenc.core.errors import InputError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def refuse_to_overwrite(out: Path | None, data: object) -> None:
    """`data` is whatever the reader takes; only a path can be the same file as `out`."""
    source = Path(data) if isinstance(data, str | os.PathLike) else None
    if out and source and out.exists() and source.exists() and out.samefile(source):
        raise InputError(f"--out {out} is the data itself. Choose another file.")


def check_page(out: Path | None) -> None:
    """A page may take the place of another page or of an empty file, and of nothing else."""
    if out is None or not out.exists():
        return
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Name a file, such as {out / 'page.html'}.")
    if out.suffix.lower() not in (".html", ".htm") and out.stat().st_size:
        raise InputError(f"--out {out} is there already, and is no .html page. Choose another.")


def write_whole(path: Path, content: bytes, comfort: str = "", *, follow: bool = True) -> None:
    """Replace `path` in one step, so that a crash or a full disk leaves what was there.

    If `path` is a link, `follow` replaces what it leads to, and otherwise the link itself.
    """
    target = Path(os.path.realpath(path)) if follow else path
    draft = target.parent / f".{target.name}.part"
    try:
        # Replacing would put a file in the place of a pipe or a device, as with --out /dev/null.
        if path.exists() and not path.is_file():
            raise OSError(errno.EEXIST, "a folder or a device has that name")
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.unlink(missing_ok=True)  # whatever has that name may be a link to another file
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        with suppress(OSError):
            draft.unlink()
        raise InputError(
            f"Cannot write {path}: {error.strerror}. Mend that and run the same command again. "
            f"{comfort}".rstrip()
        ) from None
