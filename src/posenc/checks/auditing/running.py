"""All the checks on one model, in the order in which each can use the last."""

import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from posenc.checks.auditing.arguments import Convention
from posenc.checks.auditing.codes import Code
from posenc.checks.auditing.decoding import Step
from posenc.checks.auditing.findings import AuditReport, Exhibits, Finding
from posenc.checks.auditing.frequencies import Ladder, stored_ladders
from posenc.checks.auditing.length import Budget, check_length
from posenc.checks.auditing.memory import check_decoding, check_history, check_repeatability
from posenc.checks.auditing.modes import fused_layers
from posenc.checks.auditing.order import check_direction, check_order
from posenc.checks.auditing.padding import check_padding, find_mask
from posenc.checks.auditing.precision import check_precision, long_codes
from posenc.checks.auditing.rows import check_batch
from posenc.checks.auditing.spacing import Clock, check_offset, check_positions, find_clocks
from posenc.checks.auditing.state import Snapshot, modules_of, random_state_kept
from posenc.checks.auditing.subject import Refused, Subject, one_line
from posenc.errors import InputError

CHECKS = (
    *("order", "batch", "direction", "positions", "offset"),
    *("padding", "precision", "cache", "length"),
)
_DECODER = "decoder_input_ids"
_EARLIER_SECONDS = 2  # for the long call that goes before a short one
_EARLIER_TOKENS = 512  # at the least, so that a busy machine does not hide a fault
_DRAWN = 256  # positions and channels of the table


def run_audit(
    model: Callable[..., Any],
    convention: Convention,
    *,
    output: Callable[[Any], Any] | None,
    step: Step | None,
    budget: Budget,
    progress: Callable[[str], None],
) -> AuditReport:
    modules = modules_of(model)
    findings: dict[str, Finding] = {}

    def ask(check: str, question: Callable[..., Finding], *arguments: Any) -> Finding:
        progress(check)
        try:
            findings[check] = question(*arguments)
        except Refused as refusal:
            findings[check] = Finding("skip", f"The model raised during this check: {refusal}.")
        except (IndexError, RuntimeError) as error:  # an odd output must not cost the other checks
            findings[check] = Finding(
                "skip", f"This check cannot handle the model: {one_line(error)}."
            )
        return findings[check]

    may_fuse = torch.backends.mha.get_fastpath_enabled()
    with _untouched(modules, convention.device):
        ladders = stored_ladders(modules)
        _prompt_decoder(convention, getattr(model, "config", None))
        subject = Subject(model, modules, convention, output)
        with subject.widened() as widened:
            convention.mask = find_mask(subject)
            clocks = find_clocks(subject)
            order = ask("order", check_order, subject, may_fuse)
            ask("batch", check_batch, subject, clocks)
            ask("direction", check_direction, subject, order)
            ask("positions", check_positions, subject, clocks, order)
            padding = ask("padding", check_padding, subject, clocks)
            ask("offset", check_offset, subject, clocks, order, padding)
            ask("cache", _decoding, subject, step)
        reach = ask("length", check_length, subject, budget).measures.get("longest", 0)
        codes = long_codes(subject, max(reach, subject.base.length))
        ask("precision", check_precision, subject, clocks, codes, ladders)
        # Cost grows at most with the square of the length. Whole multiples keep patches whole.
        affordable = int((_EARLIER_SECONDS / subject.seconds) ** 0.5)
        times = max(2, affordable, -(-_EARLIER_TOKENS // subject.base.length))
        longer = min(reach, times * subject.base.length)
        if findings["cache"].status != "fail":
            between_calls = check_history(subject, clocks, longer) or check_repeatability(subject)
            findings["cache"] = between_calls or findings["cache"]
    return AuditReport(
        getattr(model, "__name__", type(model).__name__),
        {check: findings[check] for check in CHECKS},
        tuple(_notes(subject, clocks, widened)),
        _exhibits(codes, ladders),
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


def _prompt_decoder(convention: Convention, config: Any) -> None:
    """A Hugging Face encoder-decoder needs something to decode, and the example may have none."""
    is_pair = getattr(config, "is_encoder_decoder", False) and _DECODER in convention.parameters
    if is_pair and convention.given.get(_DECODER) is None:
        tokens = convention.example.tokens
        steps = torch.arange(8, device=convention.device)
        ids = (
            steps.repeat(len(tokens), 1)
            if tokens.is_floating_point()
            else tokens[:, steps % tokens.shape[1]]
        )
        ids[:, 0] = getattr(config, "decoder_start_token_id", None) or 0
        convention.add_to_each_row(_DECODER, ids)


def _decoding(subject: Subject, step: Step | None) -> Finding:
    """In an encoder-decoder, the cache is the decoder's."""
    if step or subject.convention.main == _DECODER or _DECODER not in subject.convention.given:
        return check_decoding(subject, step)
    example = subject.convention.arguments(subject.base)
    convention = Convention(subject.model, example, inputs=_DECODER)
    return check_decoding(subject.through(convention), None)


def _exhibits(codes: list[Code], ladders: list[Ladder]) -> Exhibits:
    table = next((code.table for code in codes if code.table is not None), None)
    bias = next((code.around for code in codes if code.around is not None), None)
    return Exhibits(
        None if table is None else table[:_DRAWN, :_DRAWN].float(),
        bias,
        {ladder.name: tuple(ladder.stored.tolist()) for ladder in ladders},
    )


def _notes(subject: Subject, clocks: list[Clock], widened: bool) -> Iterator[str]:
    convention, base = subject.convention, subject.base
    kind = "values" if base.tokens.is_floating_point() else "token ids"
    outputs = {"tokens": "per token", "pooled": "pooled", "other": "per patch or added token"}
    yield (
        f"Tokens: {convention.main}, {base.rows} rows of {base.length} {kind}. The output is "
        f"{outputs[subject.layout.kind]}."
    )
    if clocks:
        yield f"Positions or times: {', '.join(clock.name for clock in clocks)}."
    if mask := convention.mask:
        meanings = {"real": "true for real tokens", "padding": "true for padding"}
        meanings |= {"additive": "added to the scores", "lengths": "the length of each row"}
        yield f"Mask: {mask.name}, {meanings[mask.meaning]}."
    if subject.drops_out and not subject.noise.randomness:
        yield "The model applies dropout even in evaluation mode. The audit switched it off."
    if widened:
        yield (
            f"The model computes in {str(subject.dtype).removeprefix('torch.')}. Order, batch, "
            "positions, padding and decoding were checked in float32, where small effects show."
        )
