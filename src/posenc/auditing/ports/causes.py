"""What differs between the ways in which a model and its reference encode position."""

from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from posenc.auditing.attention.layers import Layer, with_masks_at
from posenc.auditing.attention.rotation import Rotation
from posenc.auditing.attention.wording import describe_mask, describe_position, name_layers
from posenc.auditing.batches import Batch, usual_gap
from posenc.auditing.codes import trace_codes
from posenc.auditing.outputs import change
from posenc.auditing.ports.pair import Pair
from posenc.auditing.runner import ModelError

_SHIFTS = (1, -1, 2, -2)
_SAME = 1e-3  # relative, for frequencies and slopes; half precision is a finding of its own


def likely_causes(pair: Pair, batch: Batch) -> list[str]:
    """A sentence for each difference that is seen on `batch`."""
    with suppress(ModelError):
        if shift := _shift_of_positions(pair, batch):
            return [_offset(shift)]
        return _in_attention(pair, batch.length) or list(_in_tables(pair))
    return []


def _offset(shift: int) -> str:
    way = "behind" if shift > 0 else "ahead of"
    return f"The positions have an offset: the model's are {abs(shift)} {way} the reference's."


def _shift_of_positions(pair: Pair, batch: Batch) -> int | None:
    """What must be added to the model's positions to make the two agree."""
    for arg in pair.model.profile.shiftable_positions[:1]:
        values = arg.values(batch)
        for shift in _SHIFTS:
            own = batch.with_positions(arg.name, values + shift * usual_gap(values))
            gap = pair.gap(own, batch) if own.positions[arg.name].min() >= 0 else None
            agree = gap is not None and gap <= pair.tolerance(batch.length)
            if agree and pair.parts(batch.with_positions(arg.name, values)):
                return shift
    return None


def _in_attention(pair: Pair, length: int) -> list[str]:
    own, theirs = (
        with_masks_at(ctx.runner, ctx.profile, ctx.layers, length)
        for ctx in (pair.model, pair.reference)
    )
    numbers: dict[str, list[int]] = {}
    for number, layers in enumerate(zip(own, theirs, strict=False), 1):
        for difference in _differences(*layers):
            numbers.setdefault(difference, []).append(number)
    return [f"In {name_layers(where)}, {what}." for what, where in numbers.items()]


def _against(what: str, own: object, theirs: object) -> str:
    return f"{what}: {own} in the model, and {theirs} in the reference"


def _differences(own: Layer, theirs: Layer) -> Iterator[str]:
    if own.rotation and theirs.rotation:
        yield from _in_rotation(own.rotation, theirs.rotation)
    elif describe_position(own) != describe_position(theirs):
        yield _against("position differs", describe_position(own), describe_position(theirs))
    elif own.bias and theirs.bias and not _are_alike(own.bias.slopes, theirs.bias.slopes):
        yield "the slopes of the bias differ"
    if own.mask != theirs.mask:
        yield _against("the mask or window differs", *map(describe_mask, (own.mask, theirs.mask)))


def _in_rotation(own: Rotation, theirs: Rotation) -> Iterator[str]:
    speeds = [tuple(map(abs, x.frequencies)) for x in (own, theirs)]
    if own.channels != theirs.channels:
        yield _against("the number of rotated channels differs", own.channels, theirs.channels)
    elif own.base and theirs.base and own.base != theirs.base:
        yield _against("the rotary base differs", f"{own.base:,.10g}", f"{theirs.base:,.10g}")
    elif all(speeds) and not _are_alike(*speeds):
        ratio = max(
            (a / b for a, b in zip(*speeds, strict=True) if a and b), key=lambda r: max(r, 1 / r)
        )
        yield f"the rotary scaling differs: a pair turns {ratio:.3g} times as fast in the model"
    if own.layout != theirs.layout:
        layouts = _against("the rotary layout differs", own.layout, theirs.layout)
        yield f"{layouts}, which is right only if the weights of q and k were permuted to match"
    elif all(speeds) and own.frequencies[0] * theirs.frequencies[0] < 0:
        yield "the rotation runs the other way"


def _are_alike(own: tuple[float, ...], theirs: tuple[float, ...]) -> bool:
    one, other = torch.tensor(own), torch.tensor(theirs)
    return len(own) == len(theirs) and torch.allclose(one, other, rtol=_SAME, atol=1e-7)


def _in_tables(pair: Pair) -> Iterator[str]:
    base = pair.model.profile.base
    if pair.model.profile.length_step == 1:  # odd, so that time is not mistaken for a width
        base = base.span(0, base.length - 1 + base.length % 2)
    sides = (pair.model, base), (pair.reference, pair.for_reference(base))
    own, theirs = (next(iter(trace_codes(ctx.runner, ctx.profile, x)), None) for ctx, x in sides)
    if own is None or theirs is None:
        return
    if own.table is not None and theirs.table is not None:
        yield from _in_table(own.table, theirs.table, pair.tolerance(base.length))
    elif own.around is not None and theirs.around is not None:
        one, other = own.around.nan_to_num(), theirs.around.nan_to_num()
        if one.shape == other.shape and change(other, one) > _SAME:
            is_mirrored = change(other, one.flip(0)) <= _SAME
            yield "The bias has query and key swapped." if is_mirrored else "The biases differ."


def _in_table(own: Tensor, theirs: Tensor, tolerance: float) -> Iterator[str]:
    if own.shape != theirs.shape or change(theirs, own) <= tolerance:
        return
    for shift in _SHIFTS:
        kept = slice(shift) if shift < 0 else slice(shift, None)
        if change(theirs.roll(shift, 0)[kept], own[kept]) <= tolerance:
            yield _offset(shift)
            return
    if change(theirs.sort(1).values, own.sort(1).values) <= tolerance:
        yield (
            "The layout of the position table differs: it has the same channels in another "
            "order, as when sines and cosines are interleaved in one and in halves in the other."
        )
    else:
        yield "The position tables differ. Compare their base, their scaling and their weights."
