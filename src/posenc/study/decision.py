"""The rules of the verdict. Validation chooses; the test only confirms."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from posenc.study.arms import CONTROL, INDEX_MARK
from posenc.study.results import Difference, Metric, Tally
from posenc.study.statistics import LEVEL, Estimate, difference, holm
from posenc.study.task import Part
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
    baseline: Difference  # the strongest baseline's test loss less that of the recommended
    beats_baselines: bool
    real_time: tuple[Difference, ...]  # each twin's test loss less that with real time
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
    first = next(iter(arms[best].values()))
    blocks = min(len(first.validation.counts), len(first.test.counts))
    enough_data = most > 1 and blocks >= _FEWEST_BLOCKS

    def compared(pairs: list[tuple[str, str]], part: Part) -> list[Difference]:
        found = [_paired(arms[name], arms[against], part) for name, against in pairs]
        corrected = holm([estimate.p if enough_data else 1.0 for estimate in found])
        return [
            Difference(name, against, part, estimate.mean, estimate.interval, p)
            for (name, against), estimate, p in zip(pairs, found, corrected, strict=True)
        ]

    behind = compared([(name, best) for name in ranked[1:]], "validation")
    level = [best, *(gap.name for gap in behind if gap.p >= LEVEL)]
    recommended = _break_tie(level, arms, metric)

    order, matters, is_open = None, False, True
    blind_to_clock = [name for name in (recommended, *ranked) if name not in (CONTROL, *informed)]
    others = blind_to_clock or [name for name in ranked if name != CONTROL]
    if others and CONTROL in arms and arms[CONTROL].keys() & arms[others[0]].keys():
        (order,) = compared([(CONTROL, others[0])], "test")
        control = loss(arms[CONTROL], "test")
        matters = order.p < LEVEL and order.mean > NEGLIGIBLE * control
        large = _LARGE * (1 if metric == "accuracy" else control)
        is_open = not matters and (order.interval is None or order.interval[1] > large)

    mine = [measured.test for measured in arms[recommended].values()]
    leads = []
    for name, tallies in baselines.items():
        lead = difference([tallies["test"]] * len(mine), mine)
        p = lead.p if enough_data else 1.0
        leads.append(Difference(name, recommended, "test", lead.mean, lead.interval, p))

    twins = [(name + INDEX_MARK, name) for name in ranked if name + INDEX_MARK in sound]
    real_time = compared(twins, "test")
    clear = [
        gap
        for gap in real_time
        if gap.p < LEVEL and abs(gap.mean) > NEGLIGIBLE * loss(arms[gap.against], "test")
    ]
    return Decision(
        recommended=recommended,
        best=best,
        tied=tuple(name for name in level if name != recommended),
        order=order,
        order_matters=matters,
        order_open=is_open or not enough_data,
        baseline=min(leads, key=lambda lead: lead.mean),
        # Every baseline must be beaten, so these need no correction for their number.
        beats_baselines=all(lead.mean > 0 and lead.p < LEVEL for lead in leads),
        real_time=tuple(real_time),
        real_time_clear=tuple(clear),
        real_time_helps=sum(gap.mean for gap in clear) > 0 if twins else None,
        enough_data=enough_data,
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


def _paired(first: Seeds, second: Seeds, part: Part) -> Estimate:
    shared = sorted(first.keys() & second.keys())
    if not shared:
        return Estimate(loss(first, part) - loss(second, part), np.inf, 1)
    return difference(*([getattr(side[seed], part) for seed in shared] for side in (first, second)))
