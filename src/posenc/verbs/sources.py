"""The data of a comparison: what was named, its test file, or something built in."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

from posenc.data.datasets import Cases, Dataset
from posenc.data.options import several
from posenc.data.reading import read
from posenc.data.sentences import sentence_cases
from posenc.errors import InputError

SENTENCES = "sentences"

_ROLES = {"id", "time", "label"}
_LASTING = (*sorted(_ROLES), "missing", "keep_sentinels", "date_order", "timezone", "repeats")


def gather(
    data: Any, test: Any, reading: dict[str, Any]
) -> tuple[Dataset, Dataset | None, list[str]]:
    """The data, the test cases if they are apart from it, and every note on reading them."""
    named = isinstance(data, str) and data == SENTENCES and not Path(data).is_file()
    if named or (data is None and reading.get("task") in ("text", "classify")):
        return *sentence_cases(), []
    dataset = read(data, **reading)
    notes = list(dataset.notes)
    if test is None and isinstance(dataset, Cases) and (test := _beside(data)):
        notes.append(f"Took {test.name} as the test cases (--test).")
    if test is None:
        return dataset, None, notes
    held = test if isinstance(test, Dataset) else read(test, **reading)
    notes += [f"{held.source}: {note}" for note in held.notes if note not in dataset.notes]
    return dataset, held, notes


def lasting(data: Dataset, reading: dict[str, Any]) -> dict[str, Any]:
    """The arguments that say what the data means, as against how one file of it is laid out."""
    known = {"id": getattr(data, "id_column", None)} | reading
    kept = {name: known[name] for name in _LASTING if known.get(name) is not None}
    return {k: v if isinstance(v, str | bool) else several(v) for k, v in kept.items()}


def read_alike(data: Any, earlier: dict[str, Any], given: dict[str, Any]) -> Dataset:
    """Read new data as a comparison's was read, though it may lack the labels or the ids."""
    if isinstance(data, Dataset):
        return read(data, **given)
    try:
        return read(data, **earlier | given)
    except InputError as error:
        absent = [
            role
            for role in earlier.keys() & _ROLES - given.keys()
            if any(f"named {name!r}" in str(error) for name in several(earlier[role]))
        ]
        if not absent or (isinstance(data, str) and data == "-"):
            raise
    return read_alike(data, {k: v for k, v in earlier.items() if k not in absent}, given)


def _beside(data: Any) -> Path | None:
    if not isinstance(data, str | PathLike):
        return None
    path = Path(data)
    name = re.sub(
        r"_train(?=\.|$)", lambda m: "_TEST" if m[0].isupper() else "_test", path.name, flags=re.I
    )
    return path.with_name(name) if name != path.name and path.with_name(name).is_file() else None
