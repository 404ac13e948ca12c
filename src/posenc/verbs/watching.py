"""How a comparison tells of its progress, without printing anything itself."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Outline:
    source: str
    task: str
    settings: dict[str, Any]
    notes: tuple[str, ...]
    folder: Path
    trials: int
    finished: int  # found in the folder
    workers: int  # trials at a time


class Watcher:
    """Hears nothing. Override what you want to show."""

    def started(self, outline: Outline) -> None:
        """The settings are chosen and training is about to begin."""

    def trained(self, encoding: str, seed: int, problem: str | None) -> None:
        """One more trial has ended."""

    def noted(self, note: str) -> None:
        """Something happened that changes no result."""
