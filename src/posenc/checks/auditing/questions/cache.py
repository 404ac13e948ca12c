"""Does cached decoding equal the full pass, and does one call change the next?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from posenc.checks.auditing import names
from posenc.checks.auditing.batches import Batch, is_ramp, usual_gap
from posenc.checks.auditing.decoding import Protocol, Step, last_of, protocols
from posenc.checks.auditing.findings import Finding, percent
from posenc.checks.auditing.outputs import change
from posenc.checks.auditing.spacing import Clock
from posenc.checks.auditing.state import seed_all
from posenc.checks.auditing.subject import Refused, Subject
from posenc.errors import InputError

_STEPS = 3
_STATELESS = "Earlier calls do not change later ones."


def check_history(subject: Subject, clocks: list[Clock], longer: int) -> Finding | None:
    """A failure, if some call gives another answer after some other call than it does afresh."""
    tolerance = replace(subject.noise, randomness=0).tolerance
    base = subject.base
    pairs = [("the same call", base, base)]
    for what, other in _other_calls(subject, clocks):
        pairs += [(what, other, base), (what, base, other)]
    if subject.stride and longer > base.length:
        pairs.append(("a much longer input", subject.source.own(subject.fewest_rows, longer), base))
    for what, earlier, later in pairs:
        with suppress(Refused):
            fresh = subject.reference if later is base else subject.run(later)
            subject.run(earlier)
            seed_all(0, subject.convention.device)
            try:
                moved = change(
                    fresh,
                    subject.read(subject.call(subject.convention.arguments(later)), later.rows),
                )
                outcome = f"changes by {percent(moved)}"
            except Refused as refusal:
                moved, outcome = float("inf"), f"raises {refusal}"
            if moved > tolerance:
                return Finding(
                    "fail",
                    f"After an earlier call ({what}), a call {outcome}.",
                    "The model keeps something between calls. Look for a table cached by length "
                    "alone, frequencies rescaled in forward, a counter that is never reset, or an "
                    "in-place write to a buffer.",
                    {"history": moved},
                )
    return None


def check_repeatability(subject: Subject) -> Finding | None:
    if subject.noise.randomness <= replace(subject.noise, randomness=0).tolerance:
        return None
    return Finding(
        "warn",
        f"Two identical calls differ by {percent(subject.noise.randomness)}, which hides smaller "
        "effects from every check.",
        "The model draws random numbers in evaluation mode. If it is not meant to sample, look "
        "for a table or a layer that is built anew in forward.",
        {"randomness": subject.noise.randomness},
    )


def _other_calls(subject: Subject, clocks: list[Clock]) -> Iterator[tuple[str, Batch]]:
    base = subject.base
    yield "with other tokens", subject.other(base)
    yield "of another length", base.span(0, base.length // 2)
    for clock in clocks:
        if is_ramp(values := clock.values(base)):
            for moved in (
                values + 5 * usual_gap(values),
                values[:, torch.arange(base.length) // 2],
            ):
                yield f"with other {clock.name}", base.with_clock(clock.name, moved)


def check_decoding(subject: Subject, step: Step | None) -> Finding:
    """Any protocol that matches the full pass will do. One that ignores the prefix is no cache."""
    base, tolerance = subject.base, subject.noise.tolerance
    guesses = list(protocols(subject, step))
    if not guesses:
        return Finding("pass", f"{_STATELESS} The model takes no cache.")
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
        return Finding("pass", f"{_STATELESS} The model takes no cache.")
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
        full = [last_of(subject, subject.run(subject.base.span(0, stop))) for stop in stops]
    return max(map(change, full, decoded))


def _remembers(subject: Subject, protocol: Protocol, stops: list[int]) -> bool:
    base = subject.base
    changed = base.mixed(subject.other(base), torch.arange(base.length)[None] < stops[0])
    first, second = (protocol.decode(subject, batch, stops[:2])[-1] for batch in (base, changed))
    return change(first, second) > subject.noise.tolerance


def _in_chunks(subject: Subject, protocol: Protocol, moved: float) -> Finding:
    evidence = f"Decoding with the cache equals the full pass ({percent(moved)})."
    half = subject.base.length // 2
    with suppress(Refused):
        stops = [half, min(half + _STEPS, subject.base.length - 1), subject.base.length]
        chunked = 0.0 if protocol.whole_input else _mismatch(subject, protocol, stops)
        if chunked > subject.noise.tolerance:
            return Finding(
                "warn",
                f"{evidence} With several new tokens at once, it differs by {percent(chunked)}.",
                "Feed one token at a time after the prompt, or align the causal mask with the "
                "last key rather than the first.",
                {"decoding": moved, "chunks": chunked},
            )
    return Finding("pass", f"{evidence} {_STATELESS}", measures={"decoding": moved})
