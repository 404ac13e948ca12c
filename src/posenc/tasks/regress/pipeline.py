"""A number for each new case."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from posenc.data.datasets import Cases
from posenc.tasks.base import Pipeline, Predictions, Predictor
from posenc.tasks.classify.cases import Framing
from posenc.tasks.classify.pipeline import named, scaled_alike
from posenc.tasks.forms import CaseForm
from posenc.tasks.regress.cases import NumberBatch, Scale


@dataclass(frozen=True)
class RegressPipeline(Pipeline):
    framing: Framing
    columns: tuple[str, ...]
    form: CaseForm
    scale: Scale

    def run(self, data: Cases, predictor: Predictor[Any, NumberBatch], level: float) -> Predictions:
        scaled, notes = scaled_alike(data, self.framing, self.columns, self.form, predictor.by_time)
        estimates = np.empty(len(data.names))
        for some in scaled.passes(np.arange(len(estimates))):
            estimates[some] = predictor.predict(NumberBatch(scaled, some, self.scale))
        decimals = 6 - int(np.floor(np.log10(self.scale.spread)))  # all that float32 holds
        return Predictions(
            named(pd.DataFrame({"prediction": estimates.round(decimals)}), data), notes
        )
