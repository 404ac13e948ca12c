"""Does cached decoding equal the full pass, and does one call change the next?"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from posenc.auditing import names
from posenc.auditing.arguments import Convention
from posenc.auditing.batches import Batch, is_ramp, usual_gap
from posenc.auditing.clocks import Clock
from posenc.auditing.decoding import Protocol, Step, protocols
from posenc.auditing.findings import Finding, percent
from posenc.auditing.inquiry import Inquiry
from posenc.auditing.outputs import change
from posenc.auditing.state import seed_all
from posenc.auditing.subject import Refused, Subject
from posenc.core.errors import InputError

_STEPS = 3  # tokens decoded after the prompt
_EARLIER_SECONDS = 2  # for the long call that goes before a short one
_EARLIER_TOKENS = 512  # at the least, so that a busy machine does not hide a fault
_STATELESS = "Earlier calls do not change later ones."
_NO_CACHE = f"{_STATELESS} The model takes no cache."


def check_cache(inquiry: Inquiry) -> Finding:
    subject, step = inquiry.subject, inquiry.step
    with subject.widened():
        decoding = _decoding(subject if step else _decoder_of(subject), step)
    if decoding.status == "fail":
        return decoding
    return _history(inquiry) or _randomness(subject) or decoding


def _decoder_of(subject: Subject) -> Subject:
    """In an encoder-decoder, the cache is the decoder's."""
    convention = subject.convention
    if convention.main == names.DECODER or names.DECODER not in convention.given:
        return subject
    example = convention.arguments(subject.base)
    return subject.through(Convention(subject.model, example, inputs=names.DECODER))


def _history(inquiry: Inquiry) -> Finding | None:
    """A failure, if some call gives another answer after some other call than it does afresh."""
    subject = inquiry.subject
    for what, earlier, later in _pairs_of_calls(inquiry):
        try:
            fresh = subject.reference if later is subject.base else subject.run(later)
            subject.run(earlier)
        except Refused:
            continue
        seed_all(0, subject.convention.device)  # as for `fresh`, but the model is not put back
        try:
            result = subject.call(subject.convention.arguments(later))
            moved = change(fresh, subject.read(result, later.rows))
            outcome = f"changes by {percent(moved)}"
        except Refused as refusal:
            moved, outcome = math.inf, f"raises {refusal}"
        if moved > _seeded_tolerance(subject):
            return Finding(
                "fail",
                f"After an earlier call ({what}), a call {outcome}.",
                "The model keeps something between calls. Look for a table cached by length "
                "alone, frequencies rescaled in forward, a counter that is never reset, or an "
                "in-place write to a buffer.",
                {"history": moved},
            )
    return None


def _seeded_tolerance(subject: Subject) -> float:
    """For two calls with one seed, which only rounding may set apart."""
    return replace(subject.noise, randomness=0).tolerance


def _randomness(subject: Subject) -> Finding | None:
    if subject.noise.randomness <= _seeded_tolerance(subject):
        return None
    return Finding(
        "warn",
        f"Two identical calls differ by {percent(subject.noise.randomness)}, which hides smaller "
        "effects from every check.",
        "The model draws random numbers in evaluation mode. If it is not meant to sample, look "
        "for a table or a layer that is built anew in forward.",
        {"randomness": subject.noise.randomness},
    )


def _pairs_of_calls(inquiry: Inquiry) -> Iterator[tuple[str, Batch, Batch]]:
    """How the earlier call differs, its batch, and the later call's."""
    subject, base = inquiry.subject, inquiry.subject.base
    yield "the same call", base, base
    for what, other in _other_calls(subject, inquiry.clocks):
        yield what, other, base
        yield what, base, other
    # Cost grows at most with the square of the length. Whole multiples keep patches whole.
    affordable = int((_EARLIER_SECONDS / subject.seconds) ** 0.5)
    times = max(2, affordable, math.ceil(_EARLIER_TOKENS / base.length))
    longer = min(inquiry.reach, times * base.length)
    if subject.stride and longer > base.length:
        yield "a much longer input", subject.source.own(subject.fewest_rows, longer), base


def _other_calls(subject: Subject, clocks: list[Clock]) -> Iterator[tuple[str, Batch]]:
    base = subject.base
    yield "with other tokens", subject.other(base)
    yield "of another length", base.span(0, base.length // 2)
    for clock in clocks:
        if is_ramp(values := clock.values(base)):
            shifted = values + 5 * usual_gap(values)
            respaced = values[:, torch.arange(base.length) // 2]
            for moved in (shifted, respaced):
                yield f"with other {clock.name}", base.with_clock(clock.name, moved)


def _decoding(subject: Subject, step: Step | None) -> Finding:
    """Any protocol that matches the full pass will do. One that ignores the prefix is no cache."""
    base, tolerance = subject.base, subject.noise.tolerance
    guesses = list(protocols(subject, step))
    if not guesses:
        return Finding("pass", _NO_CACHE)
    if not (subject.is_causal or subject.layout.kind == "pooled") and not step:
        return Finding("pass", f"{_STATELESS} The model is not causal, so it does not decode.")
    half = base.length // 2
    stops = list(range(half, min(half + _STEPS, base.length) + 1))
    mismatches, reason = [], "its output did not depend on the cached tokens"
    for protocol in guesses:
        try:
            moved = _mismatch(subject, protocol, stops)
            if moved <= tolerance:
                return _in_chunks(subject, protocol, moved)
            if step or _remembers(subject, protocol, stops):
                mismatches.append(moved)
        except Refused as refusal:
            if step:
                raise InputError(
                    f"step= raised {refusal}. It is called as step(new_tokens, cache), first with "
                    "None, and returns (output, cache)."
                ) from refusal.__cause__
            reason = str(refusal) if protocol is guesses[0] else reason
    if mismatches:
        return Finding(
            "fail",
            f"Decoding with the cache differs from the full pass by {percent(min(mismatches))}.",
            "Start the new tokens' positions at the cache's length, and rotate cached keys only "
            "once. is_causal=True shows a single query only the first key. If your loop passes "
            "positions, put them in the example.",
            {"decoding": min(mismatches)},
        )
    if not any(protocol.slot in names.CACHES for protocol in guesses):
        return Finding("pass", _NO_CACHE)
    return Finding(
        "skip",
        f"{_STATELESS} The audit could not drive the cache: {reason}.",
        "Pass step=, a function from (new_tokens, cache) to (output, cache).",
    )


def _mismatch(subject: Subject, protocol: Protocol, stops: list[int]) -> float:
    decoded = protocol.decode(subject, subject.base, stops)
    if subject.layout.kind == "tokens":
        full = [subject.reference[:, stop - 1] for stop in stops]
    else:
        full = [subject.run(subject.base.span(0, stop)) for stop in stops]
    return max(map(change, full, decoded))


def _remembers(subject: Subject, protocol: Protocol, stops: list[int]) -> bool:
    """Whether the cached tokens have any effect on the next one."""
    base = subject.base
    changed = base.mixed(subject.other(base), torch.arange(base.length)[None] < stops[0])
    first, second = (protocol.decode(subject, batch, stops[:2])[-1] for batch in (base, changed))
    return change(first, second) > subject.noise.tolerance


def _in_chunks(subject: Subject, protocol: Protocol, moved: float) -> Finding:
    """The finding for a cache that is right one token at a time."""
    evidence = "Decoding with the cache equals the full pass"
    half = subject.base.length // 2
    with suppress(Refused):
        stops = [half, min(half + _STEPS, subject.base.length - 1), subject.base.length]
        chunked = 0.0 if protocol.whole_input else _mismatch(subject, protocol, stops)
        if chunked > subject.noise.tolerance:
            return Finding(
                "warn",
                f"{evidence} one token at a time. With several new tokens at once, it differs by "
                f"{percent(chunked)}.",
                "Feed one token at a time after the prompt, or align the causal mask with the "
                "last key rather than the first.",
                {"decoding": moved, "chunks": chunked},
            )
    return Finding("pass", f"{evidence}. {_STATELESS}", measures={"decoding": moved})
