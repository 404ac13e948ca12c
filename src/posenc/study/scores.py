"""From finished trials to each encoding's scores, or to why it has none."""

import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from posenc.study.arms import Arm
from posenc.study.decision import Seeds, loss, still_improving, tie_break
from posenc.study.results import Baseline, Metric, Part, Score, Series
from posenc.study.statistics import estimate, wilson
from posenc.study.tallies import Tally, mean_if_known
from posenc.study.trial import Measured, Trial


def sort_out(
    arms: Sequence[Arm], trials: Iterable[Trial]
) -> tuple[dict[str, dict[int, Measured]], dict[str, str]]:
    """What was measured and what failed, by arm and seed, whichever trial finished first."""
    ordered = sorted(trials, key=lambda trial: trial.seed)
    measured, failed = {}, {}
    for arm in arms:
        own = [trial for trial in ordered if trial.arm == arm.name]
        if seeds := {trial.seed: trial.measured for trial in own if trial.measured}:
            measured[arm.name] = seeds
        if bad := [trial for trial in own if not trial.measured]:
            share = f" under {len(bad)} of {len(own)} seeds" if seeds else ""
            failed[arm.name] = f"{_what_happened(bad[0])}{share}. {bad[0].problem}"
    return measured, failed


def score(seeds: Seeds, metric: Metric) -> Score:
    runs = list(seeds.values())
    test = estimate([run.test for run in runs])
    ends = np.maximum(test.interval or (test.mean,) * 2, 0)
    if metric == "accuracy":  # a few cases, all right, show no spread and prove little
        least = wilson(test.mean, sum(runs[0].test.counts))
        ends = np.array([min(ends[0], least[0]), min(max(ends[1], least[1]), 1)])
    low, high = sorted(_as_metric(float(end), metric) for end in ends)
    return Score(
        validation=_as_metric(loss(seeds), metric),
        test=_as_metric(test.mean, metric),
        interval=(low, high),
        seeds=tuple(_as_metric(run.test.mean, metric) for run in runs),
        shuffled=_as_metric(float(np.mean([run.shuffled for run in runs])), metric),
        longer={n: mean_if_known([run.longer[n] for run in runs]) for n in runs[0].longer},
        tie_break=None if np.isinf(tie_break(seeds)) else tie_break(seeds),
        still_improving=still_improving(seeds),
        curves=tuple(run.curve for run in runs),
        attention=_mean_series([run.attention for run in runs if run.attention]),
    )


def baseline_score(tallies: Mapping[Part, Tally], metric: Metric) -> Baseline:
    return Baseline(
        validation=_as_metric(tallies["validation"].mean, metric),
        test=_as_metric(tallies["test"].mean, metric),
    )


def _as_metric(loss: float, metric: Metric) -> float:
    """Inside a study lower is always better, so accuracy is held as the error rate."""
    return 1 - loss if metric == "accuracy" else loss


def _what_happened(trial: Trial) -> str:
    if trial.status != "refused":
        return trial.status
    about_positions = re.search("position|times", trial.problem or "")
    return "cannot take these positions" if about_positions else "refused its input"


def _mean_series(every: Sequence[Series]) -> Series | None:
    if not every:
        return None
    points: list[Mapping[float, float | None]] = [dict(zip(s.x, s.y, strict=True)) for s in every]
    lags = every[0].x
    return Series(lags, tuple(mean_if_known([one.get(x) for one in points]) for x in lags))
