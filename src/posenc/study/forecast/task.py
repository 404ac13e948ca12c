"""Forecasting as a task. An example is one column of one window; columns share the weights."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from posenc.study.batches import Index, epochs, evenly, in_passes
from posenc.study.forecast.baselines import Forecaster, last_season, last_value, ridges
from posenc.study.forecast.origins import Origins, choose_origins, find_blocks, usable_origins
from posenc.study.forecast.parts import find_scales, shares_a_clock
from posenc.study.forecast.plan import STRETCHES, ForecastPlan, longest_gap
from posenc.study.forecast.timeline import WindowBatch, lay_out
from posenc.study.results import PARTS, Part, Sample
from posenc.study.tallies import Tally, tally
from posenc.study.task import Losses, Sizes, Task, View

_TRAINING_EXAMPLES = 1_000_000
_RIDGE_VALUES = 30_000_000
_PENALTY_EXAMPLES = 4096
_BASELINE_TOKENS = 4  # what a baseline's example counts as, in sizing a pass
_LOUD = 0.7  # of the way from an equal share of the error to all of it


class ForecastTask(Task[WindowBatch]):
    name = "forecast"
    metric = "mse"
    stretches = STRETCHES

    def __init__(self, plan: ForecastPlan, with_times: bool) -> None:
        self.window = window = plan.window
        self.training, self.squared = plan.training, plan.loss == "squared"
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

    def training_batches(self, seed: int, by_time: bool) -> Iterator[WindowBatch]:
        rng = np.random.default_rng(seed)
        for examples in epochs(len(self.train) * self.columns, self.training.batch, rng):
            index, columns = np.divmod(examples, self.columns)
            yield self.timeline.batch(self.train[index], columns, self.window, by_time)

    def batches(self, view: View) -> Iterator[tuple[WindowBatch, Index]]:
        window = self.window.stretched(view.stretch)
        shuffler = np.random.default_rng(view.seed) if view.shuffled else None
        for origins, columns, blocks in self.examples(view.part, view.most, window.tokens):
            yield self.timeline.batch(origins, columns, window, view.by_time, shuffler), blocks

    def examples(
        self, part: Part, most: int | None = None, tokens: int = _BASELINE_TOKENS
    ) -> Iterator[tuple[Index, Index, Index]]:
        """The origins, columns and blocks of a part, as many at a time as suit `tokens` each."""
        origins = self.origins[part]
        for index, columns in self._dealt(len(origins.slots), most, tokens):
            yield origins.slots[index], columns, origins.blocks[index]

    def objective(self, outputs: Tensor, batch: WindowBatch) -> Tensor:
        errors, seen = self._errors(outputs, batch)
        return (errors.square() if self.squared else errors.abs()).sum() / seen.sum().clamp(min=1)

    def losses(self, outputs: Tensor, batch: WindowBatch) -> Losses:
        errors, seen = self._errors(outputs, batch)
        total = errors.double().square().sum(dim=1)
        return Losses(total, seen.sum(dim=1), total)

    def sample(self, part: Part) -> Sample:
        return self.origins[part].sample

    def notes(self) -> list[str]:
        """Also names a series or a column whose errors outweigh all the others'."""
        last, errors = last_value(self.timeline, self.window), np.zeros_like(self.mean)
        for origins, columns, _ in self.examples("test"):
            series = self.timeline.series(origins)
            np.add.at(errors, (series, columns), self._squares(last, origins, columns)[0])
        shares = errors / max(errors.sum(), 1e-300)
        loud = [
            f"{kind} {names[int(share.argmax())]!r} carries {share.max():.0%} of the last-value "
            "baseline's test error, and so may decide the scores: it varies far more there than "
            "in training."
            for kind, names, share in (
                ("Series", self.names, shares.sum(axis=1)),
                ("Column", self.headings, shares.sum(axis=0)),
            )
            if share.max() > _LOUD + (1 - _LOUD) / len(share) and len(share) > 1
        ]
        return [*loud, *super().notes()]

    def baselines(self) -> dict[str, dict[Part, Tally]]:
        most = _RIDGE_VALUES // (self.window.lookback + self.window.horizon)
        dealt = self._dealt(len(self.train), most, _BASELINE_TOKENS)
        training = ((self.train[index], columns) for index, columns in dealt)
        forecasters = {
            "last": last_value(self.timeline, self.window),
            "seasonal": last_season(self.timeline, self.window, self.season),
            "ridge": min(
                ridges(self.timeline, self.window, training),
                key=lambda ridge: self._tally(ridge, "validation", _PENALTY_EXAMPLES).mean,
            ),
        }
        return {
            name: {part: self._tally(forecaster, part) for part in PARTS}
            for name, forecaster in forecasters.items()
        }

    def _dealt(self, windows: int, most: int | None, tokens: int) -> Iterator[tuple[Index, Index]]:
        """The window and the column of at most `most` examples, a pass at a time."""
        for chosen in in_passes(evenly(windows * self.columns, most), tokens):
            columns, index = np.divmod(chosen, windows)
            yield index, columns

    def _errors(self, outputs: Tensor, batch: WindowBatch) -> tuple[Tensor, Tensor]:
        """`(B, horizon)` each: the errors, 0 for a missing target, and which targets are there."""
        seen = ~batch.targets.isnan()
        return (batch.forecast(outputs, self.window) - batch.targets.nan_to_num()) * seen, seen

    def _tally(self, forecast: Forecaster, part: Part, most: int | None = None) -> Tally:
        rows = [
            (blocks, *self._squares(forecast, origins, columns))
            for origins, columns, blocks in self.examples(part, most)
        ]
        return tally(*map(np.concatenate, zip(*rows, strict=True)))

    def _squares(
        self, forecast: Forecaster, origins: Index, columns: Index
    ) -> tuple[NDArray[np.float64], Index]:
        """Each example's summed squared error, and its number of targets."""
        _, targets = self.timeline.readings(origins, columns, 0, self.window.horizon)
        squares = np.square(forecast(origins, columns) - targets, dtype=np.float64)
        return np.nansum(squares, axis=1), (~np.isnan(targets)).sum(axis=1)


def _in_slots(borders: Index, slot_of: Index) -> Index:
    """Borders in rows, as slots. A part ends after its last row, so a gap goes to the next one."""
    starts, ends = borders[:, :1], borders[:, 1:]
    firsts = slot_of[starts]
    return np.hstack((firsts, np.where(ends > starts, slot_of[ends - 1] + 1, firsts)))
