"""Does cached decoding equal the full pass, and does one call change the next?"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch

from posenc.auditing import names
from posenc.auditing.arguments import guess_inputs
from posenc.auditing.batches import Batch, is_increasing, usual_gap
from posenc.auditing.context import Context
from posenc.auditing.decoding import CacheSpec, possible_caches
from posenc.auditing.findings import Finding, percent
from posenc.auditing.outputs import change
from posenc.auditing.profile import Profile
from posenc.auditing.profiling import in_float32, profile_model
from posenc.auditing.runner import ModelError
from posenc.auditing.state import seed_all
from posenc.core.errors import InputError

_STEPS = 3  # tokens decoded after the prompt
_EARLIER_SECONDS = 2  # for the long call that goes before a short one
_EARLIER_TOKENS = 512  # at the least, so that a busy machine does not hide a fault
_STATELESS = "Earlier calls do not change later ones."
_NO_CACHE = f"{_STATELESS} The model takes no cache."


def check_cache(ctx: Context) -> Finding:
    decoding = _decoding(_decoder_of(ctx.on(*in_float32(ctx.runner, ctx.profile))))
    if decoding.status == "fail":
        return decoding
    return _history(ctx) or _randomness(ctx) or decoding


def _decoder_of(ctx: Context) -> Context:
    """In an encoder-decoder, the cache is the decoder's."""
    runner, inputs = ctx.runner, ctx.runner.inputs
    if ctx.options.step or inputs.main == names.DECODER or names.DECODER not in inputs.given:
        return ctx
    inputs = guess_inputs(runner.model, inputs.arguments(ctx.profile.base), inputs=names.DECODER)
    return ctx.on(*profile_model(replace(runner, inputs=inputs)))


def _history(ctx: Context) -> Finding | None:
    """A failure, if some call gives another answer after some other call than it does afresh."""
    runner, profile = ctx.runner, ctx.profile
    for what, earlier, later in _pairs_of_calls(ctx):
        try:
            fresh = profile.reference if later is profile.base else runner.run(later)
            runner.run(earlier)
        except ModelError:
            continue
        seed_all(0, runner.inputs.device)  # as for `fresh`, but the model is not put back
        try:
            result = runner.call(runner.inputs.arguments(later))
            moved = change(fresh, runner.read(result, later.rows))
            outcome = f"changes by {percent(moved)}"
        except ModelError as error:
            moved, outcome = math.inf, f"raises {error}"
        if moved > _seeded_tolerance(ctx):
            return Finding(
                "fail",
                f"After an earlier call ({what}), a call {outcome}.",
                "The model keeps something between calls. Look for a table cached by length "
                "alone, frequencies rescaled in forward, a counter that is never reset, or an "
                "in-place write to a buffer.",
                {"history": moved},
            )
    return None


def _seeded_tolerance(ctx: Context) -> float:
    """For two calls with one seed, which only rounding may set apart."""
    return replace(ctx.profile.noise, randomness=0).tolerance


def _randomness(ctx: Context) -> Finding | None:
    randomness = ctx.profile.noise.randomness
    if randomness <= _seeded_tolerance(ctx):
        return None
    return Finding(
        "warn",
        f"Two identical calls differ by {percent(randomness)}, which hides smaller "
        "effects from every check.",
        "The model draws random numbers in evaluation mode. If it is not meant to sample, look "
        "for a table or a layer that is built anew in forward.",
        {"randomness": randomness},
    )


def _pairs_of_calls(ctx: Context) -> Iterator[tuple[str, Batch, Batch]]:
    """How the earlier call differs, its batch, and the later call's."""
    profile, base = ctx.profile, ctx.profile.base
    yield "the same call", base, base
    for what, other in _other_calls(profile):
        yield what, other, base
        yield what, base, other
    # Cost grows at most with the square of the length. Whole multiples keep patches whole.
    affordable = int((_EARLIER_SECONDS / profile.seconds) ** 0.5)
    times = max(2, affordable, math.ceil(_EARLIER_TOKENS / base.length))
    longer = min(ctx.longest, times * base.length)
    if profile.length_step and longer > base.length:
        yield "a much longer input", profile.sampler.repeat(profile.fewest_rows, longer), base


def _other_calls(profile: Profile) -> Iterator[tuple[str, Batch]]:
    base = profile.base
    yield "with other tokens", profile.sampler.resample(base)
    yield "of another length", base.span(0, base.length // 2)
    for arg in profile.positions:
        if is_increasing(values := arg.values(base)):
            shifted = values + 5 * usual_gap(values)
            respaced = values[:, torch.arange(base.length) // 2]
            for moved in (shifted, respaced):
                yield f"with other {arg.name}", base.with_positions(arg.name, moved)


def _decoding(ctx: Context) -> Finding:
    """Any guess that matches the full pass will do. One that ignores the prefix is no cache."""
    base, tolerance, step = ctx.profile.base, ctx.profile.noise.tolerance, ctx.options.step
    guesses = list(possible_caches(ctx.runner, ctx.profile, step))
    if not guesses:
        return Finding("pass", _NO_CACHE)
    if ctx.profile.mixing == "unknown":
        return Finding("skip", "The model raised on other tokens than the example's.")
    if not (ctx.profile.is_causal or ctx.runner.outputs.kind == "pooled" or step):
        return Finding("pass", f"{_STATELESS} The model is not causal, so it does not decode.")
    half = base.length // 2
    stops = list(range(half, min(half + _STEPS, base.length) + 1))
    mismatches, reason = [], "its output did not depend on the cached tokens"
    for spec in guesses:
        try:
            moved = _mismatch(ctx, spec, stops)
            if moved <= tolerance:
                return _in_chunks(ctx, spec, moved)
            if step or _uses_cached_tokens(ctx, spec, stops):
                mismatches.append(moved)
        except ModelError as error:
            if step:
                raise InputError(
                    f"step= raised {error}. It is called as step(new_tokens, cache), first with "
                    "None, and returns (output, cache)."
                ) from error.__cause__
            reason = str(error) if spec is guesses[0] else reason
    if mismatches:
        return Finding(
            "fail",
            f"Decoding with the cache differs from the full pass by {percent(min(mismatches))}.",
            "Start the new tokens' positions at the cache's length, and rotate cached keys only "
            "once. is_causal=True shows a single query only the first key. If your loop passes "
            "positions, put them in the example.",
            {"decoding": min(mismatches)},
        )
    if not any(spec.argument in names.CACHES for spec in guesses):
        return Finding("pass", _NO_CACHE)
    return Finding(
        "skip",
        f"{_STATELESS} The audit could not drive the cache: {reason}.",
        "Pass step=, a function from (new_tokens, cache) to (output, cache).",
    )


def _mismatch(ctx: Context, spec: CacheSpec, stops: list[int]) -> float:
    decoded = spec.decode(ctx.runner, ctx.profile.base, stops)
    if ctx.runner.outputs.kind == "tokens":
        full = [ctx.profile.reference[:, stop - 1] for stop in stops]
    else:
        full = [ctx.runner.run(ctx.profile.base.span(0, stop)) for stop in stops]
    return max(map(change, full, decoded))


def _uses_cached_tokens(ctx: Context, spec: CacheSpec, stops: list[int]) -> bool:
    base = ctx.profile.base
    cached = torch.arange(base.length)[None] < stops[0]
    changed = base.mixed(ctx.profile.sampler.resample(base), cached)
    first, second = (spec.decode(ctx.runner, batch, stops[:2])[-1] for batch in (base, changed))
    return change(first, second) > ctx.profile.noise.tolerance


def _in_chunks(ctx: Context, spec: CacheSpec, moved: float) -> Finding:
    """The finding for a cache that is right one token at a time."""
    evidence = "Decoding with the cache equals the full pass"
    length = ctx.profile.base.length
    with suppress(ModelError):
        stops = [length // 2, min(length // 2 + _STEPS, length - 1), length]
        chunked = 0.0 if spec.whole_input else _mismatch(ctx, spec, stops)
        if chunked > ctx.profile.noise.tolerance:
            return Finding(
                "warn",
                f"{evidence} one token at a time. With several new tokens at once, it differs by "
                f"{percent(chunked)}.",
                "Feed one token at a time after the prompt, or align the causal mask with the "
                "last key rather than the first.",
                {"decoding": moved, "chunks": chunked},
            )
    return Finding("pass", f"{evidence}. {_STATELESS}", measures={"decoding": moved})
