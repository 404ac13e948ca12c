"""The settings of a classification comparison, and which cases go where."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from posenc.core.errors import InputError
from posenc.core.notes import Note, counted
from posenc.data.datasets import Cases, Dataset
from posenc.tasks.base import Plan
from posenc.tasks.forms import is_dated, with_columns
from posenc.tasks.options import Options, Positions, Split
from posenc.tasks.outliers import without_outliers
from posenc.tasks.spacing import default_positions, is_uneven, strides

_SINGLE_TOKENS = 64  # up to here, a token is one reading
_PATCHED_TOKENS = 32
_FEWEST_CASES = 5
_FEW_CASES = 125  # with more, the noise in training fades
_SCORED_CASES = 10_000


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifyPlan(Plan):
    data: Cases  # the training file's cases, then the test file's
    classes: tuple[str, ...]  # of the training cases
    labels: NDArray[Any]  # (cases,) indices into `classes`, -1 for one never trained on; or numbers
    pool: NDArray[np.int64]  # the cases for training and validation
    folds: NDArray[np.int64]  # (pool,); the fold that validates on each case, or -1 for none
    test: NDArray[np.int64]
    split: Split | None
    patch: int
    tokens: int  # of the longest case in the pool

    def held_out(self) -> bytes:
        return self.test.tobytes()  # the same cases may be dealt otherwise into two files

    def settings(self) -> dict[str, object]:
        return {
            "targets": list(self.data.columns),
            "patch": self.patch,
            "split": self.split and str(self.split),
            "folds": int(self.folds.max()) + 1,
            "positions": self.positions,
            "max_windows": self.max_windows,
            **self.training.settings(),
        }


def plan_classify(data: Cases, options: Options, test: Dataset | None = None) -> ClassifyPlan:
    if not isinstance(test, Cases | None):
        raise InputError(f"--test takes labelled cases, and {test.source} holds none.")
    options.refuse("classification", "lookback", "horizon", "season", "loss")
    if options.folds == 1:
        raise InputError("--folds must be at least 2 here: one validates and the rest train.")
    names = np.array(_labels(data))
    if len(names) < _FEWEST_CASES:
        raise InputError(
            f"Too few cases: {data.source} has {len(names)}, and training, validation and test "
            f"need {_FEWEST_CASES} at the very least. Use more data."
        )
    split = options.split or (None if test else Split((0.64, 0.16, 0.2)))
    train, validation, tested = split.parts if split else (0.8, 0.2, 0)
    pool = _dealt_by_class(names)
    if test:
        held = len(names) + np.arange(len(test.names))
        data = _joined(data, test)
        names = np.array(data.labels)
    else:
        share = tested / (train + validation + tested)
        chosen = np.diff(np.floor(np.arange(len(pool) + 1) * share + 0.5)) > 0
        pool, held = pool[~chosen], np.sort(pool[chosen])
        if not (len(pool) and len(held)):
            raise InputError(
                f"The split {split} leaves a part with none of the {len(names)} cases. "
                "Use more data or another --split."
            )
    classes = np.unique(names[pool])
    folds = _folds(names[pool], options.folds or max(2, round((train + validation) / validation)))
    index = {name: number for number, name in enumerate(classes)}
    labels = np.array([index.get(name, -1) for name in names])
    notes: list[Note] = []
    if not options.keep_outliers:  # the cases count as one series, since they share one scale
        pooled = np.isin(np.arange(len(names)), pool).repeat(np.diff(data.bounds))
        data, notes = without_outliers(data, [(np.flatnonzero(pooled), np.flatnonzero(~pooled))])
    if strangers := int((labels < 0).sum()):
        notes.append(
            Note("{count} test cases have a label that no training case has", count=strangers)
        )

    longest = int(np.diff(data.bounds)[pool].max())
    patch = options.patch or (
        1 if longest <= _SINGLE_TOKENS else math.ceil(longest / _PATCHED_TOKENS)
    )
    steps = int(np.clip(round(len(pool) / 2, -2), 400, 1200))
    return ClassifyPlan(
        data=data,
        classes=tuple(map(str, classes)),
        labels=labels,
        pool=pool,
        folds=folds,
        test=held,
        split=split,
        patch=patch,
        tokens=math.ceil(longest / patch),
        positions=options.positions or _default_positions(data, pool),
        max_windows=options.max_windows or _SCORED_CASES,
        training=options.training(
            steps=steps, batch=32, dim=32, learning_rate=3e-3, blur=min(1, _FEW_CASES / len(pool))
        ),
        notes=tuple(notes),
    )


def _labels(data: Cases) -> tuple[str, ...]:
    if data.labels is None:
        raise InputError(f"{data.source} has no labels. Name their column with --label.")
    return data.labels


def _dealt_by_class(names: NDArray[np.str_]) -> NDArray[np.int64]:
    """The cases class by class, shuffled within each: every n-th of them is a stratified sample."""
    return np.lexsort((np.random.default_rng(0).random(len(names)), names))


def _folds(names: NDArray[np.str_], count: int) -> NDArray[np.int64]:
    """The fold of each training case. The only case of a class gets -1: it is always trained on."""
    classes, members, sizes = np.unique(names, return_inverse=True, return_counts=True)
    if len(classes) < 2:
        raise InputError(
            f"Every training case has the label {str(classes[0])!r}, so there is nothing to tell "
            "apart. Name the column of the labels with --label."
        )
    shared = sizes[members] > 1
    if not shared.any():
        raise InputError(
            f"{len(names)} cases in {len(classes)} classes leave none to validate on. "
            "Use more cases of each class, or name the column of the labels with --label."
        )
    folds = np.full(len(names), -1)
    folds[shared] = np.arange(shared.sum()) % count
    return folds


def _joined(train: Cases, test: Cases) -> Cases:
    if _form(train) != _form(test):
        raise InputError(
            f"{train.source} has {_form(train)} and {test.source} has {_form(test)}. "
            "Give a --test file of the same form."
        )
    times = [part.times for part in (train, test) if part.times is not None]
    return replace(
        train,
        values=np.concatenate((train.values, with_columns(test, train.columns).values)),
        times=np.concatenate(times) if times else None,
        bounds=np.concatenate((train.bounds, train.bounds[-1] + test.bounds[1:])),
        others={},  # no model takes them, and the two files may not have the same
        names=train.names + test.names,
        labels=_labels(train) + _labels(test),
    )


def _form(data: Cases) -> str:
    times = "no times" if data.times is None else "dates" if is_dated(data) else "numbers as times"
    return f"{counted(len(data.columns), 'channel')} with {times}"


def _default_positions(data: Cases, pool: NDArray[np.int64]) -> Positions:
    if data.times is None or data.step is None:
        return "index"
    uneven = np.add.reduceat(
        is_uneven(strides(data.times, data.bounds, data.step)), data.bounds[:-1]
    )
    return default_positions(uneven[pool].sum() / np.diff(data.bounds)[pool].sum())
