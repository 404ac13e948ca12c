"""The rules of the verdict. Validation chooses; the test only confirms."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from posenc.study.baselines import BaselineLosses
from posenc.study.gaps import CLOSE, FEWEST_BLOCKS, behind_best
from posenc.study.results import Difference
from posenc.study.statistics import SIGNIFICANCE, Estimate, difference, holm, widened
from posenc.tasks.base import Part
from posenc.tasks.metric import Metric
from posenc.tasks.scoring import Tally
from posenc.training.arms import CONTROL, INDEX_MARK
from posenc.training.evaluation import Measured

NEGLIGIBLE = 0.01  # a smaller share of the loss is no reason to act

_HOLDS_UP = 0.25  # beyond this rise at longer context, failing less badly is no merit
_LARGE = 0.1  # a gain this large that cannot be ruled out leaves the question open
_LEVEL = (0.1, 0.25)  # a gap is a tie only if it, and the top of its interval, are within these
_LEVEL_POINTS = (0.04, 0.1)  # the same for a share, such as accuracy
_IMPROVING = 0.05

Seeds = Mapping[int, Measured]


@dataclass(frozen=True)
class Order:
    """Whether order matters. It is ruled out only if nothing else here holds."""

    gain: Difference | None = None  # the control's test loss less that of the best encoding
    matters: bool = False
    unsure: bool = True  # a large gain is neither shown nor ruled out
    outdone_by: str | None = None  # a baseline that shows the models to have learned too little

    @property
    def ruled_out(self) -> bool:
        return not (self.matters or self.unsure or self.outdone_by)


@dataclass(frozen=True)
class RealTime:
    """Whether real time beats row number."""

    gains: tuple[Difference, ...]  # each twin's test loss less that with real time; the best first
    clear: tuple[Difference, ...]  # those that are significant and not negligible

    @property
    def helps(self) -> bool | None:
        return self.gains[0] in self.clear and self.gains[0].mean > 0 if self.gains else None


@dataclass(frozen=True)
class Decision:
    recommended: str
    best: str  # on validation alone, before ties are broken
    tied: tuple[str, ...]  # level with the best
    unranked: tuple[str, ...]  # neither level nor shown to be worse
    enough_data: bool
    order: Order
    real_time: RealTime
    # Each baseline's test loss less that of the recommended: the best on validation, and all
    # that were not shown to be worse, likewise best first.
    baseline: Difference
    unbeaten: tuple[Difference, ...]
    differences: tuple[Difference, ...]

    @property
    def beats_baselines(self) -> bool:
        return not self.unbeaten


def decide(
    arms: Mapping[str, Seeds],
    baselines: Mapping[str, BaselineLosses],
    metric: Metric,
    informed: Collection[str] = (),
    rolling: bool = False,
    among: int = 0,
) -> Decision:
    """Of arms that had one budget. They may be the last `among` a greater number.

    `informed` names the arms that are told the clock, and so more than the order. If `rolling`,
    validation has several periods, which show a short test how much periods differ.
    """
    evidence = _Evidence(arms, baselines, rolling)
    best, behind = evidence.ranked[0], _behind_best(arms, metric, among)
    open_gaps = [gap for gap in behind if gap.p >= SIGNIFICANCE]
    recommended = _break_tie(behind, arms, metric)
    enough = evidence.enough("validation")
    limits = _LEVEL_POINTS if metric.share else np.multiply(_LEVEL, loss(arms[best]))
    level = [best, *(gap.name for gap in open_gaps if enough and _within(gap, *limits))]
    preferred = (recommended, *evidence.ranked)
    order = _judge_order(evidence, preferred, metric, informed)
    real_time = _judge_real_time(evidence, preferred)
    leads = evidence.against_baselines(recommended)
    best_first = evidence.best_baseline_first(leads)
    return Decision(
        recommended=recommended,
        best=best,
        tied=tuple(name for name in level if name != recommended),
        unranked=tuple(gap.name for gap in open_gaps if gap.name not in (*level, recommended)),
        enough_data=enough,
        order=order,
        real_time=real_time,
        baseline=best_first[0],
        # Every baseline must be beaten, so these need no correction for their number.
        unbeaten=tuple(lead for lead in best_first if lead.mean <= 0 or lead.p >= SIGNIFICANCE),
        differences=(*behind, *([order.gain] if order.gain else []), *leads, *real_time.gains),
    )


def recommend(arms: Mapping[str, Seeds], metric: Metric, among: int = 0) -> str:
    """As `decide` does."""
    return _break_tie(_behind_best(arms, metric, among), arms, metric)


def loss(seeds: Seeds, part: Part = "validation") -> float:
    return float(np.mean([tally.mean for tally in _tallies(seeds, part)]))


def tie_break(seeds: Seeds) -> float:
    """Infinite for an encoding that cannot go to a longer context."""
    return float(np.mean([np.inf if m.tie_break is None else m.tie_break for m in seeds.values()]))


def still_improving(seeds: Seeds) -> bool:
    """Whether validation loss still fell clearly over the last quarter of the steps."""
    curve = np.array([measured.curve.y for measured in seeds.values()], dtype=float).mean(axis=0)
    earlier = curve[: max(1, len(curve) * 3 // 4)].min()
    size = max(earlier, curve[0] / 2)  # a loss near zero wobbles by more than any share of itself
    return bool(len(curve) < 4 or earlier - curve[-1] > _IMPROVING * size)


class _Evidence:
    """The paired tests. On a part with too little data, none of them is significant."""

    def __init__(
        self, arms: Mapping[str, Seeds], baselines: Mapping[str, BaselineLosses], rolling: bool
    ) -> None:
        self.arms, self.baselines = arms, baselines
        self.seeds = max(map(len, arms.values()))
        self.ranked = _ranked(arms)
        self.borrows = rolling and len(self.counts("test")) < FEWEST_BLOCKS

    def counts(self, part: Part) -> tuple[float, ...]:
        """The targets in each block, which are the same for every arm."""
        return _tallies(self.arms[self.ranked[0]], part)[0].counts

    def enough(self, part: Part) -> bool:
        blocks = len(self.counts("validation" if self.borrows else part))
        return self.seeds > 1 and blocks >= FEWEST_BLOCKS

    def on_test(self, pairs: Sequence[tuple[str, str]]) -> list[Difference]:
        """The first of each pair less the second, corrected for the number of pairs."""
        found = [self._paired(self.arms[name], self.arms[against]) for name, against in pairs]
        corrected = zip(pairs, found, holm([one.p for one in found]), strict=True)
        return [self._reported(*pair, "test", one, p) for pair, one, p in corrected]

    def against_baselines(self, name: str) -> list[Difference]:
        own, leads = self.arms[name], []
        for baseline, losses in self.baselines.items():
            tests, periods = [losses.test] * len(own), losses.validation[:1] * len(own)
            found = self._on_test(tests, periods, own)
            leads.append(self._reported(baseline, name, "test", found, found.p))
        return leads

    def best_baseline_first(self, leads: Sequence[Difference]) -> list[Difference]:
        return sorted(leads, key=lambda lead: self.baselines[lead.name].mean_validation)

    def _paired(self, first: Seeds, second: Seeds) -> Estimate:
        shared = sorted(first.keys() & second.keys())
        if not shared:
            return Estimate(loss(first, "test") - loss(second, "test"), np.inf, 1)
        first, second = ({seed: side[seed] for seed in shared} for side in (first, second))
        return self._on_test(_tallies(first, "test"), _tallies(first, "validation"), second)

    def _on_test(self, tests: Sequence[Tally], periods: Sequence[Tally], other: Seeds) -> Estimate:
        """From one side's tallies on test and on validation, less the other side."""
        their_tests, their_periods = _tallies(other, "test"), _tallies(other, "validation")
        found = difference(tests, their_tests)
        if not self.borrows:
            return found
        varied = difference(periods, their_periods)
        return widened(found, varied, (*tests, *their_tests), (*periods, *their_periods))

    def _reported(
        self, name: str, against: str, part: Part, found: Estimate, p: float
    ) -> Difference:
        p = p if self.enough(part) else 1.0
        return Difference(name, against, part, found.mean, found.interval, p)


def _within(gap: Difference, mean: float, top: float) -> bool:
    return gap.mean <= mean and gap.interval is not None and gap.interval[1] <= top


def _ranked(arms: Mapping[str, Seeds]) -> list[str]:
    """Those that have every seed, the best on validation first."""
    sound = [name for name in arms if len(arms[name]) == max(map(len, arms.values()))]
    return sorted(sound, key=lambda name: (loss(arms[name]), tie_break(arms[name])))


def _behind_best(arms: Mapping[str, Seeds], metric: Metric, among: int) -> list[Difference]:
    tallies = {name: _tallies(arms[name], "validation") for name in _ranked(arms)}
    return behind_best(tallies, metric, among)


def _break_tie(behind: Sequence[Difference], arms: Mapping[str, Seeds], metric: Metric) -> str:
    """Among the best on validation and those that were not shown to be worse."""
    level = [_ranked(arms)[0], *(gap.name for gap in behind if gap.p >= SIGNIFICANCE)]
    least = loss(arms[level[0]])
    if CONTROL in level and loss(arms[CONTROL]) <= (1 + NEGLIGIBLE) * least:
        return CONTROL
    rivals = [name for name in level if name != CONTROL]
    if not metric.smooth:  # the tie-break is the loss at longer context
        rivals = [
            name
            for name in rivals
            if loss(arms[name]) <= (1 + CLOSE) * least
            and tie_break(arms[name]) <= (1 + _HOLDS_UP) * loss(arms[name])
        ]
    return min(rivals, key=lambda name: tie_break(arms[name]), default=level[0])


def _judge_order(
    evidence: _Evidence, preferred: Sequence[str], metric: Metric, informed: Collection[str]
) -> Order:
    """The control against the first preferred encoding; if possible, one blind to the clock."""
    arms = evidence.arms
    encodings = [name for name in preferred if name not in (CONTROL, *informed)]
    encodings = encodings or [name for name in evidence.ranked if name != CONTROL]
    if not (encodings and CONTROL in arms and arms[CONTROL].keys() & arms[encodings[0]].keys()):
        return Order()
    (gain,) = evidence.on_test([(CONTROL, encodings[0])])
    control = loss(arms[CONTROL], "test")
    if gain.p < SIGNIFICANCE and gain.mean > NEGLIGIBLE * control:
        return Order(gain, matters=True, unsure=False)

    large = _LARGE * (1 if metric.share else control)
    possible = gain.interval[1] if gain.interval and evidence.enough("test") else np.inf
    if metric.share:  # with no error in n cases, a rate of 3 in n is still not ruled out
        possible = max(possible, 3 / sum(evidence.counts("test")))
    outdone_by = _outdone_by(evidence, encodings[0], large)
    return Order(gain, unsure=possible > large, outdone_by=outdone_by)


def _outdone_by(evidence: _Evidence, name: str, large: float) -> str | None:
    """The best baseline if it is far ahead, or a constant one if the model does no better."""
    leads = evidence.best_baseline_first(evidence.against_baselines(name))
    if leads[0].p < SIGNIFICANCE and -leads[0].mean > large:
        return leads[0].name
    level = (lead.name for lead in leads if lead.mean <= 0)
    return next((rival for rival in level if evidence.baselines[rival].constant), None)


def _judge_real_time(evidence: _Evidence, preferred: Sequence[str]) -> RealTime:
    names = dict.fromkeys(name.removesuffix(INDEX_MARK) for name in preferred)
    pairs = [(name + INDEX_MARK, name) for name in names]
    twins = [pair for pair in pairs if set(pair) <= set(evidence.ranked)]
    # Validation has picked the first pair, so it is one comparison; the rest are a search.
    gains = evidence.on_test(twins[:1]) + evidence.on_test(twins[1:])
    clear = (
        gain
        for gain in gains
        if gain.p < SIGNIFICANCE
        and abs(gain.mean) > NEGLIGIBLE * loss(evidence.arms[gain.against], "test")
    )
    return RealTime(tuple(gains), tuple(clear))


def _tallies(seeds: Seeds, part: Part) -> list[Tally]:
    return [one.validation if part == "validation" else one.test for one in seeds.values()]
