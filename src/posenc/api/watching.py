"""How a comparison tells of its progress, without printing anything itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Outline:
    """What a comparison is about to do."""

    source: str  # the data's name
    task: str  # forecast, classify or text
    settings: dict[str, Any]  # as in results.json; in rounds, "steps" is None as yet
    notes: tuple[str, ...]  # each guess and repair
    folder: Path
    trials: int  # in all
    finished: int  # of those, found in the folder
    workers: int  # trials at a time


class Watcher:
    """Follows a comparison, and as it stands does nothing. Override what you want to show."""

    def started(self, outline: Outline) -> None:
        """The settings are chosen and training is about to begin."""

    def trained(self, encoding: str, seed: int, problem: str | None) -> None:
        """One more trial has had its last round. `problem` says why, if it has no score."""

    def advanced(self, share: float) -> None:
        """About so much is done of the work that was not found in the folder, from 0 to 1."""

    def noted(self, note: str) -> None:
        """Something happened that changes no result."""
