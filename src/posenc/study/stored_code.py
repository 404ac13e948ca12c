"""A run folder may name a class, but it may come from anyone: it never supplies the code."""

import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from posenc.core.errors import InputError


@contextmanager
def importing_nothing_from(folder: Path, spec: str) -> Iterator[None]:
    """Refuse every import from `folder`, however indirect, while the stored `spec` is in use."""
    guard, path = _Guard(folder, spec), sys.path.copy()
    sys.meta_path.insert(0, guard)
    try:
        yield
    finally:
        sys.meta_path.remove(guard)
        sys.path[:] = path  # or a later import could reach the run through the current folder


class _Guard:
    """Python asks it about each module before any of the module's code is run."""

    def __init__(self, folder: Path, spec: str) -> None:
        self.folder, self.spec = folder.resolve(), spec
        # With --out . the user's own environment may lie within the run folder.
        roots = {Path(entry).resolve() for entry in sys.path} - {Path.cwd()}
        self.installed = [root for root in roots if self.folder in root.parents]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> None:
        found = PathFinder.find_spec(name, path)
        if found is None or found.origin is None:
            return
        file = Path(found.origin).parent.resolve() / Path(found.origin).name  # it may be a link
        if name.endswith(".__main__"):
            raise InputError(f"This run's encoding is in {file}, a program, so it is not imported.")
        if self._inside(file) or self._inside(file.resolve()):
            raise InputError(
                f"This run's encoding needs {file}, which lies in the run folder, and code from "
                "there is run only if you name it. If you trust it, add --encoding "
                f"{shlex.quote(self.spec)}, or in Python posenc.load(..., encoding={self.spec!r})."
            )

    def _inside(self, place: Path) -> bool:
        return place.is_relative_to(self.folder) and not any(
            map(place.is_relative_to, self.installed)
        )
