"""The settings of a forecast comparison, worked out from the training rows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note
from posenc.data.datasets import Dataset, SeriesSet
from posenc.data.seasons import find_seasons
from posenc.tasks.base import Plan
from posenc.tasks.forecast.parts import find_borders, rows_needed, training_rows, varying_columns
from posenc.tasks.forms import refuse_test_data
from posenc.tasks.options import Loss, Options, Split
from posenc.tasks.spacing import UNEVEN_SHARE, default_positions, is_uneven, strides

STRETCHES = (2, 4)

_SINGLE_TOKENS = 64  # up to here, a token is one reading
_PATCHED_TOKENS = 24
_TOKENS_A_STEP = 1000
_PATCHES_A_STEP = 1500
_SCORING_COST = 40_000_000  # of one part, in the units of `_cost`: some seconds on one core
_SKEWED = 0.35  # an exponential distribution has 0.44
_SPARE_SLOTS = 10_000  # gaps may double the length of the grid, and add this much
_SEASON_PIECES = 32
_SEASON_ROWS = 200_000


@dataclass(frozen=True)
class Window:
    """`lookback` readings in and `horizon` out, `patch` readings to a token."""

    lookback: int
    horizon: int
    patch: int

    @property
    def history_tokens(self) -> int:
        return math.ceil(self.lookback / self.patch)

    @property
    def query_tokens(self) -> int:
        return math.ceil(self.horizon / self.patch)

    @property
    def tokens(self) -> int:
        return self.history_tokens + self.query_tokens

    def stretched(self, times: int) -> "Window":
        return Window(self.lookback * times, self.horizon, self.patch)


@dataclass(frozen=True, eq=False, kw_only=True)
class ForecastPlan(Plan):
    data: SeriesSet
    borders: NDArray[np.int64]  # see `find_borders`
    split: Split
    window: Window
    seasons: tuple[int, ...]
    on_grid: bool  # gaps become masked steps; otherwise a window counts rows, whenever they are
    pieces: tuple[NDArray[np.float64], ...]  # see `grid_pieces`

    def settings(self) -> dict[str, object]:
        return {
            "targets": list(self.data.columns),
            **asdict(self.window),
            "season": self.seasons[0] if self.seasons else None,
            "split": str(self.split),
            "positions": self.positions,
            "window_unit": "steps" if self.on_grid else "rows",
            "loss": self.training.loss,
            "max_windows": self.max_windows,
            **self.training.settings(),
        }


def plan_forecast(data: SeriesSet, options: Options, test: Dataset | None = None) -> ForecastPlan:
    refuse_test_data(test)
    split = options.split or Split((0.7, 0.1, 0.2))
    borders = find_borders(data, split)
    training = training_rows(borders, len(data.times))
    apart = strides(data.times, data.bounds, data.step)
    uneven = is_uneven(apart)
    share = float((uneven & training).sum() / max(training.sum(), 1))
    seasons = find_seasons(grid_pieces(data, borders, apart), data.step.cycles())
    # A patch would hide the times of its rows, so uneven data gets the short window of no season.
    window = _choose_window(options, borders, seasons if share <= UNEVEN_SHARE else ())
    _check_room(borders, split, window)
    data, notes = varying_columns(data, training, options.named_targets)

    positions = options.positions or default_positions(share)
    gaps = np.minimum(apart[uneven], longest_gap(window)).sum()
    few_gaps = share <= UNEVEN_SHARE and gaps <= len(apart) + _SPARE_SLOTS
    on_grid = (positions == "time" and few_gaps) or not uneven.any()
    if positions == "both" and not uneven.any():
        notes.append(Note("Every step is even, so real time and row number are the same positions"))
    if share > UNEVEN_SHARE:
        notes.append(
            Note(
                "{share:.0%} of the steps are uneven, so lookback and horizon count rows, "
                "however far apart they lie",
                share=share,
            )
        )

    pieces = tuple(grid_pieces(data, borders, apart))  # of the columns that are kept
    columns = len(data.columns)
    budget = _TOKENS_A_STEP if window.patch == 1 else _PATCHES_A_STEP
    batch = int(np.clip(budget // window.tokens, 8, 128))
    windows = np.maximum(borders[:, 1] - borders[:, 0] - window.lookback - window.horizon + 1, 0)
    steps = _choose_steps(int(windows.sum()) * columns, window)
    return ForecastPlan(
        data=data,
        borders=borders,
        split=split,
        window=window,
        seasons=seasons,
        positions=positions,
        on_grid=bool(on_grid),
        max_windows=options.max_windows or max(100, _SCORING_COST // (columns * _cost(window))),
        training=options.training(
            steps=steps, batch=batch, dim=32, learning_rate=5e-3, loss=_choose_loss(pieces)
        ),
        pieces=pieces,
        notes=tuple(notes),
    )


def longest_gap(window: Window) -> int:
    """No window reaches across a gap of this many steps, so a longer one is shortened to it."""
    return window.lookback * max(STRETCHES) + window.horizon + 1


def grid_pieces(
    data: SeriesSet, borders: NDArray[np.int64], apart: NDArray[np.float64]
) -> Iterator[NDArray[np.float64]]:
    """Some of the training series and columns, evenly spaced, with NaN in the gaps."""
    columns = data.values.shape[1]
    longest = np.argsort(borders[:, 0] - borders[:, 1], kind="stable")
    for series in longest[: max(1, _SEASON_PIECES // columns)]:
        start, stop = borders[series, :2]
        if stop == start:
            continue
        start = max(start, stop - _SEASON_ROWS)
        slots = np.rint(apart[start:stop].cumsum() - apart[start]).astype(np.int64)
        slots -= max(slots[-1] - _SEASON_ROWS, 0)
        for column in data.values[start:stop].T[:_SEASON_PIECES]:
            piece = np.full(slots[-1] + 1, np.nan)
            piece[slots[slots >= 0]] = column[slots >= 0]
            yield piece


def _cost(window: Window) -> int:
    """Of one forward pass: attention grows with the square of the tokens, the rest in step."""
    return window.tokens * (window.tokens + 80)


def _choose_loss(pieces: Iterable[NDArray[np.float64]]) -> Loss:
    """Absolute error is steadier under outliers, but it aims at the median and MSE at the mean.

    Where the two lie apart, as in sales that are mostly zero, only squared error will do.
    """
    skews = []
    for piece in pieces:
        seen = piece[~np.isnan(piece)]
        if len(seen) and (offsets := seen - np.median(seen)).any():
            skews.append(abs(offsets.mean()) / np.abs(offsets).mean())
    return "squared" if skews and np.mean(skews) > _SKEWED else "absolute"


def _choose_steps(examples: int, window: Window) -> int:
    """More for more data, and more where a token carries a whole patch to be learned."""
    return int(np.clip(round(examples / 30, -2), 400, 600 if window.patch == 1 else 2000))


def _choose_window(
    options: Options, borders: NDArray[np.int64], seasons: tuple[int, ...]
) -> Window:
    """Two seasons in and up to half a season out, as far as the usual series has room."""
    train, validation = (
        int(np.median(rows[rows > 0])) if rows.any() else 0 for rows in np.diff(borders).T[:2]
    )
    season = seasons[0] if seasons else 0
    horizon = options.horizon
    if horizon is None:
        wanted = min(season // 2, 96) if season > 12 else season or 12
        # Ten horizons of validation give the four blocks that an error bar needs.
        room = min(validation // 10, options.lookback or train // 8)
        horizon = max(1, min(wanted, room))
    lookback = options.lookback
    if lookback is None:
        wanted = min(max(2 * season, 4 * horizon, 24), max(512, horizon))
        lookback = max(8, min(wanted, train // 3, train - horizon))
    if options.patch and options.patch > lookback:
        raise InputError(
            f"--patch {options.patch} is longer than the lookback of {lookback}. "
            "Lower --patch or raise --lookback."
        )
    return Window(lookback, horizon, options.patch or _choose_patch(lookback, horizon))


def _choose_patch(lookback: int, horizon: int) -> int:
    if lookback + horizon <= _SINGLE_TOKENS:
        return 1
    least = min(math.ceil((lookback + horizon) / _PATCHED_TOKENS), lookback)
    exact = (n for n in range(least, 2 * least) if lookback % n == 0 and horizon % n == 0)
    return next(exact, least)


def _check_room(borders: NDArray[np.int64], split: Split, window: Window) -> None:
    lookback, horizon = window.lookback, window.horizon
    first = np.maximum(borders[:, :3], borders[:, :1] + lookback)
    if (borders[:, 1:] - first >= horizon).any(axis=0).all():
        return
    longest = int((borders[:, 3] - borders[:, 0]).argmax())
    train, validation, test = np.diff(borders[longest])
    needed = (
        "" if split.counted else f"{rows_needed(split, lookback, horizon):,} rows, so as to have "
    )
    holder = "The data has" if len(borders) == 1 else "The longest series has"
    raise InputError(
        f"Too few rows: a lookback of {lookback} and a horizon of {horizon} need {needed}"
        f"{lookback + horizon:,} to train on and {horizon:,} each to validate and test. "
        f"{holder} {train + validation + test:,}, split as {train:,}, {validation:,} and {test:,}. "
        "Use more data, a shorter --lookback or --horizon, or another --split."
    )
