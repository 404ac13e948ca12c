"""Does the model see order, and does it see which way the order runs?"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from posenc.checks.auditing.batches import Batch, generator
from posenc.checks.auditing.codes import trace_codes
from posenc.checks.auditing.findings import Finding, percent
from posenc.checks.auditing.modes import DENSE, Mode, fused_layers, tensors_in
from posenc.checks.auditing.outputs import change, change_beyond_order
from posenc.checks.auditing.state import tensors_of
from posenc.checks.auditing.subject import Subject

_FAINT = 1e-4  # of the effect of other tokens
_LARGE = 10  # inputs of this size are far from standardised
_ADD_ONE = (
    "Check that an encoding exists, that its result is used (x = x + pe, not a bare call), and "
    "that it runs along the time axis."
)


def check_order(subject: Subject, may_fuse: bool) -> Finding:
    noise, base = subject.noise, subject.base
    if base.length < 4:
        return Finding("skip", f"The model takes only {base.length} tokens, too few to shuffle.")
    if subject.content_effect <= noise.floor:
        return _drowned(subject) if noise.is_coarse else _constant()
    moved = _effect(subject, _shuffle(base.length, 1))
    measures = {"change": moved, "noise": noise.level}
    seen = f"Shuffling the tokens changes the outputs by {percent(moved)} beyond their order"
    if moved <= noise.tolerance and _sees_order_once_standardised(subject):
        return Finding(
            "warn",
            f"{seen}, and clearly more once the example is standardised.",
            "Inputs this far from zero drown the position. Standardise them.",
            measures,
        )
    if moved <= noise.floor:
        return _blind(subject, f"{seen}, which is noise: the model is blind to order.", measures)
    for size in _patch_sizes(subject):
        if not noise.is_coarse and _effect(subject, _shuffle(base.length, size)) <= noise.floor:
            return Finding(
                "fail",
                f"Order is seen inside patches of {size} steps, but shuffling whole patches "
                "changes nothing but the order of the outputs.",
                f"The patches carry no position. {_ADD_ONE}",
                measures | {"patch": size},
            )
    if _first_layer_is_blind(subject):
        if subject.is_causal:
            return Finding(
                "warn",
                f"{seen}, but only through the causal mask: the first layer treats the earlier "
                "tokens as a set.",
                f"A causal model can learn order from its mask. If that was not meant: {_ADD_ONE}",
                measures,
            )
        return Finding(
            "warn",
            f"{seen}, but the first layer treats the tokens as a set: order enters "
            "later, as through a head that flattens them or a code added after attention.",
            f"If attention itself was meant to see order: {_ADD_ONE}",
            measures,
        )
    if may_fuse and (gap := _fused_gap(subject)) > noise.tolerance:
        return Finding(
            "warn",
            f"{seen}. In evaluation without gradients, though, torch's fused encoder layer "
            f"changes the output by {percent(gap)}.",
            "That path reads an attention bias as a mask of true and false. Call "
            "torch.backends.mha.set_fastpath_enabled(False).",
            measures,
        )
    if moved < _FAINT * subject.content_effect:
        return Finding(
            "pass",
            f"{seen}; other tokens change them by {percent(subject.content_effect)}.",
            "Position is faint. That is common before training; after it, check that the inputs "
            "are standardised and that the encoding is not scaled away.",
            measures,
        )
    return Finding("pass", f"{seen}.", measures=measures)


def check_direction(subject: Subject, order: Finding) -> Finding:
    if order.status in ("fail", "skip"):
        return Finding("skip", "The model was not found to see order at all.")
    moved = _effect(subject, torch.arange(subject.base.length).flip(0))
    measures = {"change": moved}
    seen = f"Reversing the tokens changes the outputs by {percent(moved)} beyond their order"
    if moved > subject.noise.floor:
        return Finding("pass", f"{seen}.", measures=measures)
    return Finding(
        "warn",
        f"{seen}, which is noise: the model cannot tell a sequence from its reverse.",
        "The encoding depends on distance alone, as ALiBi does without a causal mask. If a rise "
        "must differ from a fall, add rotary, a T5 bias or an absolute encoding.",
        measures,
    )


def _effect(subject: Subject, order: Tensor) -> float:
    return change_beyond_order(subject.reference, subject.run(subject.base.reordered(order)))


def _sees_order_once_standardised(subject: Subject) -> bool:
    base = subject.base
    name, x = next(iter(base.content.items()))
    if not x.is_floating_point() or not x.float().square().nanmean() > _LARGE**2:
        return False
    centred = x.float() - x.float().nanmean()
    standard = (centred / centred.square().nanmean().sqrt()).to(x.dtype)
    batch = replace(base, content=base.content | {name: standard})
    before, after = map(subject.attempt, (batch, batch.reordered(_shuffle(base.length, 1))))
    if before is None or after is None:
        return False
    return change_beyond_order(before, after) > subject.noise.tolerance


def _fused_gap(subject: Subject) -> float:
    if not any(isinstance(m, nn.TransformerEncoderLayer) for m in subject.modules.values()):
        return 0.0
    with fused_layers(True):
        out = subject.attempt(subject.base)
    return 0.0 if out is None else change(subject.reference, out)


def _shuffle(length: int, size: int) -> Tensor:
    """Shuffles blocks of `size`. The ends stay: to read out the last is not to see order."""
    blocks = torch.arange(length).view(-1, size)
    cycle = 1 + torch.randperm(len(blocks) - 2, generator=generator(0))
    blocks[cycle] = blocks[cycle.roll(1)]
    return blocks.flatten()


def _patch_sizes(subject: Subject) -> list[int]:
    """Those that divide the length, where the model could be cutting values into patches."""
    base = subject.base
    if not base.tokens.is_floating_point():
        return []
    return [size for size in range(2, min(base.length // 4, 128) + 1) if base.length % size == 0]


def _blind(subject: Subject, evidence: str, measures: dict[str, float]) -> Finding:
    if subject.noise.is_coarse and measures["change"] > 0:
        return _drowned(subject)
    zeros = [
        name
        for name, x in tensors_of(subject.modules)
        if isinstance(x, nn.Parameter) and x.requires_grad and name[-4:] != "bias" and not x.any()
    ]
    isolated = not any(subject.flow)
    if zeros and isolated:
        return Finding(
            "skip",
            f"No token affects another yet, and {zeros[0]} is all zeros.",
            "Audit the model after a step of training.",
        )
    advice = _ADD_ONE
    if zeros:
        advice = f"{zeros[0]} is all zeros: if it holds the positions, it is yet to be trained; "
        advice += f"start it at random, or audit after a step of training. Otherwise: {_ADD_ONE}"
    elif isolated:
        advice = f"No token affects another, so attention may be running across rows. {_ADD_ONE}"
    if others := list(subject.base.content)[1:]:
        advice += f" If {others[0]} holds the times, say so with positions={others[0]!r}."
    return Finding("fail", evidence, advice, measures)


def _constant() -> Finding:
    return Finding(
        "skip",
        "The output is the same whatever the tokens are.",
        "If the last layer starts at zero, audit the model after a step of training.",
    )


def _drowned(subject: Subject) -> Finding:
    return Finding(
        "skip",
        f"Any effect is lost in the model's own noise of {percent(subject.noise.level)}.",
        "Audit it in float32, with dropout and sampling switched off.",
    )


class _LastToken(Mode):
    """Keeps the last token's vector after each dense or attention layer."""

    def __init__(self) -> None:
        self.vectors: list[Tensor] = []

    def handle(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        if name in DENSE:
            out = next(tensors_in(result))
            self.vectors.append(out.flatten()[-out.shape[-1] :].clone())
        return result


def _first_layer_is_blind(subject: Subject) -> bool:
    """Whether the last token first meets the others as a set.

    Only the first layer can tell: under a causal mask, the second already sees order. A causal
    model is not called blind if a later layer has a code.
    """
    base, noise = subject.base, subject.noise
    if noise.is_coarse:
        return False

    def vectors(batch: Batch) -> list[Tensor]:
        watch = _LastToken()
        subject.run(batch, watch)
        return watch.vectors

    steps = torch.arange(base.length)
    inner = (steps > 0) & (steps < base.length - 1)
    layers = zip(
        vectors(base),
        vectors(base.mixed(subject.other(base), inner[None])),
        vectors(base.reordered(_shuffle(base.length, 1))),
        strict=False,
    )
    for depth, (own, replaced, shuffled) in enumerate(layers):
        if (met := change(own, replaced)) > noise.tolerance:
            is_set = change(own, shuffled) <= min(noise.tolerance, _FAINT * met)
            if not is_set or not subject.is_causal:
                return is_set
            return all(code.depth <= depth for code in trace_codes(subject, base))
    return False
