"""The list of checks, and one run of them all on a model."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from posenc.auditing.arguments import Convention
from posenc.auditing.checks import (
    batch,
    cache,
    length,
    order,
    padding,
    positions,
    precision,
)
from posenc.auditing.clocks import find_clocks
from posenc.auditing.decoding import Step
from posenc.auditing.findings import AuditReport, Exhibits
from posenc.auditing.frequencies import stored_ladders
from posenc.auditing.inquiry import Budget, Check, Inquiry
from posenc.auditing.modes import fused_layers
from posenc.auditing.state import Snapshot, modules_of, random_state_kept
from posenc.auditing.subject import Refused, Subject
from posenc.core.errors import InputError

# In the order of the report.
CHECKS = {
    "order": Check(order.check_order),
    "batch": Check(batch.check_batch),
    "direction": Check(order.check_direction),
    "positions": Check(positions.check_positions),
    "offset": Check(positions.check_offset),
    "padding": Check(padding.check_padding),
    "precision": Check(precision.check_precision, in_own_dtype=True),
    "cache": Check(cache.check_cache, in_own_dtype=True),
    "length": Check(length.check_length, in_own_dtype=True),
}

_DRAWN = 256  # positions and channels of the table
_OUTPUTS = {"tokens": "per token", "pooled": "pooled", "other": "per patch or added token"}
_MASKS = {
    "real": "true for real tokens",
    "padding": "true for padding",
    "additive": "added to the scores",
    "lengths": "the length of each row",
}


def run_audit(
    model: Callable[..., Any],
    convention: Convention,
    *,
    output: Callable[[Any], Any] | None,
    step: Step | None,
    budget: Budget,
    progress: Callable[[str], object],
) -> AuditReport:
    modules = modules_of(model)
    may_fuse = torch.backends.mha.get_fastpath_enabled()
    with _untouched(modules, convention.device), _refusals_explained():
        ladders = stored_ladders(modules)  # before any call or cast can change them
        subject = Subject(model, modules, convention, output)
        with subject.widened() as widened:
            convention.mask = padding.find_mask(subject)
            clocks = find_clocks(subject)
            inquiry = Inquiry(subject, clocks, ladders, budget, step, may_fuse, CHECKS, progress)
            for name, check in CHECKS.items():
                if not check.in_own_dtype:
                    inquiry.finding(name)
        findings = {name: inquiry.finding(name) for name in CHECKS}
        return AuditReport(
            getattr(model, "__name__", type(model).__name__),
            findings,
            tuple(_notes(inquiry, widened)),
            _exhibits(inquiry),
        )


@contextmanager
def _untouched(modules: dict[str, nn.Module], device: torch.device) -> Iterator[None]:
    """Evaluation mode with no gradients, and afterwards everything as it was."""
    for module in modules.values():
        if any(nn.parameter.is_lazy(x) or x.is_meta for x in module.parameters(recurse=False)):
            raise InputError(
                "The model has weights that hold no values yet (lazy, or on the meta device). "
                "Load them, or run the model once, before the audit."
            )
    with ExitStack() as stack:
        stack.callback(Snapshot(modules.values()).restore)
        stack.enter_context(random_state_kept(device))
        stack.enter_context(torch.no_grad())
        stack.enter_context(fused_layers(False))  # it overwrites padding, and hides its operations
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        if "torch._dynamo" in sys.modules:  # every new shape would compile afresh
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        for module in modules.values():
            if getattr(module, "training", False):
                module.training = False  # not eval(), which LoRA layers override to merge weights
        yield


@contextmanager
def _refusals_explained() -> Iterator[None]:
    """Outside the checks, the audit only insists on calls like one that has already worked."""
    try:
        yield
    except Refused as refusal:
        raise InputError(
            f"The model ran on the example, but raised when it was called again: {refusal}. If it "
            "keeps state in a global or a closure, audit a function that first resets it."
        ) from refusal.__cause__


def _exhibits(inquiry: Inquiry) -> Exhibits:
    table = next((code.table for code in inquiry.codes if code.table is not None), None)
    bias = next((code.around for code in inquiry.codes if code.around is not None), None)
    return Exhibits(
        None if table is None else table[:_DRAWN, :_DRAWN].float(),
        bias,
        {ladder.name: tuple(ladder.stored.tolist()) for ladder in inquiry.ladders},
    )


def _notes(inquiry: Inquiry, widened: bool) -> Iterator[str]:
    subject = inquiry.subject
    convention, base = subject.convention, subject.base
    kind = "values" if base.tokens.is_floating_point() else "token ids"
    yield (
        f"Input: {convention.main}, {kind} with time on axis {convention.time_dim}. Most checks "
        f"use {base.rows} rows of {base.length} tokens. "
        f"The output is {_OUTPUTS[subject.layout.kind]}."
    )
    if inquiry.clocks:
        yield f"Positions or times: {', '.join(clock.name for clock in inquiry.clocks)}."
    if mask := convention.mask:
        yield f"Mask: {mask.name}, {_MASKS[mask.meaning]}."
    if subject.drops_out and not subject.noise.randomness:
        yield "The model applies dropout even in evaluation mode. The audit switched it off."
    if widened:
        yield (
            f"The model computes in {str(subject.dtype).removeprefix('torch.')}. Order, batch, "
            "positions, padding and decoding were checked in float32, where small effects show."
        )
