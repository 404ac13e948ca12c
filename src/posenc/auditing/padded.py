"""What padding does to the real tokens' output. It shows which mask works, and what is amiss."""

import math
from dataclasses import dataclass, replace
from types import EllipsisType
from typing import Literal

import torch
from torch import Tensor

from posenc.auditing.batches import Batch, along
from posenc.auditing.masks import MaskSpec
from posenc.auditing.outputs import OutputSpec, change
from posenc.auditing.profile import Profile
from posenc.auditing.runner import Runner
from posenc.auditing.sampler import Sampler

Side = Literal["left", "right"]


@dataclass(frozen=True)
class PaddingEffect:
    change: float  # against the same tokens alone
    leak: float  # between two paddings that hold different tokens
    filler: str | None = None  # what it must be made of to do no harm, if that matters


def padding_sides(mask: MaskSpec | None) -> tuple[Side, ...]:
    return ("right",) if mask and mask.meaning == "lengths" else ("right", "left")


def padding_effect(
    runner: Runner,
    profile: Profile,
    batch: Batch,
    side: Side,
    amount: int,
    *,
    fillers: bool = False,
) -> PaddingEffect | None:
    """Pads the start of `batch` back to its full length, which the model is known to accept."""
    kept = batch.length - amount
    steps = torch.arange(batch.length) - (amount if side == "left" else 0)
    real = ((steps >= 0) & (steps < kept)).expand(batch.rows, -1)
    padded = replace(batch.at(steps.clamp(0, kept - 1)), real=real)
    first, second = (
        runner.attempt(padded.mixed(profile.sampler.resample(padded, seed), ~real))
        for seed in (1, 2)
    )
    alone = runner.attempt(replace(batch.span(0, kept), real=torch.ones_like(real[:, :kept])))
    if first is None or second is None or (alone is None and profile.length_step):
        return None
    own = _own_outputs(runner.outputs, real[0], alone, first)
    if first[:, own].isnan().any():
        leak = math.inf
    elif runner.outputs.kind == "other" and alone is not None:  # the real ones move the least
        moves = (first - second).reshape(*first.shape[:2], -1).abs().sum((0, 2))
        calm = moves.argsort()[: alone.shape[1]]
        leak = change(first[:, calm], second[:, calm])
    else:
        leak = change(first[:, own], second[:, own])
    if alone is None:
        return PaddingEffect(leak, leak)
    tolerance = profile.noise.tolerance
    if fillers and leak > tolerance:
        for label, value in _fillers(profile.sampler).items():
            tokens = padded.tokens.masked_fill(along(~real, padded.tokens), value)
            out = runner.attempt(padded.with_tokens(tokens))
            if out is not None and (moved := change(alone, out[:, own])) <= tolerance:
                return PaddingEffect(moved, leak, label)
    return PaddingEffect(change(alone, first[:, own]), leak)


def _own_outputs(
    outputs: OutputSpec, real: Tensor, alone: Tensor | None, padded: Tensor
) -> Tensor | EllipsisType:
    """The index along time of the outputs in `padded` that belong to the `real` tokens."""
    if outputs.kind == "tokens":
        return real
    if outputs.kind == "pooled" or alone is None:
        return ...
    # Patches or added tokens: each output of the row alone is paired with its nearest.
    own, among = (x[0].reshape(x.shape[1], -1).float().nan_to_num() for x in (alone, padded))
    return torch.cdist(own.cpu().double(), among.cpu().double()).argmin(1)


def _fillers(sampler: Sampler) -> dict[str, float]:
    """The values by which a model might recognise padding by itself."""
    if sampler.example.tokens.is_floating_point():
        return {"zeros": 0.0, "NaN": math.nan}
    return {f"token {sampler.pad_id or 0}": sampler.pad_id or 0}
