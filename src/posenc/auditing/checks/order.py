"""Does the model see order, and does it see which way the order runs?"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from posenc.auditing.batches import Batch, generator
from posenc.auditing.codes import trace_codes
from posenc.auditing.findings import Finding, percent
from posenc.auditing.inquiry import Inquiry
from posenc.auditing.modes import ATTENTION, DENSE, Mode, fused_layers, tensors_in
from posenc.auditing.outputs import change, change_beyond_order
from posenc.auditing.state import tensors_of
from posenc.auditing.subject import Subject

_FAINT = 1e-4  # of the effect of other tokens
_LARGE = 10  # inputs of this size are far from standardised
_WEIGHING = ATTENTION | {"softmax"}  # the operations by which attention is recognised
_ADD_ONE = (
    "that an encoding exists, that its result is used (x = x + pe, not a bare call), and that it "
    "runs along the time axis."
)


def check_order(inquiry: Inquiry) -> Finding:
    subject = inquiry.subject
    noise, base = subject.noise, subject.base
    if base.length < 4:
        return Finding("skip", f"The model takes only {base.length} tokens, too few to shuffle.")
    if subject.content_effect <= noise.floor:
        return _drowned(subject) if noise.is_coarse else _constant()
    moved = _effect(subject, _shuffle(base.length, 1))
    measures = {"change": moved, "noise": noise.level}
    seen = f"Shuffling the tokens changes the output by {percent(moved)}"
    if moved <= noise.tolerance and _sees_order_once_standardised(subject):
        return Finding(
            "warn",
            f"{seen}, and by clearly more once the example is standardised.",
            "Inputs this far from zero drown the position. Standardise them.",
            measures,
        )
    if moved <= noise.floor:
        return _drowned(subject) if noise.is_coarse and moved else _blind(inquiry, measures)
    if size := _patch_without_position(subject):
        return Finding(
            "fail",
            f"Order is seen inside patches of {size} steps, but shuffling whole patches "
            "changes nothing but the order of the outputs.",
            f"The patches carry no position. Check {_ADD_ONE}",
            measures | {"patch": size},
        )
    if limit := _limit(inquiry):
        how, advice = limit
        return Finding("warn", f"{seen}, but {how}.", advice, measures)
    if moved < _FAINT * subject.content_effect:
        return Finding(
            "pass",
            f"{seen}; other tokens change it by {percent(subject.content_effect)}.",
            "Position is faint. That is common before training; after it, check that the inputs "
            "are standardised and that the encoding is not scaled away.",
            measures,
        )
    return Finding("pass", f"{seen}.", measures=measures)


def check_direction(inquiry: Inquiry) -> Finding:
    if not inquiry.sees_order:
        return Finding("skip", "The model was not found to see order at all.")
    subject = inquiry.subject
    moved = _effect(subject, torch.arange(subject.base.length).flip(0))
    measures = {"change": moved}
    if moved > subject.noise.floor:
        evidence = f"Reversing the tokens changes the output by {percent(moved)}."
        return Finding("pass", evidence, measures=measures)
    return Finding(
        "warn",
        "The model cannot tell a sequence from its reverse: reversed tokens give the same "
        f"outputs, at most reordered (a change of {percent(moved)}).",
        "The encoding depends on distance alone, as ALiBi does without a causal mask. If a rise "
        "must differ from a fall, add rotary, a T5 bias or an absolute encoding.",
        measures,
    )


def _effect(subject: Subject, order: Tensor) -> float:
    """The change when the tokens are put in `order`, beyond the outputs' moving with them."""
    batch, reference = subject.base, subject.reference
    drawn, tokens = subject.other(batch), batch.tokens.float()
    if change(tokens, tokens[:, order]) < 0.1 * change(tokens, drawn.tokens.float()):
        # A periodic or symmetric example is much the same in this order, whatever the model.
        batch, reference = drawn, subject.run(drawn)
    return change_beyond_order(reference, subject.run(batch.reordered(order)))


def _limit(inquiry: Inquiry) -> tuple[str, str] | None:
    """What is amiss with the way in which a model sees order, and the advice for it."""
    subject = inquiry.subject
    if _first_attention_is_blind(subject):
        if subject.is_causal:
            return (
                "only through the causal mask: the first attention layer treats the earlier "
                "tokens as a set",
                "A causal model can learn order from its mask. If that was not meant, check "
                f"{_ADD_ONE}",
            )
        return (
            "the first attention layer treats the tokens as a set: order enters later, as through "
            "a head that flattens them or a code added after attention",
            f"If attention itself was meant to see order, check {_ADD_ONE}",
        )
    if inquiry.may_fuse and (gap := _fused_gap(subject)) > subject.noise.tolerance:
        return (
            "in evaluation without gradients, torch's fused encoder layer gives an output that "
            f"is off by {percent(gap)}",
            "That path reads an attention bias as a mask of true and false. Call "
            "torch.backends.mha.set_fastpath_enabled(False).",
        )
    return None


def _sees_order_once_standardised(subject: Subject) -> bool:
    base = subject.base
    x = base.tokens
    if not x.is_floating_point() or not x.float().square().nanmean() > _LARGE**2:
        return False
    centred = x.float() - x.float().nanmean()
    standard = (centred / centred.square().nanmean().sqrt()).to(x.dtype)
    batch = base.with_tokens(standard)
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


def _patch_without_position(subject: Subject) -> int | None:
    """The size of the patches that the model makes, if it is blind to their order."""
    length, noise = subject.base.length, subject.noise
    if noise.is_coarse or not subject.base.tokens.is_floating_point():
        return None
    sizes = [size for size in range(2, min(length // 4, 128) + 1) if length % size == 0]
    return next((n for n in sizes if _effect(subject, _shuffle(length, n)) <= noise.floor), None)


def _blind(inquiry: Inquiry, measures: dict[str, float]) -> Finding:
    subject = inquiry.subject
    zeros = [
        name
        for name, x in tensors_of(subject.modules)
        if isinstance(x, nn.Parameter)
        and x.requires_grad
        and not (name.endswith("bias") or x.any())
    ]
    isolated = not any(subject.flow)
    if zeros and isolated:
        return Finding(
            "skip",
            f"No token affects another yet, and {zeros[0]} is all zeros.",
            "Audit the model after a step of training.",
        )
    if zeros:
        advice = (
            f"{zeros[0]} is all zeros. If it holds the positions, start it at random, or audit "
            f"after a step of training. Otherwise check {_ADD_ONE}"
        )
    elif inquiry.finding("batch").status == "fail":
        advice = "The batch check fails too, and may have the same cause: mend that first."
    elif isolated:
        advice = f"No token affects another. Check time_dim=, and {_ADD_ONE}"
    else:
        advice = f"Check {_ADD_ONE}"
    if others := list(subject.base.content)[1:]:
        advice += f" If {others[0]} holds the times, say so with positions={others[0]!r}."
    return Finding(
        "fail",
        "The model is blind to order: shuffled tokens give the same outputs, at most reordered "
        f"(a change of {percent(measures['change'])}).",
        advice,
        measures,
    )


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
    """Keeps the last token's vector after each dense layer."""

    def __init__(self) -> None:
        self.vectors: list[Tensor] = []
        self.attended: list[bool] = []  # whether attention has gone before each
        self._has_attended = False

    def handle(self, name: str, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        result = func(*args, **kwargs)
        self._has_attended |= name in _WEIGHING
        if name in DENSE:
            out = next(tensors_in(result))
            self.vectors.append(out.flatten()[-out.shape[-1] :].clone())
            self.attended.append(self._has_attended)
        return result


def _first_attention_is_blind(subject: Subject) -> bool:
    """Whether the last token first attends to the others as a set.

    Only the first layer can tell: under a causal mask, the second already sees order. A causal
    model is not called blind if a later layer has a code.
    """
    base, noise = subject.base, subject.noise
    if noise.is_coarse:
        return False

    def watched(batch: Batch) -> _LastToken:
        watch = _LastToken()
        subject.run(batch, watch)
        return watch

    steps = torch.arange(base.length)
    inner = (steps > 0) & (steps < base.length - 1)
    own = watched(base)
    replaced = watched(base.mixed(subject.other(base), inner[None])).vectors
    shuffled = watched(base.reordered(_shuffle(base.length, 1))).vectors
    met = list(map(change, own.vectors, replaced))[: len(shuffled)]
    meetings = [depth for depth, moved in enumerate(met) if moved > noise.tolerance]
    if 0 in meetings:  # normalising a window treats it as a set too, so look past that
        meetings = [depth for depth in meetings if own.attended[depth]]
    if not meetings:
        return False
    depth = meetings[0]
    is_set = change(own.vectors[depth], shuffled[depth]) <= min(
        noise.tolerance, _FAINT * met[depth]
    )
    if not is_set or not subject.is_causal:
        return is_set
    return all(code.depth <= depth for code in trace_codes(subject, base))
