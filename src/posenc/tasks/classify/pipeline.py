"""Labels with probabilities, for new cases."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posenc.core.errors import InputError
from posenc.core.notes import Note
from posenc.data.datasets import Cases
from posenc.tasks.base import Pipeline, Predictions, Predictor
from posenc.tasks.classify.cases import CaseBatch, Framing, ScaledCases
from posenc.tasks.forms import check_dates, with_columns


@dataclass(frozen=True)
class ClassifyPipeline(Pipeline):
    framing: Framing
    columns: tuple[str, ...]
    classes: tuple[str, ...]

    def run(self, data: Cases, predictor: Predictor[Any, CaseBatch], level: float) -> Predictions:
        """One row for each case: its label, and the probability of every class."""
        given, data = data.columns, with_columns(data, self.columns)
        if len(data.columns) != len(self.columns):
            raise InputError(
                f"The model takes {len(self.columns)} channels and {data.source} has "
                f"{len(data.columns)}. Give cases of the form that it was trained on."
            )
        if predictor.by_time and self.framing.step is not None and data.times is None:
            raise InputError(f"The model reads times and {data.source} has none. Use --time.")
        if self.framing.step is not None and data.times is not None:
            check_dates(data, self.framing.step)
        cases = np.arange(len(data.names))
        scaled = ScaledCases(data, self.framing, np.zeros_like(cases))
        chances = np.empty((len(cases), len(self.classes)))
        for some in scaled.passes(cases):
            chances[some] = predictor.predict(CaseBatch(scaled, some))
        table = pd.DataFrame(chances, columns=[f"p({name})" for name in self.classes])
        table.insert(0, "probability", chances.max(axis=1))
        table.insert(0, "label", np.array(self.classes)[chances.argmax(axis=1)])
        usable = data.id_column and data.id_column not in table
        table.insert(0, str(data.id_column) if usable else "case", np.array(data.names))
        unused = [name for name in given if name not in data.columns]
        note = Note("Left out {columns:names}, which the model does not take", columns=unused)
        return Predictions(table, (note,) if unused else ())
