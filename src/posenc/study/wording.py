"""A decision put as the verdict, in plain words."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

from posenc.core.notes import counted
from posenc.study.arms import CONTROL, INDEX_MARK
from posenc.study.decision import NEGLIGIBLE, TIE_BREAK_REACH, Decision
from posenc.study.options import Training
from posenc.study.results import (
    METRIC_NAMES,
    Baseline,
    Metric,
    Results,
    Score,
    Verdict,
    loss_sign,
    shown,
)

BASELINE_NAMES = {
    "last": "repeating the last value",
    "seasonal": "repeating the last season",
    "ridge": "ridge regression",
    "majority": "the majority class",
    "nearest": "the nearest neighbour",
    "bigram": "a bigram count",
}


@dataclass(frozen=True)
class Facts:
    decision: Decision
    scores: dict[str, Score]
    baselines: dict[str, Baseline]
    metric: Metric
    informed: Collection[str]  # the arms that read clock times
    renumbered: Collection[str]  # those that had no code for some test positions
    training: Training
    patch: int
    own_model: bool
    code: str

    @property
    def improving(self) -> tuple[str, ...]:
        return tuple(name for name, score in self.scores.items() if score.still_improving)


def verdict(facts: Facts) -> Verdict:
    decision = facts.decision
    lines = [
        _choice(facts),
        _order(facts),
        *_reconciled(facts),
        *_real_time(facts),
        _baselines(facts),
        *_cautions(facts),
        "Build it with:",
        facts.code,
    ]
    return Verdict(
        recommended=decision.recommended,
        tied=decision.tied,
        order_matters=decision.order.matters,
        order_ruled_out=decision.order.ruled_out,
        beats_baselines=decision.beats_baselines,
        real_time_helps=decision.real_time.helps,
        enough_data=decision.enough_data,
        still_improving=facts.improving,
        code=facts.code,
        text="\n".join(lines),
    )


def on_predictions(results: Results, level: float) -> Iterator[str]:
    """What whoever predicts with the recommended model should know of its test."""
    if (held := results.exhibits.coverage.get(str(level))) is not None:
        yield f"On the test windows, this {level:.0%} interval held {held:.0%} of the truth."
    name, sign = results.verdict.recommended, loss_sign(results.metric)
    rival = min(results.baselines, key=lambda rival: sign * results.baselines[rival].test)
    theirs, ours = results.baselines[rival].test, results.encodings[name].test
    if sign * theirs < sign * ours:
        yield (
            f"On test, {BASELINE_NAMES[rival]} did better than this model: "
            f"{METRIC_NAMES[results.metric]} {shown(theirs)} against {shown(ours)}."
        )
    if name == CONTROL and results.task == "forecast":
        yield "The model has no encoding, so it gives every future token the same forecast."


def listed(names: Iterable[str]) -> str:
    *rest, last = names
    return f"{', '.join(rest)} and {last}" if rest else last


def _choice(facts: Facts) -> str:
    decision, name = facts.decision, facts.decision.recommended
    if not decision.enough_data:
        remedy = "Use more data, or a --split with more validation"
        if len(facts.scores[name].seeds) < 2:
            remedy = "One seed cannot show luck: use --seeds 3"
        elif facts.metric == "mse":
            remedy = "Use more data, a shorter --horizon or a --split with more validation"
        return f"Too little data to tell the encodings apart. {remedy}. For now, use {name}."
    if len(facts.scores) == 1:
        return f"Use {name}: nothing else was scored."
    if not decision.tied:
        return f"Use {name}. On validation it beat every other encoding."
    if name == CONTROL:
        reason = f"it is the simplest, and within {NEGLIGIBLE:.0%} of the best"
    elif facts.metric == "accuracy":
        reason = "its probabilities were the most accurate"
    elif name == decision.best:
        reason = "it had the lowest error"
    else:
        close = f"within {TIE_BREAK_REACH:.0%} of the best"
        reason = f"of those {close}, it held up best at longer context"
    return f"Use {name}. On validation it tied with {listed(decision.tied)}; {reason}."


def _order(facts: Facts) -> str:
    order = facts.decision.order
    if order.gain is None:
        return "Whether order matters is not known: that takes scores for none and for an encoding."
    name = order.gain.against
    figures = (
        f"test {METRIC_NAMES[facts.metric]} is {shown(facts.scores[name].test)} with "
        f"{name} and {shown(facts.scores[CONTROL].test)} with none"
    )
    if order.matters:
        return f"Order matters: {figures}."
    if rival := order.outdone_by:
        return (
            f"These models learned too little to tell whether order matters: {figures}, while "
            f"{BASELINE_NAMES[rival]} scores {shown(facts.baselines[rival].test)}."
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
        f"{outcome} for {first.against}: {shown(facts.scores[first.against].test)} by time and "
        f"{shown(facts.scores[first.name].test)} by row ({INDEX_MARK})."
    )
    for winner, sign in (("Real time", 1), ("Row number", -1)):
        if names := [gap.against for gap in clear if gap is not first and gap.mean * sign > 0]:
            yield f"{winner} was better for {listed(names)}."


def _baselines(facts: Facts) -> str:
    decision = facts.decision
    name = decision.baseline.name
    theirs, ours = facts.baselines[name].test, facts.scores[decision.recommended].test
    figures = f"{BASELINE_NAMES[name]} scores {shown(theirs)} against {shown(ours)}"
    if decision.beats_baselines:
        return f"It beats every simple baseline: {figures}."
    if decision.baseline.mean > 0:
        return f"A simple baseline does as well, as far as this test can tell: {figures}."
    return f"A simple baseline does as well or better: {figures}."


def _cautions(facts: Facts) -> Iterator[str]:
    if facts.informed:
        yield (
            f"Only {listed(facts.informed)} knew the date and hour, so a gain there is added "
            "information, not a better sense of order."
        )
    if facts.renumbered:
        yield (
            f"Some test positions have no code in {listed(facts.renumbered)}, so row numbers "
            "stood in, up to the last that has one. Predictions for such data are refused."
        )
    if facts.metric == "bits_per_byte":
        yield "The causal mask itself leaks order, so none is not blind on text."
    training = facts.training
    if facts.improving:
        steps = max(2 * training.steps, training.usual_steps)
        yield (
            f"Still improving: train longer (--steps {steps}) before ruling on "
            f"{listed(facts.improving)}."
        )
    elif 2 * training.steps < training.usual_steps:
        yield (
            f"So few steps mostly rank the speed of learning: train longer "
            f"(--steps {training.usual_steps}) before ruling."
        )
    if not facts.own_model:
        depth, length = counted(training.layers, "layer"), counted(training.steps, "step")
        yield f"A small model (width {training.dim}, {depth}, {length}) stood in for yours."
