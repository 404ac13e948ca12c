"""The split and the horizon, and how many validation periods it takes to judge them."""

import math
from dataclasses import dataclass
from itertools import count

import numpy as np

from posenc.data.datasets import SeriesSet
from posenc.tasks.batches import Index
from posenc.tasks.forecast.origins import ENOUGH_BLOCKS
from posenc.tasks.forecast.parts import find_borders, usual_rows
from posenc.tasks.forecast.window import SHORTEST_LOOKBACK, NoWindow, Window, usual_horizon
from posenc.tasks.forms import is_dated
from posenc.tasks.options import Options, Split

USUAL_SPLIT = Split((0.7, 0.1, 0.2))

_HORIZONS_TO_VALIDATE = 10  # they give the four blocks that an error bar needs
_SEASONS_TO_VALIDATE = 3
_LEAST_TRAINING = 0.3  # of a series, in the earliest fold


@dataclass(frozen=True, eq=False)
class Folds:
    """Rolling origins. Each fold trains on all before its validation; fold 0 is the latest."""

    split: Split  # of fold 0, after which the test comes
    borders: list[Index]  # of each; see `find_borders`
    horizon: int

    @property
    def room(self) -> int:
        """The longest lookback that leaves windows enough to train on."""
        latest, earliest = usual_rows(self.borders[0], 0), usual_rows(self.borders[-1], 0)
        spare = earliest - self.horizon
        return min(latest // 3, spare if len(self.borders) == 1 else 2 * spare // 3)


def default_split(rows: int, horizon: int) -> Split:
    """The usual one, unless validation or test would then be shorter than the horizon."""
    least = min(math.ceil(100 * horizon / rows), 40)
    validation, test = max(10, least), max(20, least)
    return Split(((100 - validation - test) / 100, validation / 100, test / 100))


def usual_length(data: SeriesSet, own_clocks: bool) -> int:
    """Of a series, as the split's shares see it: in a ragged panel, many have the latest dates."""
    rows = int(np.median(np.diff(data.bounds)))
    if own_clocks or len(data.names) == 1 or not is_dated(data) or not np.ptp(np.diff(data.bounds)):
        return rows
    borders = find_borders(data, USUAL_SPLIT, own_clocks)
    return max(10, min(rows, 10 * (usual_rows(borders, 1) - 1), 5 * (usual_rows(borders, 2) - 1)))


def choose_folds(
    data: SeriesSet, options: Options, seasons: tuple[int, ...], own_clocks: bool
) -> Folds:
    rows = usual_length(data, own_clocks)
    single = find_borders(data, options.split or default_split(rows, 1), own_clocks)
    train, validation = usual_rows(single, 0), usual_rows(single, 1)
    rolling = options.folds > 1 if options.folds else options.split is None
    horizon = options.horizon
    if horizon is None:
        room = validation // _HORIZONS_TO_VALIDATE
        if rolling:
            room = validation if options.split else rows // 8
        most = options.lookback or (room if rolling else train // 8)
        horizon = max(1, min(usual_horizon(seasons[0] if seasons else 0), room, most))
    split = options.split or default_split(rows, horizon)

    least = max(_HORIZONS_TO_VALIDATE * horizon, _SEASONS_TO_VALIDATE * max(seasons, default=0))
    # Many undated series are blocks themselves, and need no more periods.
    many = len(data.names) >= ENOUGH_BLOCKS and not is_dated(data)
    wanted = options.folds or 1
    if rolling and not options.folds and validation < least and not many:
        wanted = 3 if validation >= 5 * horizon else 4  # a shorter period is one block only
    borders = [find_borders(data, split, own_clocks)]
    for fold in range(1, wanted):
        earlier = split.earlier(fold)
        if earlier is None:
            break
        starts = find_borders(data, earlier, own_clocks)[:, :2]
        cut = np.hstack((starts, borders[-1][:, [1, 1]]))
        spare = usual_rows(cut, 0) - (options.lookback or SHORTEST_LOOKBACK) - horizon
        if not options.folds and (earlier.parts[0] < _LEAST_TRAINING or spare < horizon):
            break
        borders.append(cut)
    if options.folds and len(borders) < options.folds:
        raise _too_many(options.folds, split)
    return Folds(split, borders, horizon)


def check_room(folds: Folds, window: Window, options: Options) -> None:
    """Some series must have a window in each part of each fold."""
    lookback, horizon = window.lookback, window.horizon

    def roomy(borders: Index) -> Index:
        first = np.maximum(borders[:, :3], borders[:, :1] + lookback)
        return np.asarray((borders[:, 1:] - first >= horizon).any(axis=0))

    borders, *earlier = folds.borders
    if roomy(borders).all():
        if not all(roomy(fold)[:2].all() for fold in earlier):
            raise _too_many(len(folds.borders), folds.split)
        return
    longest = int((borders[:, 3] - borders[:, 0]).argmax())
    train, validation, test = np.diff(borders[longest])
    needed = ""
    if not folds.split.counted:
        needed = f"{_rows_needed(options.split, lookback, horizon):,} rows, so as to have "
    holder = "The data has" if len(borders) == 1 else "The longest series has"
    raise NoWindow(
        f"Too few rows: a lookback of {lookback} and a horizon of {horizon} need {needed}"
        f"{lookback + horizon:,} to train on and {horizon:,} each to validate and test. "
        f"{holder} {train + validation + test:,}, split as {train:,}, {validation:,} and {test:,}. "
        "Use more data, a shorter --lookback or --horizon, or another --split."
    )


def _too_many(folds: int, split: Split) -> NoWindow:
    return NoWindow(
        f"{folds} validation periods of the split {split} leave the earliest no window to train "
        "on. Lower --folds, --lookback or --horizon, or give a --split with less validation."
    )


def _rows_needed(split: Split | None, lookback: int, horizon: int) -> int:
    """The length from which a series has a window in each of the three shares."""

    def fits(rows: int) -> bool:
        train, validation, test = (split or default_split(rows, horizon)).ends(rows)
        return train >= lookback + horizon and min(validation - train, test - validation) >= horizon

    # Rounding lets some shorter lengths fit by luck, so count down from one that surely does.
    shares = (split or USUAL_SPLIT).parts
    ample = max((lookback + horizon + 2) / shares[0], (horizon + 2) / min(shares[1:]))
    return next(rows + 1 for rows in count(int(ample), -1) if not fits(rows))
