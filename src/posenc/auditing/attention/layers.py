"""How position enters each attention layer of a model."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from posenc.auditing.attention.biases import (
    Bias,
    Mask,
    Rise,
    find_rise,
    is_flat,
    read_bias,
    read_mask,
)
from posenc.auditing.attention.calls import AttentionCall, Watcher
from posenc.auditing.attention.neighbours import Neighbours
from posenc.auditing.attention.rotation import Fault, Rotation, moves, read_rotation, rotation_fault
from posenc.auditing.attention.substitutes import OnlyBias, OnlyRotation
from posenc.auditing.batches import Batch, is_increasing, usual_gap
from posenc.auditing.profile import Profile
from posenc.auditing.runner import ModelError, Runner

_HEADS, _TOKENS = 16, 64  # that are kept of each call
_ALIKE = 1e-4  # relative; equal tokens differ by rounding at most


@dataclass(frozen=True)
class Layer:
    """One attention call."""

    module: str
    tokens: int
    mask: Mask
    scores: Tensor = field(compare=False, repr=False)  # (T, T), of the head that varies most
    # Whether equal tokens reach it unequal, as after a table or a convolution has been added.
    in_tokens: bool
    follows_mixing: bool = False  # of neighbours, by a convolution or a recurrent layer
    rotates: bool = False  # whether anything varies the queries or the keys after their projection
    rotation: Rotation | None = None
    bias: Bias | None = None
    broken: tuple[Fault, float] | None = None
    rise: Rise | None = None

    @property
    def has_position(self) -> bool:
        return self.in_tokens or self.follows_mixing or self.rotates or self.bias is not None

    @property
    def is_relative(self) -> bool:
        """Whether position enters, and only as a distance."""
        is_rotary = not self.rotates or self.rotation is not None
        return self.has_position and is_rotary and not self.in_tokens and not self.broken


@dataclass(frozen=True)
class _Seen:
    """The start of a call's first heads."""

    module: str
    tokens: int
    mask: Mask
    scores: Tensor
    offsets: Tensor | None  # the scores less the product, if that is apart or is the same for all
    pair: tuple[Tensor, Tensor] | None  # the queries and the keys
    follows_mixing: bool = False


def _seen(call: AttentionCall) -> _Seen:
    pair = None
    if call.q is not None and call.k is not None:
        pair = call.q[:_HEADS, :_TOKENS].cpu().double(), call.k[:_HEADS, :_TOKENS].cpu().double()
    scores = call.scores(slice(_HEADS), _TOKENS)
    offsets = replace(call, scale=0).scores(slice(_HEADS), _TOKENS)
    is_mixed = not call.scale and pair is not None and any(map(_moves, pair))
    mask = read_mask(call.visible)
    return _Seen(call.module, call.tokens, mask, scores, None if is_mixed else offsets, pair)


def _moves(x: Tensor) -> bool:
    return any(moves(head).any() for head in x)


def _is_same_table(turned: Tensor, empty: Tensor) -> bool:
    """Whether these are codes that the tokens have no part in, as in Transformer-XL."""
    return _moves(turned) and turned.equal(empty)


def read_layers(runner: Runner, profile: Profile) -> tuple[Layer, ...]:
    """A layer for each call that is in sight; none if the model raises on a repeated token."""
    given = repeated_token(profile, profile.base.length)
    for batch in (given.evenly_spaced(runner.inputs.indices), given):
        with suppress(ModelError):
            layers = _read(runner, batch, profile.steps)
            if all(usual_gap(x) == 1 for x in batch.positions.values() if is_increasing(x)):
                return layers
            return tuple(map(_without_frequencies, layers))  # a step is no unit of position here
    return ()


def _without_frequencies(layer: Layer) -> Layer:
    return replace(layer, rotation=layer.rotation and replace(layer.rotation, frequencies=()))


def with_masks_at(
    runner: Runner, profile: Profile, layers: tuple[Layer, ...], length: int
) -> tuple[Layer, ...]:
    """`layers` with the windows that only an input of `length` shows."""
    if not layers or length <= profile.base.length:
        return layers
    watcher = OnlyBias(lambda call: read_mask(call.visible), len(layers))
    batch = repeated_token(profile, length).evenly_spaced(runner.inputs.indices)
    with suppress(ModelError):
        if len(masks := watcher.watch(runner, batch)) == len(layers):
            return tuple(replace(x, mask=mask) for x, mask in zip(layers, masks, strict=True))
    return layers


def repeated_token(profile: Profile, length: int) -> Batch:
    """The example's first token at every step, and its first pixel all over an image."""
    batch = profile.sampler.repeat(profile.fewest_rows, length)
    batch = batch.reordered(torch.zeros(length, dtype=torch.long))
    tokens = batch.tokens
    for axis in profile.cross_axes:
        tokens = tokens.narrow(axis, 0, 1)
    return batch.with_tokens(tokens.expand_as(batch.tokens))


def _read(runner: Runner, batch: Batch, steps: int) -> tuple[Layer, ...]:
    first: Neighbours[_Seen] = Neighbours(
        lambda call: replace(_seen(call), follows_mixing=first.mixes(call.tokens, steps))
    )
    if not (real := first.watch(runner, batch)):
        return ()

    def alike(watcher: Watcher[_Seen]) -> list[_Seen | None]:
        """A pass that has the same calls, or else nothing for each."""
        with suppress(ModelError):
            seen = watcher.watch(runner, batch)
            if [x.scores.shape for x in seen] == [x.scores.shape for x in real]:
                return list(seen)
        return [None] * len(real)

    turned, empty = alike(OnlyRotation(_seen, len(real))), alike(OnlyBias(_seen, len(real)))
    layers = list(map(_layer, real, turned, empty))
    if any(layer.rise and not layer.rise.like_alibi for layer in layers):
        # A learned bias may slope as it likes.
        nudged = alike(OnlyBias(_seen, len(real), nudge=0.1))
        for index, (layer, before, after) in enumerate(zip(layers, empty, nudged, strict=True)):
            is_fixed = before and after and before.scores.allclose(after.scores, equal_nan=True)
            if layer.rise and not (layer.rise.like_alibi or is_fixed):
                layers[index] = replace(layer, rise=None)
    return tuple(layers)


def _layer(real: _Seen, turned: _Seen | None, empty: _Seen | None) -> Layer:
    pair = turned.pair if turned else None
    if pair and empty and empty.pair and any(map(_is_same_table, pair, empty.pair)):
        pair = None
    rotates = pair is not None and any(map(_moves, pair))
    # Unless zeros stay zeros, a code is added to the queries or keys, and need be no rotation.
    multiplies = empty is not None and empty.pair is not None and not any(map(_moves, empty.pair))
    broken = rotation_fault(*pair) if pair and rotates and multiplies else None
    in_tokens = not broken and _tokens_differ(real, rotates=rotates)
    bias = read_bias(empty.offsets) if empty and empty.offsets is not None else None
    if bias is None and not (in_tokens or rotates):  # a network makes it, or the tokens take part
        bias = read_bias(real.scores)
    centred = real.scores - real.scores.nanmean(2, keepdim=True)
    liveliest = centred[centred.nan_to_num().square().sum((1, 2)).argmax()]
    return Layer(
        module=real.module,
        tokens=real.tokens,
        mask=real.mask,
        in_tokens=in_tokens,
        follows_mixing=real.follows_mixing,
        rotates=rotates,
        rotation=read_rotation(pair[1][0]) if pair and rotates and not broken else None,
        bias=bias,
        broken=broken,
        rise=find_rise(empty.offsets) if empty and empty.offsets is not None else None,
        scores=liveliest * 0 if is_flat(real.scores) else liveliest,
    )


def _tokens_differ(real: _Seen, *, rotates: bool) -> bool:
    """Whether many tokens differ from the usual one. A class token, or a padded end, are few."""
    if real.pair is None:
        own = real.scores.diagonal(dim1=1, dim2=2).T
        size = real.scores.nan_to_num().abs().max()
    elif rotates:  # a token's score with itself is all that a rotation keeps
        q, k = real.pair
        own, size = (q * k).sum(2).T, (q.norm(dim=2) * k.norm(dim=2)).max()
    else:
        own = real.pair[1].transpose(0, 1).flatten(1)
        size = own.abs().max()
    differs = (own - own.median(0).values).abs().amax(1) > _ALIKE * size
    return bool(differs.float().mean() > 0.4)
