"""The user's own code, by the name that they give it: `package.module:name` or `file.py:name`."""

import inspect
import pkgutil
import runpy
import sys
import sysconfig
import traceback
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from posenc.core.errors import InputError, unknown

_LIBRARIES = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    str(Path(__file__).parents[1]),
    "<frozen",
)


def folder_of(place: str) -> Path:
    """What must be on `sys.path` for the module or the file at `place`, as `python` would have."""
    return (Path(place).parent if place.endswith(".py") else Path()).resolve()


def resolve(place: str, attribute: str, kind: str) -> Any:
    """A file is run anew each time. `kind` is what the message calls the attribute."""
    try:
        if place.endswith(".py"):
            return attrgetter(attribute)(SimpleNamespace(**runpy.run_path(place)))
        return pkgutil.resolve_name(f"{place}:{attribute}")
    except (Exception, SystemExit) as error:
        if isinstance(error, AttributeError) and error.name == attribute:
            known = [key for key, _ in inspect.getmembers(error.obj, callable) if key[0] != "_"]
            raise unknown(f"{kind} in {place}", attribute, known) from None
        raise InputError(
            f"Cannot import {place}: {located(error)}. Name a module that can be imported from "
            f"this folder, as in package.module:{kind}, or a file, as in file.py:{kind}."
        ) from None


def load_named(name: str, kind: str) -> Any:
    """Its folder stays on `sys.path`, since workers and late imports need its neighbours too."""
    place, _, attribute = name.rpartition(":")
    if (folder := str(folder_of(place))) not in sys.path:
        sys.path.append(folder)
    return resolve(place, attribute, kind)


def located(error: BaseException) -> str:
    """The error in one line, with the place in the user's own code from which it came."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_LIBRARIES)]
    where = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}{where}"
