"""A finished comparison: its results, its report, and predictions from its model."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
from torch import nn

from posenc.api.sources import check_arguments, read_alike
from posenc.core.backend import default_modes
from posenc.core.errors import InputError
from posenc.core.notes import Note
from posenc.data.datasets import Dataset
from posenc.pages.comparison import notebook_summary, report_page
from posenc.study.folder import REPORT, RunFolder
from posenc.study.results import Results, Verdict
from posenc.study.saved_model import SavedModel
from posenc.study.stored_code import importing_nothing_from
from posenc.study.wording import on_predictions
from posenc.tasks.base import Pipeline
from posenc.tasks.forecast.intervals import LEVEL
from posenc.training.arms import Candidate, as_arm, names_a_class
from posenc.training.models import ModelFactory
from posenc.training.network import Network, Weights


class Run:
    """What `posenc.compare` and `posenc.load` give. `run["verdict"]` reads like `results.json`.

    Attributes:
        path: The run folder.
        results: `results.json` as frozen dataclasses, whose attributes are its keys.
    """

    path: Path
    results: Results

    def __init__(
        self,
        path: Path,
        results: Results,
        *,
        encoding: Candidate | None = None,
        model: ModelFactory | None = None,
    ) -> None:
        self.path = path
        self.results = results
        self._folder = RunFolder(path.resolve())
        self._encoding = encoding
        self._factory = model
        # Read now, since a later comparison in this folder may recommend another model.
        self._stored: tuple[SavedModel, Pipeline, Weights] | None = None
        with suppress(InputError):  # the results are of use without it
            self._saved_model()

    @property
    def verdict(self) -> Verdict:
        """The recommendation, and what else was found."""
        return self.results.verdict

    def to_dict(self) -> dict[str, Any]:
        """The contents of `results.json`."""
        return msgspec.json.decode(msgspec.json.encode(self.results), type=dict[str, Any])

    def report(self) -> Path:
        """Draw `report.html` again from the results, and give its path."""
        self._folder.write_report(report_page(self.results))
        return self.path / REPORT

    @default_modes()
    def model(self) -> nn.Module:
        """The recommended encoding's best model on validation: a new copy, on the CPU."""
        with self._restored() as (network, _):
            return network.model

    @default_modes()
    def predict(self, data: Any, *, level: float = LEVEL, **reading: Any) -> pd.DataFrame:
        """Forecasts after the end of each series, labels for cases, or the next byte of a text.

        A forecast has `lower` and `upper` bounds meant to hold a share `level` of the truth:
        0.5, 0.8, 0.9 or 0.95. Further arguments go to `posenc.read`. The table's
        `.attrs["notes"]` has the notes on the data, and on how far to trust the model.
        """
        check_arguments(self.predict, reading)
        saved, pipeline, _ = self._saved_model()
        task = self.results.kind
        chosen = {} if isinstance(data, Dataset) else pipeline.reading()  # too late once it is read
        if reading.get("task") not in (None, task.name):
            raise InputError(f"This run is for --task {task.name}. Leave --task out.")
        with self._restored() as (network, imported):
            dataset = read_alike(data, saved.reading, chosen | reading | {"task": task.reads_as})
            try:
                table, notes = pipeline.run(dataset, network, level)
            except InputError:
                raise
            except ValueError as error:
                raise InputError(f"{saved.name} cannot take this data. {error}") from error
        cautions = on_predictions(self.results, level)
        table.attrs["notes"] = list(map(str, (*imported, *dataset.notes, *notes, *cautions)))
        return table

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.to_dict())

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, recommended={self.verdict.recommended!r})"

    def __str__(self) -> str:
        return self.verdict.text

    def _repr_html_(self) -> str:
        return notebook_summary(self.results)

    @contextmanager
    def _restored(self) -> Iterator[tuple[Network, list[Note]]]:
        """The trained model, and a note on any code that only the run folder asked for."""
        saved, _, weights = self._saved_model()
        spec = saved.spec if self._encoding is None else self._encoding
        if spec is None or (saved.own_model and self._factory is None):
            missing = "encoding" if spec is None else "model"
            raise InputError(
                f"This run's {missing} was passed in Python, and code is never stored. "
                f"Pass it again: posenc.load({str(self.path)!r}, {missing}=...)."
            )
        unnamed = self._encoding is None and names_a_class(str(spec))
        with importing_nothing_from(self._folder.path, str(spec)) if unnamed else nullcontext():
            arm, notes = as_arm(spec), []
            if unnamed:
                file = getattr(inspect.getmodule(arm.own), "__file__", "this program")
                notes = [Note("Took the run's encoding {spec} from {file}", spec=spec, file=file)]
            yield saved.restore(arm, self._factory, weights), notes

    def _saved_model(self) -> tuple[SavedModel, Pipeline, Weights]:
        self._stored = self._stored or self._folder.model(self.results)
        return self._stored


def load(
    run_dir: str | PathLike[str],
    *,
    encoding: Candidate | None = None,
    model: ModelFactory | None = None,
) -> Run:
    """Open a run folder. To predict, pass again an encoding or a model that was a Python object.

    A class whose file lies in the run folder is imported only if `encoding` names it.
    """
    return Run(Path(run_dir), RunFolder(run_dir).results(), encoding=encoding, model=model)
