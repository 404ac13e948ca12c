"""The first length, offset, image size or decoding step at which a port leaves its original."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from posenc.auditing.batches import Batch, usual_gap
from posenc.auditing.budget import stopwatch
from posenc.auditing.context import Context
from posenc.auditing.findings import Finding, percent
from posenc.auditing.padded import padding_effect
from posenc.auditing.ports.causes import likely_causes
from posenc.auditing.ports.pair import Pair
from posenc.auditing.runner import ModelError
from posenc.core.errors import InputError
from posenc.core.notes import joined

_OFFSETS = (1, 10, 100, 1000, 10_000)
_SCALES = (2, 1.5, 0.5)  # of an image's sides
_RESIZED = (
    "They agree at the example's size, so the position table or grid is resized in another way. "
    "Compare the mode, align_corners and antialias, the order of height and width, and whether "
    "the class token is set aside first."
)
_STARTS_LATE = (
    "They agree on shorter inputs. Look for what starts there: a window, the end of a table, a "
    "clamp or a bucket of distances, a scaling that follows the length, or rounded positions."
)


@dataclass(frozen=True)
class _Parting:
    where: str
    gap: float
    batch: Batch  # on which to look for the cause
    otherwise: str  # the advice, if none is found
    measures: dict[str, Any]


@dataclass(frozen=True)
class _Tried:
    """Where the two agree, and where only the model raises."""

    agreed: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)

    def note_error(self, pair: Pair, batch: Batch, where: str) -> None:
        if not self.refused and pair.only_reference_takes(batch):
            self.refused.append(where)


def compare_with_reference(pair: Pair) -> Finding:
    _check_comparable(pair)
    tried = _Tried()
    for search in (_by_length, _by_image_size, _by_offset, _with_padding, _by_decoding):
        if parting := search(pair, tried):
            how = f"by {percent(parting.gap)}"
            if math.isinf(parting.gap):
                how = "where its output has NaN or another shape"
            advice = " ".join(likely_causes(pair, parting.batch)) or parting.otherwise
            evidence = f"The model first parts from the reference {parting.where}, {how}."
            return Finding("fail", evidence, advice, parting.measures | {"change": parting.gap})
    evidence = f"The model agrees with the reference {joined(tried.agreed)}."
    if tried.refused:
        evidence += f" It raises {tried.refused[0]}, where the reference does not."
        return Finding("warn", evidence, "A table probably ends there, or is not resized.")
    return Finding("pass", evidence)


def _check_comparable(pair: Pair) -> None:
    batch = pair.model.profile.base
    try:
        expected = pair.reference.runner.run(pair.for_reference(batch))
    except ModelError as error:
        raise InputError(
            f"The reference raised on the model's input: {error}. Wrap it in a function that "
            "takes the same arguments as the model."
        ) from error.__cause__
    if expected.shape != (shape := pair.model.profile.reference.shape):
        raise InputError(
            f"The model's output is {tuple(shape)}, and the reference's {tuple(expected.shape)}. "
            "Wrap one in a function, so that both return the same tensor."
        )


def _by_length(pair: Pair, tried: _Tried) -> _Parting | None:
    ctx = pair.model
    profile, step = ctx.profile, ctx.profile.length_step
    start = profile.base.length

    def batch_of(length: int) -> Batch:
        return (
            profile.base if length == start else profile.sampler.repeat(profile.fewest_rows, length)
        )

    low, gap = 0, None
    for high in _lengths(pair):
        if (found := pair.gap(batch_of(high))) is None:
            tried.note_error(pair, batch_of(high), f"at a length of {high:,}")
            break
        if found > pair.tolerance(high):
            gap = found
            break
        low = high
    if gap is None:
        tried.agreed.append("on the example" if low == start else f"up to {low:,} tokens")
        return None
    other = "No difference in position was found. Compare the weights and the other layers."
    if profile.cross_axes:
        return _Parting(
            f"at the example's size, {_size(pair, profile.base)}", gap, profile.base, other, {}
        )
    while step and high - low > step:
        middle = low + max(1, (high - low) // step // 2) * step
        if found := pair.parts(batch_of(middle)):
            high, gap = middle, found
        else:
            low = middle
    batch = batch_of(max(high, start))
    where = f"at a length of {high:,}"
    return _Parting(
        where, gap, batch, _STARTS_LATE if high > 2 * (step or high) else other, {"length": high}
    )


def _lengths(pair: Pair) -> Iterator[int]:
    """Doubling within the budget, and then one just past where the model was found to end."""
    ctx = pair.model
    length, step = ctx.profile.base.length, ctx.profile.length_step
    spent, began = stopwatch(ctx.runner.inputs.device), 0.0
    yield length
    if ctx.profile.cross_axes or not step:
        return
    while (longer := ctx.affordable(2 * length)) > length:
        if spent() + 4 * (spent() - began) > ctx.options.seconds:
            return
        length, began = longer, spent()
        yield length
    if end := ctx.finding("length").measures.get("breaks_at"):
        yield end


def _size(pair: Pair, batch: Batch) -> str:
    return " x ".join(str(batch.tokens.shape[axis]) for axis in (1, *pair.model.profile.cross_axes))


def _by_image_size(pair: Pair, tried: _Tried) -> _Parting | None:
    """Each side alone, and then all, since a square hides a mix-up of height and width."""
    profile = pair.model.profile
    if not profile.cross_axes:
        return None
    axes, count = (1, *profile.cross_axes), 0
    base = profile.sampler.repeat(profile.fewest_rows, profile.base.length)
    for scale in _SCALES:
        for scaled in (axes, *((axis,) for axis in axes)):
            tokens = base.tokens
            for axis in scaled:
                steps = torch.arange(int(scale * tokens.shape[axis]), device=tokens.device)
                tokens = tokens.index_select(axis, steps % tokens.shape[axis])
            batch = profile.sampler.repeat(base.rows, tokens.shape[1]).with_tokens(tokens)
            size, gap = _size(pair, batch), pair.gap(batch)
            where, count = f"at an image size of {size}", count + (gap is not None)
            if gap is None:
                tried.note_error(pair, batch, where)
            elif gap > pair.tolerance(0):
                return _Parting(where, gap, profile.base, _RESIZED, {"size": size})
    if count:
        tried.agreed.append(f"at {count} other image sizes")
    return None


def _by_offset(pair: Pair, tried: _Tried) -> _Parting | None:
    profile, theirs = pair.model.profile, pair.reference.profile
    if not profile.positions or not theirs.shiftable_positions:
        return None
    arg, reached = profile.positions[0], 0
    values = arg.values(profile.base)
    for offset in _OFFSETS:
        batch = profile.base.with_positions(arg.name, values + offset * usual_gap(values))
        where = f"with {arg.name} offset by {offset:,}"
        if (gap := pair.gap(batch)) is None:
            tried.note_error(pair, batch, where)
            break
        if gap > pair.tolerance(offset + batch.length):
            advice = (
                f"They agree from the start. Look for {arg.name} that is ignored, clamped or "
                "rounded, and for a scaling that starts at a length."
            )
            return _Parting(where, gap, batch, advice, {"offset": offset})
        reached = offset
    if reached:
        tried.agreed.append(f"at offsets up to {reached:,}")
    return None


def _with_padding(pair: Pair, tried: _Tried) -> _Parting | None:
    base = pair.model.profile.base
    if pair.model.runner.outputs.kind != "tokens" or not all(
        map(_pads, (pair.model, pair.reference))
    ):
        return None
    real = (torch.arange(base.length) >= base.length // 4).expand(base.rows, -1)
    if gap := pair.parts(replace(base, real=real)):
        advice = (
            "They agree without it. One may count positions from the mask and the other from "
            "the start of the row, or the mask may miss a layer."
        )
        return _Parting("with padding on the left", gap, base, advice, {})
    tried.agreed.append("with padding")
    return None


def _pads(ctx: Context) -> bool:
    """Whether it has a mask for left padding: the example's, or one that was found to work."""
    mask = ctx.runner.inputs.mask
    if mask is None or mask.meaning == "lengths":
        return False
    if ctx.runner.inputs.given.get(mask.name) is not None:
        return True
    effect = padding_effect(ctx.runner, ctx.profile, ctx.profile.base, "left", 2)
    return effect is not None and effect.leak <= ctx.profile.noise.tolerance


def _by_decoding(pair: Pair, tried: _Tried) -> _Parting | None:
    """The full passes agree, so a cache that leaves its own model leaves the reference too."""
    found = pair.model.finding("cache")
    if found.status != "fail" or "token" not in found.measures:
        if found.status == "pass" and "decoding" in found.measures:
            tried.agreed.append("in decoding")
        return None
    token = found.measures["token"]
    if pair.reference.finding("cache").measures.get("token") == token:  # a faithful copy of a bug
        return None
    gap, base = found.measures["decoding"] or math.inf, pair.model.profile.base
    return _Parting(f"in decoding, at token {token:,}", gap, base, found.advice, {"token": token})
