"""Forecasting as a task. An example is one column of one window; columns share the weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from posenc.core.notes import Note
from posenc.data.datasets import Dataset, SeriesSet
from posenc.tasks.base import PARTS, Part, Predictor, Sample, Sizes, Task, View, Words
from posenc.tasks.batches import Index, epochs, evenly, in_passes
from posenc.tasks.exhibits import Exhibits
from posenc.tasks.forecast.baselines import LastSeason, LastValue, Ridge
from posenc.tasks.forecast.description import describe_series
from posenc.tasks.forecast.exhibits import exhibit
from posenc.tasks.forecast.origins import Origins, choose_origins, find_blocks, usable_origins
from posenc.tasks.forecast.parts import find_scales, shares_a_clock
from posenc.tasks.forecast.pipeline import ForecastPipeline
from posenc.tasks.forecast.plan import STRETCHES, ForecastPlan, longest_gap, plan_forecast
from posenc.tasks.forecast.timeline import lay_out
from posenc.tasks.forecast.windows import Windows
from posenc.tasks.metric import Metric

_TRAINING_EXAMPLES = 1_000_000
_BASELINE_TOKENS = 4  # what a baseline's example counts as, in sizing a pass
_LOUD = 0.7  # of the way from an equal share of the error to all of it


class Forecast(Task[Windows]):
    name = "forecast"
    reads_as = "forecast"
    metric = Metric(key="mse", name="MSE", title="MSE of standardised values")
    baselines = (LastValue, LastSeason, Ridge)
    pipeline = ForecastPipeline
    stretches = STRETCHES
    words = Words(
        examples="windows",
        scope="periods",
        more_data="Use more data, a shorter --horizon or a --split with more validation",
        read_out="Each forecast is read from a query token that carries nothing but its future "
        "position.",
        attention="The queries stand at the future steps, so the shortest lags are partly other "
        "queries.",
        blocks=", since overlapping windows are not independent",
        limit="Each column is forecast from its own past, with no covariates.",
        without_encoding="The model has no encoding, so it gives every future token the same "
        "forecast",
    )
    describe = staticmethod(describe_series)
    plan = staticmethod(plan_forecast)

    @staticmethod
    def takes(data: Dataset) -> bool:
        return isinstance(data, SeriesSet)

    def __init__(self, plan: ForecastPlan, with_times: bool = False) -> None:
        self.window = window = plan.window
        self.season = plan.seasons[0] if plan.seasons else 1
        self.names, self.headings = plan.data.names, plan.data.columns
        self.columns = len(self.headings)
        self.sizes = Sizes(
            2 * window.patch, window.patch, window.tokens, read_last=window.query_tokens
        )
        self.mean, self.spread = find_scales(plan.data.values, plan.borders, window.lookback)
        gap = longest_gap(window) if plan.on_grid else None
        self.timeline, slot_of = lay_out(plan.data, self.mean, self.spread, gap, with_times)
        borders = plan.borders if slot_of is None else _in_slots(plan.borders, slot_of)

        usable = usable_origins(self.timeline, window)
        most = max(1000, _TRAINING_EXAMPLES // self.columns)
        self.train, _, _ = choose_origins(usable, borders, 0, window, most, self.season)
        self.origins: dict[Part, Origins] = {}
        for number, part in enumerate(PARTS, start=1):
            slots, available, stride = choose_origins(
                usable, borders, number, window, plan.max_windows, self.season
            )
            blocks = find_blocks(slots, borders, number, window, not shares_a_clock(plan.data))
            sample = Sample(len(slots), available, stride, len(np.unique(blocks)))
            self.origins[part] = Origins(slots, blocks, sample)

        tested, validated = self.origins["test"].slots, self.origins["validation"].slots
        # The data's last row before each test window.
        self.rows_before = (tested if slot_of is None else np.searchsorted(slot_of, tested)) - 1
        history = np.median(validated - self.timeline.bounds[self.timeline.series(validated)])
        self.reachable = tuple(n for n in STRETCHES if n * window.lookback <= history)

    def training_batches(self, size: int, seed: int, fold: int | None) -> Iterator[Windows]:
        for examples in epochs(len(self.train) * self.columns, size, np.random.default_rng(seed)):
            index, columns = np.divmod(examples, self.columns)
            yield Windows(self.timeline, self.train[index], columns, self.window)

    def training_windows(self, most: int) -> Iterator[Windows]:
        """An even sample of the training examples, each once."""
        for index, columns in self._dealt(len(self.train), most, _BASELINE_TOKENS):
            yield Windows(self.timeline, self.train[index], columns, self.window)

    def batches(self, view: View) -> Iterator[tuple[Windows, Index]]:
        origins, window = self.origins[view.part], self.window.stretched(view.stretch)
        rng, order = np.random.default_rng(view.shuffle), None
        for index, columns in self._dealt(len(origins.slots), view.most, window.tokens):
            if view.shuffle is not None:
                order = rng.random((len(index), window.history_tokens, 1)).argsort(axis=1)
            batch = Windows(self.timeline, origins.slots[index], columns, window, order)
            yield batch, origins.blocks[index]

    def sample(self, part: Part) -> Sample:
        return self.origins[part].sample

    def present(
        self, plan: ForecastPlan, predictor: Predictor[Any, Windows]
    ) -> tuple[Exhibits, ForecastPipeline]:
        exhibits, intervals = exhibit(plan, self, predictor)
        spreads = dict(zip(self.names, map(tuple, self.spread.tolist()), strict=True))
        return exhibits, ForecastPipeline(
            self.window, self.headings, plan.data.step, plan.on_grid, intervals, spreads
        )

    def notes(self) -> list[Note]:
        """Also names a series or a column whose errors outweigh all the others'."""
        errors = np.zeros_like(self.mean)
        for batch, _ in self.batches(View("test")):
            squares = batch.losses(LastValue().predict(batch)).total
            np.add.at(errors, (self.timeline.series(batch.origins), batch.columns), squares)
        shares = errors / max(errors.sum(), 1e-300)
        loud = [
            Note(
                "{kind} {name!r} carries {share:.0%} of the last-value baseline's test error, and "
                "so may decide the scores: it varies far more there than in training",
                kind=kind,
                name=names[int(share.argmax())],
                share=share.max(),
            )
            for kind, names, share in (
                ("Series", self.names, shares.sum(axis=1)),
                ("Column", self.headings, shares.sum(axis=0)),
            )
            if share.max() > _LOUD + (1 - _LOUD) / len(share) and len(share) > 1
        ]
        return [*loud, *super().notes()]

    def _dealt(self, windows: int, most: int | None, tokens: int) -> Iterator[tuple[Index, Index]]:
        """The window and the column of at most `most` examples, a pass at a time."""
        for chosen in in_passes(evenly(windows * self.columns, most), tokens):
            columns, index = np.divmod(chosen, windows)
            yield index, columns


def _in_slots(borders: Index, slot_of: Index) -> Index:
    """Borders in rows, as slots. A part ends after its last row, so a gap goes to the next one."""
    starts, ends = borders[:, :1], borders[:, 1:]
    firsts = slot_of[starts]
    return np.hstack((firsts, np.where(ends > starts, slot_of[ends - 1] + 1, firsts)))
