"""From finished trials to scores and a verdict."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from posenc.errors import InputError
from posenc.study.arms import Arm
from posenc.study.decision import Seeds, decide, loss, still_improving, tie_break
from posenc.study.results import Baseline, Difference, Metric, Score, Series, Verdict, as_metric
from posenc.study.statistics import estimate, wilson
from posenc.study.task import Task
from posenc.study.trial import Measured, Trial
from posenc.study.wording import Facts, verdict_text


@dataclass(frozen=True)
class Summary:
    baselines: dict[str, Baseline]
    scores: dict[str, Score]
    failed: dict[str, str]
    verdict: Verdict
    differences: tuple[Difference, ...]
    arm: Arm  # the recommended one
    seed: int  # its best on validation


def summarise(
    task: Task[Any],
    arms: Sequence[Arm],
    trials: Iterable[Trial],
    informed: Collection[str],
    own_model: bool,
    patch: int,
) -> Summary:
    measured, failed = _sorted_out(arms, trials)
    if not measured:
        name, problem = next(iter(failed.items()))
        raise InputError(f"No trial finished. The first, {name}, {problem}")
    tallies, metric, training = task.baselines(), task.metric, task.training
    decision = decide(measured, tallies, metric, informed)
    scores = {name: _score(seeds, metric) for name, seeds in measured.items()}
    baselines = {
        name: Baseline(*(as_metric(parts[part].mean, metric) for part in parts))
        for name, parts in tallies.items()
    }
    arm = next(arm for arm in arms if arm.name == decision.recommended)
    facts = Facts(
        decision=decision,
        scores=scores,
        baselines=baselines,
        metric=metric,
        informed=[name for name in informed if name in scores],
        improving=tuple(name for name, score in scores.items() if score.still_improving),
        training=training,
        patch=patch,
        own_model=own_model,
        code=arm.code(dim=training.dim, heads=training.heads, length=task.sizes.length),
    )
    verdict = Verdict(
        recommended=decision.recommended,
        tied=decision.tied,
        order_matters=decision.order.matters,
        order_ruled_out=decision.order.ruled_out,
        beats_baselines=decision.beats_baselines,
        real_time_helps=decision.real_time.helps,
        enough_data=decision.enough_data,
        still_improving=facts.improving,
        code=facts.code,
        text=verdict_text(facts),
    )
    seeds = measured[arm.name]
    seed = min(seeds, key=lambda seed: (seeds[seed].validation.mean, seeds[seed].curve.y[-1]))
    return Summary(baselines, scores, failed, verdict, decision.differences, arm, seed)


def _sorted_out(
    arms: Sequence[Arm], trials: Iterable[Trial]
) -> tuple[dict[str, dict[int, Measured]], dict[str, str]]:
    """In the order of the arms and the seeds, whichever trial finished first."""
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


def _what_happened(trial: Trial) -> str:
    if trial.status != "refused":
        return trial.status
    about_positions = re.search("position|times", trial.problem or "")
    return "cannot take these positions" if about_positions else "refused its input"


def _score(seeds: Seeds, metric: Metric) -> Score:
    runs = list(seeds.values())
    test = estimate([run.test for run in runs])
    ends = np.maximum(test.interval or (test.mean,) * 2, 0)
    if metric == "accuracy":  # a few cases, all right, show no spread and prove little
        least = wilson(test.mean, sum(runs[0].test.counts))
        ends = np.array([min(ends[0], least[0]), min(max(ends[1], least[1]), 1)])
    low, high = sorted(as_metric(float(end), metric) for end in ends)
    return Score(
        validation=as_metric(loss(seeds), metric),
        test=as_metric(test.mean, metric),
        interval=(low, high),
        seeds=tuple(as_metric(run.test.mean, metric) for run in runs),
        shuffled=as_metric(float(np.mean([run.shuffled for run in runs])), metric),
        longer={times: _mean([run.longer[times] for run in runs]) for times in runs[0].longer},
        tie_break=None if np.isinf(tie_break(seeds)) else tie_break(seeds),
        still_improving=still_improving(seeds),
        curves=tuple(run.curve for run in runs),
        attention=_mean_series([run.attention for run in runs if run.attention]),
    )


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(np.mean(known)) if len(known) == len(values) else None


def _mean_series(every: Sequence[Series]) -> Series | None:
    if not every:
        return None
    points: list[Mapping[float, float | None]] = [dict(zip(s.x, s.y, strict=True)) for s in every]
    return Series(every[0].x, tuple(_mean([one.get(x) for one in points]) for x in every[0].x))
