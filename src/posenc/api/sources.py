"""The data of a comparison: what was named, its test file, or something built in."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from posenc.core.errors import InputError, UnknownName, unknown
from posenc.data.datasets import Cases, Dataset
from posenc.data.options import several
from posenc.data.reading import read
from posenc.data.sentences import sentence_cases

_SENTENCES = "sentences"
_ROLES = ("id", "label", "time")
_LASTING = (*_ROLES, "missing", "keep_sentinels", "date_order", "timezone", "repeats")


def gather(data: Any, test: Any, reading: dict[str, Any]) -> tuple[Dataset, Dataset | None]:
    """The data, with every note on the reading, and the test cases if they are apart from it."""
    named = isinstance(data, str) and data == _SENTENCES and not Path(data).is_file()
    if named or (data is None and reading.get("task") in ("text", "classify")):
        _refuse_for_sentences(reading | {"test": test})
        return sentence_cases()
    dataset = read(data, **reading)
    notes = list(dataset.notes)
    if test is None and isinstance(dataset, Cases) and (test := beside(data)):
        notes.append(f"Took {test.name} as the test cases (--test).")
    if test is None:
        return dataset, None
    held = test if isinstance(test, Dataset) else read(test, **dataset.arguments)
    notes += [f"{held.source}: {note}" for note in held.notes if note not in dataset.notes]
    return replace(dataset, notes=tuple(notes)), held


def check_arguments(verb: Callable[..., Any], reading: dict[str, Any]) -> None:
    """What a verb does not take itself goes to `read`, which would be blamed for a slip."""
    own, of_read = (inspect.signature(function).parameters for function in (verb, read))
    for name in reading:
        if name not in of_read:
            known = [*(key for key in own if key not in ("self", "reading")), *list(of_read)[1:]]
            raise TypeError(str(unknown(f"argument of {verb.__name__}", name, known)))


def lasting(data: Dataset) -> dict[str, Any]:
    """The arguments that say what the data means, as against how one file of it is laid out."""
    known = {"id": getattr(data, "id_column", None)} | data.arguments
    return {name: known[name] for name in _LASTING if known.get(name) is not None}


def read_alike(data: Any, earlier: dict[str, Any], given: dict[str, Any]) -> Dataset:
    """Read new data as a comparison's was read, though it may lack the labels, ids or times."""
    if isinstance(data, Dataset):
        return read(data, **given)
    try:
        return read(data, **earlier | given)
    except UnknownName as error:
        carried = [role for role in _ROLES if role in earlier and role not in given]
        absent = [role for role in carried if error.name in _columns(earlier[role])]
        if not absent or _is_stream(data):
            raise
    rest = {name: value for name, value in earlier.items() if name not in absent}
    return read_alike(data, rest, given)


def _refuse_for_sentences(given: dict[str, Any]) -> None:
    for name, value in given.items():
        if name != "task" and value is not None and value is not False:
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} has no meaning for the built-in sentences. Leave it out.")


def _columns(names: Any) -> set[str]:
    """`a,b` is either one column or two."""
    return {part.strip() for name in several(names) for part in (name, *name.split(","))}


def _is_stream(data: Any) -> bool:
    """A stream cannot be read twice."""
    return data == "-" if isinstance(data, str) else hasattr(type(data), "read")


def beside(data: Any) -> Path | None:
    """The file `X_TEST.ts` that lies beside `X_TRAIN.ts`, if there is one."""
    if not isinstance(data, str | PathLike):
        return None
    path = Path(data)
    name = re.sub(
        r"_train(?=\.|$)", lambda m: "_TEST" if m[0].isupper() else "_test", path.name, flags=re.I
    )
    return path.with_name(name) if name != path.name and path.with_name(name).is_file() else None
