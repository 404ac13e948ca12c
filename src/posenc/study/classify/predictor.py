"""Labels with probabilities, for the test cases and for new ones."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import listed
from posenc.data.datasets import Cases
from posenc.study.batches import Forward
from posenc.study.classify.frames import Frames, Framing, logits
from posenc.study.classify.plan import ClassifyPlan
from posenc.study.classify.task import ClassifyTask
from posenc.study.forms import check_dates, with_columns
from posenc.study.results import Exhibits


@dataclass(frozen=True)
class ClassifyPredictor:
    framing: Framing
    columns: tuple[str, ...]
    classes: tuple[str, ...]

    def predict(self, data: Cases, forward: Forward, by_time: bool) -> pd.DataFrame:
        """One row for each case: its label, and the probability of every class."""
        given, data = data.columns, with_columns(data, self.columns)
        if len(data.columns) != len(self.columns):
            raise InputError(
                f"The model takes {len(self.columns)} channels and {data.source} has "
                f"{len(data.columns)}. Give cases of the form that it was trained on."
            )
        if by_time and self.framing.step is not None and data.times is None:
            raise InputError(f"The model reads times and {data.source} has none. Use --time.")
        if self.framing.step is not None and data.times is not None:
            check_dates(data, self.framing.step)
        cases = np.arange(len(data.names))
        frames = Frames(data, self.framing, np.zeros_like(cases))
        chances = _chances(frames, cases, forward, by_time, len(self.classes))
        table = pd.DataFrame(chances, columns=[f"p({name})" for name in self.classes])
        table.insert(0, "probability", chances.max(axis=1))
        table.insert(0, "label", np.array(self.classes)[chances.argmax(axis=1)])
        usable = data.id_column and data.id_column not in table
        table.insert(0, str(data.id_column) if usable else "case", np.array(data.names))
        if unused := [name for name in given if name not in data.columns]:
            table.attrs["notes"] = [f"Left out {listed(unused)}, which the model does not take."]
        return table


def exhibit_classifier(
    plan: ClassifyPlan, task: ClassifyTask, forward: Forward, by_time: bool
) -> tuple[Exhibits, ClassifyPredictor]:
    cases, count = task.cases("test")[0], len(plan.classes)
    cases = cases[plan.labels[cases] >= 0]
    confusion = np.zeros((count, count), dtype=int)
    guesses = _chances(task.frames, cases, forward, by_time, count).argmax(axis=1)
    np.add.at(confusion, (plan.labels[cases], guesses), 1)
    exhibits = Exhibits(classes=plan.classes, confusion=tuple(map(tuple, confusion.tolist())))
    return exhibits, ClassifyPredictor(task.frames.framing, plan.data.columns, plan.classes)


def _chances(
    frames: Frames, cases: NDArray[np.int64], forward: Forward, by_time: bool, classes: int
) -> NDArray[np.float64]:
    chances = np.empty((len(cases), classes))
    for some in frames.passes(cases):
        batch = frames.batch(cases[some], by_time)
        chances[some] = logits(forward(batch), batch).double().softmax(dim=-1)
    return chances
