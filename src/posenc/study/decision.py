"""The rules of the verdict. Validation chooses; the test only confirms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from posenc.study.arms import CONTROL, INDEX_MARK
from posenc.study.results import Difference, Metric, Part
from posenc.study.statistics import SIGNIFICANCE, Estimate, behind_first, difference, holm
from posenc.study.tallies import Tally
from posenc.study.trial import Measured

NEGLIGIBLE = 0.01  # a smaller share of the loss is no reason to act
TIE_BREAK_REACH = 0.03  # a tie that is further behind may only have had too few seeds to lose
HOLDS_UP = 0.25  # beyond this rise at longer context, failing less badly is no merit
_LARGE = 0.1  # a gain this large that cannot be ruled out leaves the question open
_FEWEST_BLOCKS = 4
_IMPROVING = 0.05

Seeds = Mapping[int, Measured]


@dataclass(frozen=True)
class Decision:
    recommended: str
    best: str  # on validation alone, before ties are broken
    tied: tuple[str, ...]
    order: Difference | None  # the control's test loss less that of the best encoding
    order_matters: bool
    order_open: bool  # neither shown nor ruled out
    order_unused: str | None  # a baseline that shows the models to have learned too little
    baseline: Difference  # the strongest baseline's test loss less that of the recommended
    beats_baselines: bool
    real_time: tuple[Difference, ...]  # each twin's test loss less that with real time; best first
    real_time_clear: tuple[Difference, ...]
    real_time_helps: bool | None
    enough_data: bool
    differences: tuple[Difference, ...]


def decide(
    arms: Mapping[str, Seeds],
    baselines: Mapping[str, Mapping[Part, Tally]],
    metric: Metric,
    informed: Collection[str] = (),
) -> Decision:
    """`informed` names the arms that are told the clock, and so more than the order."""
    most = max(map(len, arms.values()))
    sound = [name for name, seeds in arms.items() if len(seeds) == most]
    ranked = sorted(sound, key=lambda name: (loss(arms[name]), tie_break(arms[name])))
    best = ranked[0]
    sample = next(iter(arms[best].values()))
    judged = {
        part: most > 1 and len(tally.counts) >= _FEWEST_BLOCKS
        for part, tally in (("validation", sample.validation), ("test", sample.test))
    }

    def reported(name: str, against: str, part: Part, found: Estimate, p: float) -> Difference:
        p = p if judged[part] else 1.0
        return Difference(name, against, part, found.mean, found.interval, p)

    def on_test(pairs: list[tuple[str, str]]) -> list[Difference]:
        found = [_paired(arms[name], arms[against]) for name, against in pairs]
        corrected = zip(pairs, found, holm([one.p for one in found]), strict=True)
        return [reported(*pair, "test", one, p) for pair, one, p in corrected]

    def against_baselines(name: str) -> list[Difference]:
        own = [measured.test for measured in arms[name].values()]
        found = {
            key: difference([parts["test"]] * len(own), own) for key, parts in baselines.items()
        }
        return [reported(key, name, "test", one, one.p) for key, one in found.items()]

    gaps = behind_first([[m.validation for m in arms[name].values()] for name in ranked])
    behind = [
        reported(name, best, "validation", *gap) for name, gap in zip(ranked[1:], gaps, strict=True)
    ]
    level = [best, *(gap.name for gap in behind if gap.p >= SIGNIFICANCE)]
    recommended = _break_tie(level, arms, metric)

    order, matters, is_open, unused = None, False, True, None
    blind_to_clock = [name for name in (recommended, *ranked) if name not in (CONTROL, *informed)]
    others = blind_to_clock or [name for name in ranked if name != CONTROL]
    if others and CONTROL in arms and arms[CONTROL].keys() & arms[others[0]].keys():
        (order,) = on_test([(CONTROL, others[0])])
        control = loss(arms[CONTROL], "test")
        matters = order.p < SIGNIFICANCE and order.mean > NEGLIGIBLE * control
        large = _LARGE * (1 if metric == "accuracy" else control)
        # With no error in n cases, a rate of 3 in n is still not ruled out.
        unseen = 3 / sum(sample.test.counts) if metric == "accuracy" else 0
        reach = np.inf if order.interval is None or not judged["test"] else order.interval[1]
        is_open = not matters and max(reach, unseen) > large
        unused = None if matters else _unlearned(against_baselines(others[0]), large)

    leads = against_baselines(recommended)
    timed = dict.fromkeys(name.removesuffix(INDEX_MARK) for name in (recommended, *ranked))
    twins = [(n + INDEX_MARK, n) for n in timed if n in sound and n + INDEX_MARK in sound]
    # Validation has picked the first pair, so it is one comparison; the rest are a search.
    real_time = on_test(twins[:1]) + on_test(twins[1:])
    clear = [
        gap
        for gap in real_time
        if gap.p < SIGNIFICANCE and abs(gap.mean) > NEGLIGIBLE * loss(arms[gap.against], "test")
    ]
    return Decision(
        recommended=recommended,
        best=best,
        tied=tuple(name for name in level if name != recommended),
        order=order,
        order_matters=matters,
        order_open=is_open,
        order_unused=unused,
        baseline=min(leads, key=lambda lead: lead.mean),
        # Every baseline must be beaten, so these need no correction for their number.
        beats_baselines=all(lead.mean > 0 and lead.p < SIGNIFICANCE for lead in leads),
        real_time=tuple(real_time),
        real_time_clear=tuple(clear),
        real_time_helps=real_time[0] in clear and real_time[0].mean > 0 if twins else None,
        enough_data=judged["validation"],
        differences=(*behind, *([order] if order else []), *leads, *real_time),
    )


def loss(seeds: Seeds, part: Part = "validation") -> float:
    return float(np.mean([getattr(measured, part).mean for measured in seeds.values()]))


def tie_break(seeds: Seeds) -> float:
    """Infinite for an encoding that cannot go to a longer context."""
    return float(np.mean([np.inf if m.tie_break is None else m.tie_break for m in seeds.values()]))


def still_improving(seeds: Seeds) -> bool:
    """Whether validation loss still fell clearly over the last quarter of the steps."""
    curve = np.array([measured.curve.y for measured in seeds.values()], dtype=float).mean(axis=0)
    earlier = curve[: max(1, len(curve) * 3 // 4)].min()
    size = max(earlier, curve[0] / 2)  # a loss near zero wobbles by more than any share of itself
    return bool(len(curve) < 4 or earlier - curve[-1] > _IMPROVING * size)


def _break_tie(level: list[str], arms: Mapping[str, Seeds], metric: Metric) -> str:
    least = loss(arms[level[0]])
    if CONTROL in level and loss(arms[CONTROL]) <= (1 + NEGLIGIBLE) * least:
        return CONTROL
    rivals = [name for name in level if name != CONTROL]
    if metric != "accuracy":
        rivals = [
            name
            for name in rivals
            if loss(arms[name]) <= (1 + TIE_BREAK_REACH) * least
            and tie_break(arms[name]) <= (1 + HOLDS_UP) * loss(arms[name])
        ]
    return min(rivals, key=lambda name: tie_break(arms[name]), default=level[0])


def _unlearned(leads: list[Difference], large: float) -> str | None:
    """A baseline that is far ahead, or the majority class if the model does no better."""
    for lead in sorted(leads, key=lambda lead: lead.mean):
        if (lead.p < SIGNIFICANCE and -lead.mean > large) or (
            lead.name == "majority" and lead.mean <= 0
        ):
            return lead.name
    return None


def _paired(first: Seeds, second: Seeds) -> Estimate:
    shared = sorted(first.keys() & second.keys())
    if not shared:
        return Estimate(loss(first, "test") - loss(second, "test"), np.inf, 1)
    return difference(*([side[seed].test for seed in shared] for side in (first, second)))
