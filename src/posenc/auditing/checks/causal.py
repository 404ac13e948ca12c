"""Does a model that is meant to be causal see the future?"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.batches import Batch
from posenc.auditing.context import Context
from posenc.auditing.decoding import possible_caches, uses_cached_tokens
from posenc.auditing.findings import Finding, Status, percent
from posenc.auditing.outputs import change
from posenc.auditing.padded import padding_effect
from posenc.auditing.runner import ModelError

_LONG = 300  # tokens: past the masks of a fixed size that small models keep
_BLOCKS = (4, 8, 16)  # a streaming model looks ahead within such a block, and no further
_ADVICE = (
    "Check that the causal mask reaches every layer, that it starts at triu(1), and that no "
    "convolution, pooling or normalisation runs over the whole input."
)


def check_causal(ctx: Context) -> Finding:
    if ctx.options.causal is False:
        return Finding("skip", "The model is not meant to be causal.")
    ctx = ctx.decoder
    if ctx.runner.outputs.kind == "pooled":
        return Finding("skip", "The output is pooled, so it has no earlier part to watch.")
    base, intent = ctx.profile.base, _intent(ctx)
    cuts = _cuts(base.length)
    if intent is None and (not ctx.profile.is_causal or any(_leak(ctx, base, n) for n in cuts)):
        return Finding(
            "skip",
            "Nothing shows that the model is meant to be causal.",
            "If it is, pass causal=True.",
        )
    if intent and any((leaks := {cut: _leak(ctx, base, cut) for cut in cuts}).values()):
        return _sees_the_future(ctx, intent, leaks)
    for when, batch, status, advice in _other_calls(ctx):
        with suppress(ModelError):
            ends = batch.length // 2 + 1, int(batch.real_tokens[0].sum()) - 1
            if leak := max(_leak(ctx, batch, cut) for cut in ends):
                evidence = f"The model is causal, but {when} it sees the future: {_effect(leak)}."
                return Finding(status, evidence, advice, {"leak": leak})
    return Finding("pass", "No token's output depends on later tokens.")


def _intent(ctx: Context) -> str | None:
    """What shows that the model is meant to be causal."""
    if ctx.options.causal:
        return "is meant to be causal"
    if ctx.runner.outputs.kind != "tokens" or ctx.profile.declares_bidirectional:
        return None
    for spec in possible_caches(ctx.runner, ctx.profile, ctx.options.step):
        # A recurrent layer takes a state whichever way it runs.
        if spec.argument in (None, *names.KEY_VALUE_CACHES) and not spec.whole_input:
            with suppress(ModelError):
                if uses_cached_tokens(ctx.runner, ctx.profile, spec):
                    return "decodes with a cache"
    return None


def _cuts(length: int) -> list[int]:
    """Places from which on the tokens are replaced."""
    half = length // 2
    return sorted({n for n in (1, 3, *_BLOCKS, half, half + 1, length - 1) if 0 < n < length})


def _leak(ctx: Context, batch: Batch, cut: int) -> float:
    """The largest change in an output before `cut`; 0 if that is within the noise.

    It must show for two sets of tokens, since rounding can tip a choice between experts.
    """
    is_base = batch is ctx.profile.base
    before = ctx.profile.reference if is_base else ctx.runner.run(batch)
    earlier = cut
    if ctx.runner.outputs.kind != "tokens":  # the patches that surely end before the cut
        earlier = before.shape[1] * cut // batch.length - 2
    later, leaks = torch.arange(batch.length)[None] >= cut, []
    for seed in (1, 2):
        after = ctx.runner.run(batch.mixed(ctx.profile.sampler.resample(batch, seed), later))
        leaks.append(_largest_change(before, after, earlier))
        if leaks[-1] <= ctx.profile.noise.tolerance:
            return 0.0
    return max(leaks)


def _largest_change(before: Tensor, after: Tensor, stop: int) -> float:
    """In all the outputs up to `stop`, or in the last of them, where a short look ahead shows."""
    parts = (slice(stop), slice(stop - 1, stop)) if stop > 0 else ()
    return max((change(before[:, part], after[:, part]) for part in parts), default=0.0)


def _effect(leak: float) -> str:
    return f"changing later tokens changes earlier outputs by {percent(leak)}"


def _sees_the_future(ctx: Context, intent: str, leaks: dict[int, float]) -> Finding:
    worst, base = max(leaks.values()), ctx.profile.base
    evidence = f"The model {intent}, but it sees the future: {_effect(worst)}."
    is_prefix = leaks[min(leaks)] and not any(x for n, x in leaks.items() if n > base.length // 2)
    is_streaming = base.tokens.is_floating_point() and not all(leaks.values())
    if not ctx.options.causal and (is_prefix or is_streaming):
        advice = (
            "It does so only within a prefix or a block, as some designs do. If it should not, "
            f"pass causal=True. {_ADVICE}"
        )
        return Finding("warn", evidence, advice, {"leak": worst})
    advice = _ADVICE if ctx.options.causal else f"{_ADVICE} If that is meant, pass causal=False."
    return Finding("fail", evidence, advice, {"leak": worst})


def _other_calls(ctx: Context) -> Iterator[tuple[str, Batch, Status, str]]:
    """Calls that may take another path: when, the batch, and the status and advice for a leak."""
    runner, profile, base = ctx.runner, ctx.profile, ctx.profile.base
    if runner.outputs.kind != "tokens":
        return
    if mask := runner.inputs.mask:
        effect = padding_effect(runner, profile, base, "right", 2)
        if effect and effect.leak <= profile.noise.tolerance:
            real = (torch.arange(base.length) < base.length - 2).expand(base.rows, -1)
            # The audit may have guessed at an argument that is meant to replace the causal mask.
            is_sure = mask.rank == 2 or runner.inputs.given.get(mask.name) is not None
            advice = f"{mask.name} takes the place of the causal mask. Combine the two."
            when = f"when it is given padding in {mask.name}"
            yield when, replace(base, real=real), "fail" if is_sure else "warn", advice
    if (length := ctx.affordable(_LONG)) > base.length:
        long = profile.sampler.repeat(profile.fewest_rows, length)
        yield f"at {length:,} tokens", long, "fail", f"A mask may end before that. {_ADVICE}"
