"""Does padding, on either side, change the real tokens?"""

import math
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Literal

import torch
from torch import Tensor

from posenc.auditing.batches import Batch, along
from posenc.auditing.clocks import Clock
from posenc.auditing.findings import Finding, Status, percent
from posenc.auditing.inquiry import Inquiry
from posenc.auditing.masks import Mask
from posenc.auditing.outputs import change
from posenc.auditing.subject import Subject
from posenc.encodings.base import Encoding

_Side = Literal["left", "right"]

_BEST_FIRST = ("pass", "warn", "fail")
# The reverse of what transformers and torch.nn mean by these names.
_INVERTED = {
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
    base = subject.three_rows
    plain = subject.run(base)
    ranked: list[tuple[int, Mask]] = []
    for mask in convention.open_masks():
        convention.mask = mask  # on trial; the caller sets the one that is returned
        whole = subject.attempt(replace(base, real=base.real_tokens))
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


def check_padding(inquiry: Inquiry) -> Finding:
    subject, clocks = inquiry.subject, [clock for clock in inquiry.clocks if clock.used]
    length = subject.base.length
    findings = []
    # The second amount, a power of two, keeps patches aligned where the first does not.
    for amount in dict.fromkeys((length // 2, 1 << max(0, length.bit_length() - 2))):
        if finding := _with_padding(subject, clocks, amount):
            findings.append(finding)
            if finding.status == "pass":
                break
    if not findings:
        return Finding("skip", "The model raised when its input was padded or shortened.")
    return min(findings, key=lambda found: _BEST_FIRST.index(found.status))


def _with_padding(subject: Subject, clocks: list[Clock], amount: int) -> Finding | None:
    """The finding for `amount` tokens of padding; None if the model does not run so."""
    mask, batch = subject.convention.mask, subject.base
    for clock in clocks:
        batch = clock.explicit(batch)
    trials = {
        side: trial
        for side in _sides(subject)
        if (trial := _trial(subject, batch, side, amount, fillers=True))
    }
    if not trials or not (mask or subject.stride):
        return None
    status, advice = _verdict(subject, trials, has_positions=bool(clocks))
    if status != "fail" and mask and (mask.name, mask.meaning) in _INVERTED:
        status = "warn"
        advice = (
            f"{mask.name} is true for {mask.meaning} tokens here, the reverse of the usual. "
            f"Check what its callers pass. {advice}"
        ).rstrip()
    measures: dict[str, float] = {side: trial.change for side, trial in trials.items()}
    if not batch.clocks and _left_padding_only_shifts(subject, trials):
        measures["shift"] = trials["left"].change  # for the offset check
    advice = advice or _reminder(subject, clocks, amount)
    return Finding(status, _evidence(subject, trials), advice, measures)


def _evidence(subject: Subject, trials: dict[_Side, _Trial]) -> str:
    if all(trial.change <= subject.noise.tolerance for trial in trials.values()):
        return f"Padding on the {' or the '.join(trials)} leaves the real tokens' output as it was."
    if subject.stride:
        changes = [f"{percent(trial.change)} on the {side}" for side, trial in trials.items()]
        return f"Padding changes the real tokens' output by {' and '.join(changes)}."
    changes = [f"{percent(trial.leak)} on the {side}" for side, trial in trials.items()]
    return f"What the padding holds changes the output by {' and '.join(changes)}."


def _left_padding_only_shifts(subject: Subject, trials: dict[_Side, _Trial]) -> bool:
    """Whether it is hidden and the padded length is harmless, so that only a shift is left."""
    tolerance = subject.noise.tolerance
    if not subject.stride or "left" not in trials or trials["left"].leak > tolerance:
        return False
    return any(trial.change <= tolerance for trial in trials.values())


def _verdict(
    subject: Subject, trials: dict[_Side, _Trial], *, has_positions: bool
) -> tuple[Status, str]:
    """The status and the advice."""
    mask = subject.convention.mask
    harmed = [side for side, trial in trials.items() if trial.change > subject.noise.tolerance]
    safe = [side for side in trials if side not in harmed]
    filler = next((trials[side].filler for side in safe if trials[side].filler), None)
    if not harmed and not (mask and filler):
        return "pass", f"Pad with {filler}." if filler else ""
    remedy = f"Pad on the {safe[0]}" if safe else "Put only rows of one length in a batch"
    remedy += f", with {filler}." if filler else "."
    if mask is None:
        if tried := subject.convention.open_masks():
            return "warn", (
                f"{tried[0].name} did not work as a padding mask; if the model has one, put it "
                f"in the example. {remedy}"
            )
        return "warn", f"No mask was found; if the model has one, pass mask='name'. {remedy}"
    if filler:
        return "warn", f"{mask.name} alone does not hide the padding. {remedy}"
    is_bug, cause = _diagnose(subject, mask, trials, harmed, has_positions=has_positions)
    return ("fail", cause) if is_bug else ("warn", f"{cause} {remedy}")


def _diagnose(
    subject: Subject,
    mask: Mask,
    trials: dict[_Side, _Trial],
    harmed: list[_Side],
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
    if not omitted or "left" not in _sides(subject):
        return ""
    trial = _trial(subject, subject.base, "left", amount)
    if trial is None or trial.change <= subject.noise.tolerance:
        return ""
    return (
        f"With left padding, pass {omitted[0]} and count the real tokens only; otherwise "
        f"the output changes by {percent(trial.change)}."
    )


def _sides(subject: Subject) -> tuple[_Side, ...]:
    mask = subject.convention.mask
    return ("right",) if mask and mask.meaning == "lengths" else ("right", "left")


def _trial(
    subject: Subject, batch: Batch, side: _Side, amount: int, *, fillers: bool = False
) -> _Trial | None:
    """Pads the start of `batch` back to its full length, which the model is known to accept."""
    kept = batch.length - amount
    steps = torch.arange(batch.length) - (amount if side == "left" else 0)
    real = ((steps >= 0) & (steps < kept)).expand(batch.rows, -1)
    padded = replace(batch.at(steps.clamp(0, kept - 1)), real=real)
    first, second = (
        subject.attempt(padded.mixed(subject.other(padded, seed), ~real)) for seed in (1, 2)
    )
    alone = subject.attempt(replace(batch.span(0, kept), real=torch.ones_like(real[:, :kept])))
    if first is None or second is None or (alone is None and subject.stride):
        return None
    own = _own_outputs(subject, real[0], alone, first)
    if first[:, own].isnan().any():
        leak = math.inf
    elif subject.layout.kind == "other" and alone is not None:  # the real ones move the least
        moves = (first - second).reshape(*first.shape[:2], -1).abs().sum((0, 2))
        calm = moves.argsort()[: alone.shape[1]]
        leak = change(first[:, calm], second[:, calm])
    else:
        leak = change(first[:, own], second[:, own])
    if alone is None:
        return _Trial(leak, leak)
    tolerance = subject.noise.tolerance
    if fillers and leak > tolerance:
        for label, value in _fillers(subject).items():
            tokens = padded.tokens.masked_fill(along(~real, padded.tokens), value)
            out = subject.attempt(padded.with_tokens(tokens))
            if out is not None and (moved := change(alone, out[:, own])) <= tolerance:
                return _Trial(moved, leak, label)
    return _Trial(change(alone, first[:, own]), leak)


def _own_outputs(
    subject: Subject, real: Tensor, alone: Tensor | None, padded: Tensor
) -> Tensor | EllipsisType:
    """The index along time of the outputs in `padded` that belong to the `real` tokens."""
    if subject.layout.kind == "tokens":
        return real
    if subject.layout.kind == "pooled" or alone is None:
        return ...
    # Patches or added tokens: each output of the row alone is paired with its nearest.
    own, among = (x[0].reshape(x.shape[1], -1).float().nan_to_num() for x in (alone, padded))
    return torch.cdist(own.cpu().double(), among.cpu().double()).argmin(1)


def _fillers(subject: Subject) -> dict[str, float]:
    """The values by which a model might recognise padding by itself."""
    if subject.base.tokens.is_floating_point():
        return {"zeros": 0.0, "NaN": math.nan}
    return {f"token {subject.pad_id or 0}": subject.pad_id or 0}
