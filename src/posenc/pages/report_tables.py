"""The table that stands behind each chart of the report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posenc.pages.figures.curves import contexts, lags, mean_curve
from posenc.pages.figures.scores import change
from posenc.pages.score_table import behind_the_best, budgets, ranked
from posenc.study.results import Difference, Results
from posenc.tasks.exhibits import Errors, Example

_MOST_ROWS = 300
_MOST_LISTED = 12  # items of one setting
_MOST_CLASSES = 30  # in a full matrix


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


def scores(results: Results) -> Table:
    shown = results.kind.metric.format
    rows = [
        [
            name,
            shown(score.validation),
            shown(score.test),
            _interval(score.interval, results),
            ", ".join(map(shown, score.seeds)),
        ]
        for name, score in ranked(results).items()
    ]
    rows += [
        [name, shown(s.validation), shown(s.test), "", ""] for name, s in results.baselines.items()
    ]
    header = ["encoding", "validation", "test", "95% interval", "test, by seed"]
    if not (steps := budgets(results)):
        return Table(header, rows)
    return Table(
        [header[0], "steps", *header[1:]], [[r[0], steps.get(r[0], ""), *r[1:]] for r in rows]
    )


def differences(results: Results) -> Table:
    shown = results.kind.metric.format

    def row(gap: Difference) -> list[str]:
        p = f"{gap.p:.3f}" if gap.p >= 0.001 else "< 0.001"
        return [
            gap.name,
            gap.against,
            gap.part,
            shown(gap.mean),
            _interval(gap.interval, results),
            p,
        ]

    first, unit = behind_the_best(results), results.kind.metric.root_of
    worse = f"worse by ({unit})" if unit else "worse by"
    return Table(
        ["this", "against", "on", worse, "95% interval", "p"],
        [row(gap) for gap in (*first, *(g for g in results.differences if g not in first))],
        "Every comparison behind the verdict, each at one budget. On validation, p is corrected "
        "for the number of encodings.",
    )


def forecast(example: Example) -> Table:
    columns = example.truth.x, example.truth.y, example.forecast.y, example.low.y, example.high.y
    rows = [["-" if x is None else f"{x:,.6g}" for x in row] for row in zip(*columns, strict=True)]
    for row, time in zip(rows, example.times[-len(rows) :], strict=False):
        row[0] = time
    when = "time" if example.times else "step"
    return _thinned([when, "truth", "forecast", "lower", "upper"], rows)


def predictors(results: Results, level: float) -> Table:
    shown, scores = results.kind.metric.format, results.predictors
    columns = {
        "validation": [shown(one.validation) for one in scores.values()],
        "test": [shown(one.test) for one in scores.values()],
        "MAE": [_number(one.mae) for one in scores.values()],
        "MASE": [_number(one.mase) for one in scores.values()],
        f"{level:.0%} held": [
            _number(one.coverage.get(str(level)), ".0%") for one in scores.values()
        ],
    }
    columns = {name: cells for name, cells in columns.items() if set(cells) != {"-"}}
    return Table(["--using", *columns], list(zip(scores, *columns.values(), strict=True)))


def by_series(errors: Errors) -> Table:
    """The worst first."""
    worst = sorted(errors.by_series, key=lambda one: -(one.mase or 0))
    rows = [[one.series or "-", one.column, _number(one.mae), _number(one.mase)] for one in worst]
    return _thinned(["series", "column", "MAE", "MASE"], rows)


def confusion(results: Results) -> Table:
    classes, counts = results.exhibits.classes, np.array(results.exhibits.confusion)
    if len(classes) <= _MOST_CLASSES:
        rows = [[name, *map(str, row)] for name, row in zip(classes, counts, strict=True)]
        return Table(["true class", *classes], rows, "A column for each predicted class.")
    wrong = counts - np.diag(counts.diagonal())
    rows = [
        [name, str(row.sum()), str(row[i]), classes[miss.argmax()] if miss.any() else "-"]
        for i, (name, row, miss) in enumerate(zip(classes, counts, wrong, strict=True))
    ]
    return _thinned(["true class", "cases", "right", "most often taken for"], rows)


def shuffle(results: Results) -> Table:
    shown = results.kind.metric.format
    rows = [
        [name, shown(s.test), shown(s.shuffled), change(s.test, s.shuffled, results.kind.metric)]
        for name, s in ranked(results).items()
    ]
    return Table(["encoding", "in order", "shuffled", "change"], rows)


def context(results: Results) -> Table:
    shown = results.kind.metric.format
    found = contexts(results)
    lengths = [f"{results.settings['lookback'] * n:,}" for n in next(iter(found.values()))]
    rows = [[name, *map(shown, row.values())] for name, row in found.items()]
    return Table(["context", *lengths], rows)


def attention(results: Results) -> Table:
    shown = results.kind.metric.format
    columns = {
        name: {lag: f"{share:.2%}" for lag, share in zip(x, y, strict=True) if not np.isnan(share)}
        for name, (x, y) in lags(results).items()
    }
    every = sorted({lag for column in columns.values() for lag in column})
    named = list(columns.items())
    if series := results.exhibits.autocorrelation:
        known = dict(zip(series.x, map(shown, series.y), strict=True))
        named.insert(0, ("autocorrelation", known))
    rows = [[f"{lag:g}", *(column.get(lag, "-") for _, column in named)] for lag in every]
    return _thinned(["lag", *(name for name, _ in named)], rows)


def learning(results: Results) -> Table:
    shown = results.kind.metric.format
    curves = {name: mean_curve(score.curves) for name, score in ranked(results).items()}
    steps = next(iter(curves.values()))[0]
    rows = [
        [name, *map(shown, y), *["-"] * (len(steps) - len(y))] for name, (_, y) in curves.items()
    ]
    return Table(["step", *(f"{step:,.0f}" for step in steps)], rows)


def gaps(results: Results) -> Table:
    rows = [
        [name, *(f"{r.behind[name]:.0%}" if name in r.behind else "-" for r in results.rounds)]
        for name in ranked(results)
    ]
    return Table(["steps", *(f"{one.steps:,}" for one in results.rounds)], rows)


def settings(results: Results) -> dict[str, str]:
    def written(value: Any) -> str:
        if not isinstance(value, list | tuple):
            return f"{value:.6g}" if isinstance(value, float) else str(value)
        more = f" and {len(value) - _MOST_LISTED:,} more" if len(value) > _MOST_LISTED else ""
        return ", ".join(map(str, value[:_MOST_LISTED])) + more

    given = {name: value for name, value in results.settings.items() if value is not None}
    return {name.replace("_", " "): written(value) for name, value in given.items()}


def _number(value: float | None, form: str | None = None) -> str:
    if value is None:
        return "-"
    return format(value, form or (",.0f" if 1000 <= value < 1e12 else "#.4g"))


def _interval(ends: tuple[float, float] | None, results: Results) -> str:
    shown = results.kind.metric.format
    return " to ".join(map(shown, ends)) if ends and ends[0] != ends[1] else "-"


def _thinned(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    stride = max(1, math.ceil(len(rows) / _MOST_ROWS))
    note = f"One row in {stride}; results.json has them all." if stride > 1 else ""
    return Table(header, rows[::stride], note)
