"""From finished trials to each encoding's scores, or to why it has none."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from posenc.study.decision import Seeds, loss, still_improving, tie_break
from posenc.study.results import Score
from posenc.study.statistics import estimate, wilson
from posenc.tasks.exhibits import Curve
from posenc.tasks.metric import Metric
from posenc.tasks.scoring import mean_if_known
from posenc.training.arms import Arm
from posenc.training.trial import Outcome, Trial


def sort_out(
    arms: Sequence[Arm], ended: Iterable[tuple[Trial, Outcome]]
) -> tuple[dict[str, Seeds], dict[str, list[Outcome]]]:
    """What was measured and what failed, by arm and seed, whichever trial finished first."""
    ordered = sorted(ended, key=lambda pair: pair[0].seed)
    measured: dict[str, Seeds] = {}
    failed = {}
    for arm in arms:
        own = {trial.seed: outcome for trial, outcome in ordered if trial.arm.name == arm.name}
        if seeds := {seed: outcome.measured for seed, outcome in own.items() if outcome.measured}:
            measured[arm.name] = seeds
        if bad := [outcome for outcome in own.values() if not outcome.measured]:
            failed[arm.name] = bad
    return measured, failed


def score(seeds: Seeds, metric: Metric) -> Score:
    runs = list(seeds.values())
    test = estimate([run.test for run in runs])
    ends = np.maximum(test.interval or (test.mean,) * 2, 0)
    if metric.share:  # a few cases, all right, show no spread and prove little
        least = wilson(test.mean, sum(runs[0].test.counts))
        ends = np.array([min(ends[0], least[0]), min(max(ends[1], least[1]), 1)])
    low, high = sorted(metric.from_loss(float(end)) for end in ends)
    longer = {n: mean_if_known([run.longer[n] for run in runs]) for n in runs[0].longer}
    return Score(
        validation=metric.from_loss(loss(seeds)),
        test=metric.from_loss(test.mean),
        interval=(low, high),
        seeds=tuple(metric.from_loss(run.test.mean) for run in runs),
        shuffled=metric.from_loss(float(np.mean([run.shuffled for run in runs]))),
        longer={n: None if x is None else metric.from_loss(x) for n, x in longer.items()},
        tie_break=None if np.isinf(tie_break(seeds)) else tie_break(seeds),
        still_improving=still_improving(seeds),
        curves=tuple(run.curve for run in runs),
        attention=_mean_curve([run.attention for run in runs if run.attention]),
    )


def _mean_curve(every: Sequence[Curve]) -> Curve | None:
    if not every:
        return None
    points: list[Mapping[float, float | None]] = [dict(zip(s.x, s.y, strict=True)) for s in every]
    lags = every[0].x
    return Curve(lags, tuple(mean_if_known([one.get(x) for one in points]) for x in lags))
