"""Results go to stdout; progress and notes go to stderr."""

import json
from typing import Any

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    """A console that prints users' text as it is, with no markup read into it."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def print_json(document: Any) -> None:
    console().file.write(json.dumps(document, indent=2, allow_nan=False) + "\n")
