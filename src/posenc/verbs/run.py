"""A finished comparison: its results, its report, and predictions from its model."""

from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd
import torch
from torch import nn

from posenc.data.datasets import Cases, SeriesSet, Text
from posenc.errors import InputError
from posenc.pages.comparison import notebook_summary, report_page
from posenc.study.arms import Source, as_arm
from posenc.study.folder import PREDICTOR, REPORT, WEIGHTS, RunFolder
from posenc.study.forecast.intervals import LEVEL
from posenc.study.models import ModelFactory, as_forward
from posenc.study.recipe import Recipe, restore
from posenc.study.results import Results, Verdict
from posenc.verbs.sources import read_alike


class Run:
    """What `posenc.compare` and `posenc.load` give. `run["verdict"]` reads like `results.json`."""

    def __init__(
        self,
        path: Path,
        results: Results,
        *,
        encoding: Source | None = None,
        model: ModelFactory | None = None,
    ) -> None:
        self.path = path
        self.results = results
        self._folder = RunFolder(path.resolve())
        self._encoding = encoding
        self._factory = model

    @property
    def verdict(self) -> Verdict:
        return self.results.verdict

    def to_dict(self) -> dict[str, Any]:
        """The contents of `results.json`."""
        return msgspec.json.decode(msgspec.json.encode(self.results), type=dict[str, Any])

    def __getitem__(self, key: str) -> Any:
        return self.to_dict()[key]

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, recommended={self.verdict.recommended!r})"

    def __str__(self) -> str:
        return self.verdict.text

    def _repr_html_(self) -> str:
        return notebook_summary(self.results)

    def report(self) -> Path:
        """Draw `report.html` again from the results, and give its path."""
        self._folder.write(REPORT, report_page(self.results).encode())
        return self.path / REPORT

    def model(self) -> nn.Module:
        """The recommended encoding's best model on validation, on the CPU."""
        recipe = self._folder.read(PREDICTOR, Recipe)
        source = self._encoding or recipe.spec
        if source is None or (recipe.own_model and self._factory is None):
            missing = "encoding" if source is None else "model"
            raise InputError(
                f"This run's {missing} was passed in Python, and code is never stored. "
                f"Pass it again: posenc.load({str(self.path)!r}, {missing}=...)."
            )
        arm, weights = as_arm(source), self._folder.path / WEIGHTS
        return restore(arm, recipe.sizes, recipe.training, self._factory, recipe.seed, weights)

    def predict(self, data: Any, *, level: float = LEVEL, **reading: Any) -> pd.DataFrame:
        """Forecasts after the end of each series, labels for cases, or the next byte of a text.

        A forecast has `lower` and `upper` bounds meant to hold a share `level` of the truth.
        Further arguments go to `posenc.read`. `.attrs["notes"]` has the notes on the data.
        """
        recipe, forward = self._folder.read(PREDICTOR, Recipe), as_forward(self.model())
        known = recipe.predictors
        target = {"target": known.forecast.columns} if known.forecast else {}
        dataset = read_alike(data, recipe.reading, {"task": self.results.task} | target | reading)
        try:
            with torch.no_grad():
                if known.forecast and isinstance(dataset, SeriesSet):
                    table = known.forecast.predict(dataset, forward, recipe.by_time, level)
                elif known.classify and isinstance(dataset, Cases):
                    table = known.classify.predict(dataset, forward, recipe.by_time)
                elif known.text and isinstance(dataset, Text):
                    table = known.text.predict(dataset, forward)
                else:
                    raise InputError(
                        f"This run is for --task {self.results.task}, and {dataset.source} is "
                        "not. Give data like that of the comparison."
                    )
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"{recipe.name} cannot take this data. {error}") from error
        table.attrs["notes"] = [*dataset.notes, *table.attrs.get("notes", ())]
        return table


def load(
    run_dir: str | PathLike[str],
    *,
    encoding: Source | None = None,
    model: ModelFactory | None = None,
) -> Run:
    """Open a run folder. To predict, pass again an encoding or a model that was a Python object."""
    return Run(Path(run_dir), RunFolder(run_dir).results(), encoding=encoding, model=model)
