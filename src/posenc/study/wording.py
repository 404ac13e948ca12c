"""A decision put as the verdict, in plain words."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from posenc.core.notes import counted, joined
from posenc.study.decision import NEGLIGIBLE, Decision
from posenc.study.gaps import CLOSE
from posenc.study.results import (
    BaselineScore,
    Difference,
    LargerModel,
    Round,
    Score,
    Verdict,
)
from posenc.study.statistics import SIGNIFICANCE
from posenc.tasks.base import Task
from posenc.tasks.options import Training
from posenc.training.arms import CONTROL, INDEX_MARK
from posenc.training.trial import Outcome

BEFORE_THE_CODE = "Build it with:"

_FAILURES = {
    "inapplicable": "is not applicable",
    "unreached": "cannot take these positions",
    "refused": "refused its input",
}


@dataclass(frozen=True, kw_only=True)
class Facts:
    task: type[Task[Any]]
    decision: Decision
    scores: dict[str, Score]
    baselines: dict[str, BaselineScore]
    rounds: tuple[Round, ...] = ()
    stopped: tuple[Difference, ...] = ()  # each stopped arm's gap in its own last round
    closing: Collection[str] = ()  # the arms whose gap shrank in their last round
    lagging: Collection[str] = ()  # those that ended a round behind the best
    larger: LargerModel | None = None
    quick: bool = False
    informed: Collection[str] = ()  # the arms that read clock times
    renumbered: Collection[str] = ()  # those that had no code for some test positions
    cautions: tuple[str, ...] = ()  # the task's, on this data
    training: Training
    patch: int = 1
    own_model: bool = False
    sees_order: bool = False  # that model, with no encoding
    unapplied: Collection[str] = ()  # the arms whose encoding did not reach it
    spec: str | None = None  # of the pick, if posenc knows it by name
    code: str

    @property
    def improving(self) -> tuple[str, ...]:
        """Rounds have a better sign of what more steps would do: whether a gap is closing."""
        falling = (name for name, score in self.scores.items() if score.still_improving)
        return () if self.rounds else tuple(falling)

    @property
    def behind(self) -> list[str]:
        """The arms that were shown to be behind at their budget, the nearest first."""
        gaps = (*self.decision.differences, *self.stopped)
        return [gap.name for gap in gaps if gap.part == "validation" and gap.p < SIGNIFICANCE]

    @property
    def unranked_and_stopped(self) -> tuple[str, ...]:
        return tuple(gap.name for gap in self.stopped if gap.p >= SIGNIFICANCE)

    def test(self, name: str) -> str:
        """An encoding's test score."""
        return self.task.metric.format(self.scores[name].test)

    def baseline(self, name: str) -> str:
        score = self.task.metric.format(self.baselines[name].test)
        return f"{self.task.baseline(name)} scores {score}"


def verdict(facts: Facts) -> Verdict:
    decision = facts.decision
    findings = (
        _choice(facts),
        *_unranked(facts),
        *_trends(facts),
        *_in_a_larger_model(facts),
        _order(facts),
        *_reconciled(facts),
        *_real_time(facts),
        _baselines(facts),
        *_longer_context(facts),
        *_cautions(facts),
    )
    return Verdict(
        recommended=decision.recommended,
        tied=decision.tied,
        unranked=(*decision.unranked, *facts.unranked_and_stopped),
        closing=tuple(name for name in facts.behind if name in (*facts.closing, *facts.lagging)),
        order_matters=decision.order.matters,
        order_ruled_out=decision.order.ruled_out and not facts.sees_order,
        beats_baselines=decision.beats_baselines,
        real_time_helps=decision.real_time.helps,
        enough_data=decision.enough_data,
        still_improving=facts.improving,
        code=facts.code,
        text="\n".join((*findings, BEFORE_THE_CODE, facts.code)),
        findings=findings,
    )


def failure(outcomes: Sequence[Outcome], seeds: int) -> str:
    """What follows an arm's name, given those of its trials that have no score."""
    first = outcomes[0]
    share = f" under {len(outcomes)} of {seeds} seeds" if len(outcomes) < seeds else ""
    return f"{_FAILURES.get(first.status, first.status)}{share}. {first.problem}"


def _choice(facts: Facts) -> str:
    decision, name = facts.decision, facts.decision.recommended
    if facts.unapplied and list(facts.scores) == [CONTROL]:
        return f"No ruling: {joined(facts.unapplied)} did not reach the model."
    if not decision.enough_data:
        remedy = facts.task.words.more_data
        if len(facts.scores[name].seeds) < 2:
            remedy = "One seed cannot show luck: use --seeds 3"
        return f"Too little data to tell the encodings apart. {remedy}. For now, use {name}."
    if len(facts.scores) == 1:
        return f"Use {name}: nothing else was scored."
    if not decision.tied:
        unsure = decision.unranked or facts.unranked_and_stopped
        outcome = "had the best score" if unsure else "beat every other encoding"
        return f"Use {name}. On validation it {outcome}."
    if name == CONTROL:
        reason = f"it is the simplest, and within {NEGLIGIBLE:.0%} of the best"
    elif facts.task.metric.smooth:
        reason = "its probabilities were the most accurate"
    elif name == decision.best:
        reason = "it had the lowest error"
    else:
        close = f"within {CLOSE:.0%} of the best"
        reason = f"of those {close}, it held up best at longer context"
    return f"Use {name}. On validation it tied with {joined(decision.tied)}; {reason}."


def _unranked(facts: Facts) -> Iterator[str]:
    decision, shown = facts.decision, facts.task.metric.format
    if decision.unranked and decision.enough_data:
        rivals = (f"{name} ({shown(facts.scores[name].validation)})" for name in decision.unranked)
        best = shown(facts.scores[decision.best].validation)
        yield (
            f"Too noisy to rank against the best on validation ({best}): {joined(rivals)}. "
            "More --seeds may settle it."
        )


def _trends(facts: Facts) -> Iterator[str]:
    """The control is left to the finding on order. In a quick run, most gaps are still opening."""
    if facts.quick or not facts.rounds:
        return
    behind = [name for name in facts.behind if name != CONTROL]

    def narrowing(name: str) -> str:
        *_, before, now = (one for one in facts.rounds if name in one.behind)
        return (
            f"{name} (from {before.behind[name]:.0%} behind at {before.steps:,} steps to "
            f"{now.behind[name]:.0%} at {now.steps:,})"
        )

    if slow := [name for name in behind if name in facts.closing]:
        metric = facts.task.metric
        by = f" in {metric.in_curves}" if metric.in_curves != metric.name else ""
        yield f"Slower to learn, and closing the gap{by}: {joined(map(narrowing, slow))}."
    if late := [name for name in behind if name in facts.lagging and name not in slow]:
        yield f"Slower to learn, taking about twice the steps of the best so far: {joined(late)}."
    worse = (name for name in behind if name not in (*slow, *late))
    for steps, names in groupby(worse, lambda name: facts.scores[name].steps):
        yield f"Worse after {steps:,} steps, and not closing the gap: {joined(names)}."
    if unsure := facts.unranked_and_stopped:
        yield f"Stopped far behind under every seed, though that may be luck: {joined(unsure)}."


def _in_a_larger_model(facts: Facts) -> Iterator[str]:
    if not (larger := facts.larger):
        return
    pick, scores, shown = facts.decision.recommended, larger.validation, facts.task.metric.format
    model = f"with about 8 times the weights (width {larger.dim}, {larger.layers} layers)"
    if pick not in scores or len(scores) < 2:
        yield f"The pick could not be checked {model}: too few of those trials finished."
        return
    rival = next(name for name in scores if name != pick)
    figures = f"on validation it scores {shown(scores[pick])}, and {rival} {shown(scores[rival])}"
    if larger.held is None:
        yield f"The pick may not hold {model}: {figures}, which may be luck."
    elif larger.held:
        yield f"The pick held {model}: {figures}."
    else:
        yield f"The pick did not hold {model}: {figures}. For a larger model, take {rival}."


def _order(facts: Facts) -> str:
    order = facts.decision.order
    if order.gain is None:
        return "Whether order matters is not known: that takes scores for none and for an encoding."
    name = order.gain.against
    figures = (
        f"test {facts.task.metric.name} is {facts.test(name)} with "
        f"{name} and {facts.test(CONTROL)} with none"
    )
    if facts.sees_order and not order.matters:
        return f"The model sees order with no encoding, and one was not shown to help: {figures}."
    if order.matters:
        return f"Order matters: {figures}."
    if rival := order.outdone_by:
        return (
            f"These models learned too little to tell whether order matters: {figures}, while "
            f"{facts.baseline(rival)}."
        )
    if order.unsure:
        return f"Too little data to tell whether order matters: {figures}, which may be luck."
    if facts.patch > 1:
        return (
            f"Order does not matter here between tokens: {figures}. Every model sees the order "
            f"of the {facts.patch} readings within a token; --patch 1 tests that too."
        )
    return f"Order does not matter here: {figures}."


def _reconciled(facts: Facts) -> Iterator[str]:
    """Validation makes the choice and test judges order, so the two can disagree."""
    order, chosen = facts.decision.order, facts.decision.recommended
    if order.gain and order.matters and chosen == CONTROL:
        yield (
            "Validation, which alone chooses, did not show that gain. "
            f"To be safe, take {order.gain.against}."
        )
    elif order.gain and order.ruled_out and chosen == order.gain.against:
        yield f"Validation, which alone chooses, favoured {chosen}; none would serve about as well."


def _real_time(facts: Facts) -> Iterator[str]:
    gaps, clear = facts.decision.real_time.gains, facts.decision.real_time.clear
    if not gaps:
        return
    first = gaps[0]
    outcome = "Real time did not clearly differ from row number"
    if first in clear:
        outcome = "Real time beat row number" if first.mean > 0 else "Row number beat real time"
    yield (
        f"{outcome} for {first.against}: {facts.test(first.against)} by time and "
        f"{facts.test(first.name)} by row ({INDEX_MARK})."
    )
    for winner, sign in (("Real time", 1), ("Row number", -1)):
        if names := [gap.against for gap in clear if gap is not first and gap.mean * sign > 0]:
            yield f"{winner} was better for {joined(names)}."


def _baselines(facts: Facts) -> str:
    best, unbeaten = facts.decision.baseline, facts.decision.unbeaten
    figures = f"{facts.baseline(best.name)} against {facts.test(best.against)}"
    if not unbeaten:
        return f"It beats every simple baseline: {figures}."
    if best not in unbeaten:
        return (
            f"It beats the baseline that was best on validation: {figures}. It was not shown to "
            f"beat every one: {joined(facts.baseline(lead.name) for lead in unbeaten)}."
        )
    if best.mean > 0:
        return f"A simple baseline does as well, as far as this test can tell: {figures}."
    return f"A simple baseline does as well or better: {figures}."


def _longer_context(facts: Facts) -> Iterator[str]:
    name, metric = facts.decision.recommended, facts.task.metric
    ours, control = (
        facts.scores[arm].longer.get("2") if arm in facts.scores else None
        for arm in (name, CONTROL)
    )
    if ours is None or control is None or metric.sign * (ours - control) <= NEGLIGIBLE * control:
        return
    yield (
        f"Keep to the length that it trains on: with twice the context, {name} is worse than none "
        f"({metric.format(ours)} against {metric.format(control)})."
    )


def _cautions(facts: Facts) -> Iterator[str]:
    if facts.informed:
        yield (
            f"Only {joined(facts.informed)} knew the date and hour, so a gain there is added "
            "information, not a better sense of order."
        )
    yield from facts.cautions
    if facts.renumbered:
        yield (
            f"Some test positions have no code in {joined(facts.renumbered)}, so row numbers "
            "stood in, up to the last that has one. Predictions for such data are refused."
        )
    if facts.unapplied and len(facts.scores) > 1:
        yield f"Nothing is known of {joined(facts.unapplied)}, which did not reach the model."
    if facts.task.words.caution:
        yield facts.task.words.caution
    training = facts.training
    if facts.improving:
        steps = max(2 * training.steps, training.usual_steps)
        yield (
            f"Still improving: train longer (--steps {steps}) before ruling on "
            f"{joined(facts.improving)}."
        )
    elif facts.quick:
        yield "A quick run mostly ranks the speed of learning: leave out --effort before ruling."
    elif 2 * training.steps < training.usual_steps and not facts.rounds:
        yield (
            f"So few steps mostly rank the speed of learning: train longer "
            f"(--steps {training.usual_steps}) before ruling."
        )
    if not facts.own_model:
        depth, length = counted(training.layers, "layer"), counted(training.steps, "step")
        yield f"A small model (width {training.dim}, {depth}, {length}) stood in for yours."
        encoding = "encoding" if facts.spec is None else repr(facts.spec)
        yield (
            "The line below has its sizes. For yours, give it your model's width, heads and "
            f"length, or call posenc.install(model, {encoding}, example=x); --model compares on "
            "your model itself."
        )
