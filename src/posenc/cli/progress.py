"""A comparison's settings, notes and progress, on stderr."""

import time
from datetime import timedelta
from typing import Self

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from posenc.api.watching import Outline, Watcher
from posenc.cli.terminal import Terminal

_MOST_TARGETS = 8


class TerminalWatcher(Watcher):
    """A bar in a terminal, and a line for each trial anywhere else."""

    def __init__(self) -> None:
        self.console = Terminal(stderr=True)
        self.bar = Progress(
            BarColumn(),
            MofNCompleteColumn(),
            TextColumn("trials in"),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=self.console,
            transient=True,
            refresh_per_second=2,
        )
        self.resumed = self.ended = self.total = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self.bar.live.is_started:
            self.bar.stop()
        if kind is KeyboardInterrupt and self.total:
            self.noted(
                f"Stopped. The same command goes on from the {self.ended} trials that finished."
            )
        elif kind is None:
            self.console.say()

    def started(self, outline: Outline) -> None:
        settings = dict(outline.settings)
        targets = settings.pop("targets", [])
        named = ", ".join(targets) if len(targets) <= _MOST_TARGETS else f"{len(targets)} columns"
        self.console.say(f"{outline.source}: {outline.task} {named}".rstrip(), style="bold")
        chosen = (f"{name}={value}" for name, value in settings.items() if value is not None)
        self.console.say(" ".join(chosen))
        for note in outline.notes:
            self.noted(note)
        if outline.finished:
            self.noted(f"Found {outline.finished} of {outline.trials} trials in {outline.folder}.")
        self.resumed = self.ended = outline.finished
        self.total, self.began = outline.trials, time.monotonic()
        self.workers = min(outline.workers, outline.trials - outline.finished)
        self.task = self.bar.add_task("", total=self.total, completed=self.ended)
        if self.console.is_terminal:
            self.bar.start()

    def trained(self, encoding: str, seed: int, problem: str | None) -> None:
        self.ended += 1
        # Until every worker has finished one, the others' trials are nearly done as well.
        each = (time.monotonic() - self.began) / max(self.ended - self.resumed, self.workers)
        left = f"about {timedelta(seconds=round(each * (self.total - self.ended)))} left"
        self.bar.update(self.task, completed=self.ended, description=left)
        if not self.console.is_terminal:
            outcome = "failed" if problem else "done"
            self.noted(f"[{self.ended}/{self.total}] {encoding}, seed {seed}: {outcome}; {left}")

    def noted(self, note: str) -> None:
        self.console.note(note)
