"""Does padding, on either side, change the real tokens?"""

import math
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from posenc.checks.auditing.arguments import Mask
from posenc.checks.auditing.batches import Batch, along
from posenc.checks.auditing.findings import Finding, percent
from posenc.checks.auditing.outputs import change
from posenc.checks.auditing.spacing import Clock
from posenc.checks.auditing.subject import Subject
from posenc.encodings.base import Encoding

Side = Literal["left", "right"]

_UNUSUAL = {
    ("attention_mask", "padding"),
    ("key_padding_mask", "real"),
    ("src_key_padding_mask", "real"),
}


@dataclass(frozen=True)
class _Trial:
    """What padding on one side does to the real tokens."""

    change: float  # against the same tokens alone
    leak: float  # between two paddings that hold different tokens
    filler: str | None = None  # what it must be made of to do no harm, if that matters


def find_mask(subject: Subject) -> Mask | None:
    """The form of mask that hides padding from this model, or else the first that it accepts.

    A name does not say whether true means real or padding, nor what shape is wanted.
    """
    convention = subject.convention
    if convention.mask:
        return convention.mask
    base = subject.source.own(3, subject.base.length) if subject.any_rows else subject.base
    plain, everything = subject.run(base), torch.ones(base.rows, base.length).bool()
    ranked: list[tuple[int, Mask]] = []
    for mask in convention.open_masks():
        convention.mask = mask
        whole = subject.attempt(replace(base, real=everything))
        if whole is None or whole.shape != plain.shape:
            continue
        neutral = change(plain, whole) <= subject.noise.tolerance
        trials = (_trial(subject, base, side, base.length // 2) for side in _sides(subject))
        hides = [trial.leak <= subject.noise.tolerance for trial in trials if trial]
        if hides and (neutral or all(hides)):
            if neutral and all(hides):
                return mask
            ranked.append((2 * neutral + sum(hides), mask))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def check_padding(subject: Subject, clocks: list[Clock]) -> Finding:
    length = subject.base.length
    findings = []
    # The second amount keeps patches aligned where the first does not.
    for amount in dict.fromkeys((length // 2, 1 << max(0, length.bit_length() - 2))):
        if finding := _check(subject, [clock for clock in clocks if clock.used], amount):
            findings.append(finding)
            if finding.status == "pass":
                break
    if not findings:
        return Finding("skip", "The model raised when its input was padded or shortened.")
    return min(findings, key=lambda found: ("pass", "warn", "fail").index(found.status))


def _check(subject: Subject, clocks: list[Clock], amount: int) -> Finding | None:
    mask, tolerance = subject.convention.mask, subject.noise.tolerance
    batch = subject.base
    for clock in clocks:
        batch = clock.explicit(batch)
    trials = {
        side: trial
        for side in _sides(subject)
        if (trial := _trial(subject, batch, side, amount, fillers=True))
    }
    if not trials or not (mask or subject.stride):
        return None
    measures: dict[str, float] = {side: trial.change for side, trial in trials.items()}
    if subject.stride:
        changes = [f"{percent(trial.change)} on the {side}" for side, trial in trials.items()]
        evidence = f"Padding changes the real tokens' output by {' and '.join(changes)}."
    else:
        changes = [f"{percent(trial.leak)} on the {side}" for side, trial in trials.items()]
        evidence = f"What the padding holds changes the output by {' and '.join(changes)}."
    left = trials.get("left")
    if left and left.leak <= tolerance and not batch.clocks and subject.stride:
        right = trials.get("right")
        if left.change <= tolerance or (right and right.change <= tolerance):
            measures["shift"] = left.change
    harmed = [side for side, trial in trials.items() if trial.change > tolerance]
    safe = [side for side in trials if side not in harmed]
    fillers = [trials[side].filler for side in safe if trials[side].filler]
    inverted = ""
    if mask and (mask.name, mask.meaning) in _UNUSUAL:
        inverted = f"{mask.name} is true for {mask.meaning} tokens here, the reverse of the usual. "
        inverted += "Check what its callers pass. "
    if not harmed and not (mask and fillers):
        if inverted:
            return Finding("warn", evidence, inverted.rstrip(), measures)
        advice = f"Pad with {fillers[0]}." if fillers else _reminder(subject, clocks, amount)
        return Finding("pass", evidence, advice, measures)
    pad_there = f"Pad on the {safe[0]}" if safe else "Batch rows of equal length"
    pad_there += f", with {fillers[0]}" if fillers else ""
    if mask is None:
        advice = f"No mask was found; if the model has one, pass mask='name'. {pad_there}."
        return Finding("warn", evidence, advice, measures)
    if fillers:
        advice = f"{mask.name} alone does not hide the padding. {pad_there}."
        return Finding("warn", evidence, advice, measures)
    is_bug, cause = _diagnose(subject, mask, trials, harmed, has_positions=bool(clocks))
    if is_bug:
        return Finding("fail", evidence, cause, measures)
    return Finding("warn", evidence, f"{inverted}{cause} {pad_there}.", measures)


def _diagnose(
    subject: Subject,
    mask: Mask,
    trials: dict[Side, _Trial],
    harmed: list[Side],
    *,
    has_positions: bool,
) -> tuple[bool, str]:
    """Whether the harm is a bug or a limit of the design, and its likely cause."""
    leaks = [side for side in harmed if trials[side].leak > subject.noise.tolerance]
    pooled = subject.layout.kind == "pooled"
    if harmed == ["left"] and math.isinf(trials["left"].change):
        return False, "A padded query that can see no key gives NaN, and later layers spread it."
    if pooled and len(leaks) == 1 and len(trials) == 2:
        return False, f"With padding on the {leaks[0]}, the output is read from a padded token."
    if leaks:
        return not subject.has_shared_signature, (
            f"Real tokens see what the padding holds, despite {mask.name}. Check that the mask "
            "reaches every attention layer the right way round, and any pooling, convolution or "
            "normalisation over time."
        )
    if "right" not in harmed:
        if has_positions and not pooled:
            return not subject.has_shared_signature, (
                "The real tokens kept their positions, so part of the model counts from the start "
                "of the row instead. Give every encoding the same positions."
            )
        return False, "Positions count from the start of the row, so left padding shifts them."
    if "left" in trials and "left" not in harmed:
        return False, "Positions count from the end of the row, so right padding shifts them."
    for encoding in subject.modules.values():
        if isinstance(encoding, Encoding) and not encoding.abilities.length_independent:
            return False, f"{type(encoding).__name__} depends on the padded length, by design."
    return not subject.has_shared_signature, (
        "The output depends on the padded length. Look for positions divided by the length or "
        "counted from the end, and for a mean that counts the padding."
    )


def _reminder(subject: Subject, clocks: list[Clock], amount: int) -> str:
    """A model may be right when it is given positions, and wrong when left to count by itself."""
    omitted = [clock.name for clock in clocks if not clock.given]
    trial = _trial(subject, subject.base, "left", amount) if omitted else None
    if trial is None or trial.change <= subject.noise.tolerance or "left" not in _sides(subject):
        return ""
    return (
        f"With left padding, pass {omitted[0]} that count the real tokens only: without them "
        f"the output changes by {percent(trial.change)}."
    )


def _sides(subject: Subject) -> tuple[Side, ...]:
    mask = subject.convention.mask
    return ("right",) if mask and mask.meaning == "lengths" else ("right", "left")


def _trial(
    subject: Subject, batch: Batch, side: Side, amount: int, *, fillers: bool = False
) -> _Trial | None:
    """Pads the start of `batch` back to its full length, which the model is known to accept."""
    kept = batch.length - amount
    steps = torch.arange(batch.length) - (amount if side == "left" else 0)
    real = ((steps >= 0) & (steps < kept)).expand(batch.rows, -1)
    index = steps.clamp(0, kept - 1)
    clocks = {name: x[:, index] for name, x in batch.clocks.items()}
    padded = replace(batch.reordered(index), clocks=clocks, real=real)
    first, second = (
        subject.attempt(padded.mixed(subject.other(padded, seed), ~real)) for seed in (1, 2)
    )
    alone = subject.attempt(replace(batch.span(0, kept), real=torch.ones_like(real[:, :kept])))
    if first is None or second is None or (alone is None and subject.stride):
        return None

    def real_part(out: Tensor) -> Tensor:
        if subject.layout.kind == "tokens":
            return out[:, real[0]]
        if subject.layout.kind == "pooled" or alone is None:
            return out
        # Patches or added tokens: each output of the row alone is paired with its nearest.
        own, among = (x[0].reshape(x.shape[1], -1).float().nan_to_num() for x in (alone, first))
        return out[:, torch.cdist(own.cpu().double(), among.cpu().double()).argmin(1)]

    leak = change(real_part(first), real_part(second))
    if subject.layout.kind == "other" and alone is not None:  # the real ones move the least
        calm = (first - second).reshape(*first.shape[:2], -1).abs().sum((0, 2)).argsort()
        leak = change(first[:, calm[: alone.shape[1]]], second[:, calm[: alone.shape[1]]])
    if real_part(first).isnan().any():
        leak = math.inf
    if alone is None:
        return _Trial(leak, leak)
    trial = _Trial(change(alone, real_part(first)), leak)
    if fillers and leak > subject.noise.tolerance:
        for label, value in _fillers(subject).items():
            tokens = padded.tokens.masked_fill(along(~real, padded.tokens), value)
            content = padded.content | {subject.convention.main: tokens}
            out = subject.attempt(replace(padded, content=content))
            if (
                out is not None
                and (moved := change(alone, real_part(out))) <= subject.noise.tolerance
            ):
                return _Trial(moved, leak, label)
    return trial


def _fillers(subject: Subject) -> dict[str, float]:
    """The values by which a model might recognise padding by itself."""
    if subject.base.tokens.is_floating_point():
        return {"zeros": 0.0, "NaN": math.nan}
    return {f"token {subject.pad_id or 0}": subject.pad_id or 0}
