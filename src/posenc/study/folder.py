"""The run folder: what it holds, and how it is written so that nothing is lost."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from filelock import FileLock, Timeout

from posenc.errors import InputError
from posenc.files import write_whole
from posenc.study.results import FORMAT, Results
from posenc.study.trial import Trial

IDENTITY = "run.json"
RESULTS = "results.json"
REPORT = "report.html"
WEIGHTS = "model.safetensors"
PREDICTOR = "model.json"

T = TypeVar("T")


class RunFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path)

    @contextmanager
    def claimed(self, identity: dict[str, Any]) -> Iterator[None]:
        """Hold the folder for the run with this data and these settings, and for no other."""
        self._check(identity)
        lock = FileLock(self.path / ".lock", timeout=0)
        try:
            (self.path / "trials").mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another comparison is running in {self.path}. "
                "Wait for it, or choose another --out."
            ) from None
        except OSError as error:
            raise InputError(
                f"Cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        try:
            self._check(identity)  # another run may have come and gone since
            self.write(IDENTITY, identity)
            yield
        finally:
            lock.release()

    def write(self, name: str, content: Any) -> None:
        """Bytes as they are, and anything else as JSON."""
        if not isinstance(content, bytes):
            content = msgspec.json.format(msgspec.json.encode(content), indent=1) + b"\n"
        write_whole(self.path / name, content, "Finished trials are kept.")

    def read(self, name: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode((self.path / name).read_bytes(), type=kind)
        except (OSError, msgspec.DecodeError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            raise InputError(
                f"Cannot read {self.path / name}: {reason}. Give the folder of a finished "
                "`posenc compare`; running that command again restores its files."
            ) from None

    def results(self) -> Results:
        stored = self.read(RESULTS, dict).get("format")
        if stored != FORMAT:
            raise InputError(
                f"{self.path} has format {stored}, and this posenc reads format {FORMAT}. "
                "Upgrade posenc."
            )
        return self.read(RESULTS, Results)

    def keep(self, key: str, trial: Trial, weights: bytes | None) -> None:
        """The record goes last: a trial counts as finished once it is there."""
        if weights is not None:
            self.write(f"{_stem(key, trial.seed)}.safetensors", weights)
        self.write(f"{_stem(key, trial.seed)}.json", trial)

    def kept(self, key: str, name: str, seed: int) -> Trial | None:
        try:
            trial = self.read(f"{_stem(key, seed)}.json", Trial)
        except InputError:
            return None
        whole = trial.measured is None or self.weights(key, seed).is_file()
        return replace(trial, arm=name) if whole else None

    def weights(self, key: str, seed: int) -> Path:
        return self.path / f"{_stem(key, seed)}.safetensors"

    def _check(self, identity: dict[str, Any]) -> None:
        if not (self.path / IDENTITY).exists():
            for name in (RESULTS, REPORT, WEIGHTS, PREDICTOR):
                if (self.path / name).exists():
                    raise InputError(
                        f"{self.path} holds a {name} that this run would overwrite. "
                        "Choose another --out."
                    )
            return
        stored = self.read(IDENTITY, dict)
        asked = msgspec.json.decode(msgspec.json.encode(identity))
        changes = [
            "other data" if name == "data" else f"{name} {stored.get(name)}, not {value}"
            for name, value in asked.items()
            if stored.get(name) != value
        ]
        if changes:
            raise InputError(
                f"{self.path} holds a run with {'; '.join(changes[:3])}. Results are never mixed: "
                "choose another --out, or delete that folder."
            )


def file_name(text: str, identity: str) -> str:
    """Readable, safe on any file system, and different for each `identity`."""
    readable = re.sub(r"[^a-z0-9@+]+", "-", text.lower()).strip("-")[:40] or "run"
    return f"{readable}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"


def _stem(key: str, seed: int) -> str:
    return f"trials/{key}-seed{seed}"
