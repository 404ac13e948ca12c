"""Is each document of a packed row treated as if it stood alone?"""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from posenc.auditing import names
from posenc.auditing.batches import Batch, along
from posenc.auditing.context import Context
from posenc.auditing.documents import Packing
from posenc.auditing.findings import Finding, percent
from posenc.auditing.inputs import InputAxes
from posenc.auditing.masks import is_causal
from posenc.auditing.outputs import change
from posenc.auditing.runner import ModelError, Runner

_OFFSET_ROUNDING = 1e-4  # right relative encodings still round differently at another offset
_IN_TRANSFORMERS = "with use_cache=False and no attention_mask"


def check_packing(ctx: Context) -> Finding:
    runner, packing = ctx.runner, ctx.runner.inputs.packing
    if runner.outputs.kind != "tokens":
        return Finding("skip", "The output is not per token, so it has no documents to compare.")
    if packing is None:
        return _offered(ctx) or Finding("skip", "The example has one document in each row.")
    example = runner.inputs.example
    mask = runner.inputs.mask
    if mask and mask.name in packing.numbered:  # it goes to the model with its numbers
        axes = InputAxes(1, 0) if mask.time_first else InputAxes(0, 1)
        numbers = axes.to_batch_first(runner.inputs.given[mask.name], example.rows)
        example = replace(example, content=example.content | {mask.name: numbers})
        runner = runner.with_inputs(mask=None, axes=runner.inputs.axes | {mask.name: axes})
    rows = _Rows(ctx, runner, example, packing)
    if not packing.restarting and (kinds := rows.token_types()):
        return Finding("skip", f"{kinds} marks kinds of token, not documents: its values matter.")
    return _verdict(ctx, packing, rows.leak(), rows.shift())


class _Rows:
    """Packed rows, and what happens to the last document of each."""

    def __init__(self, ctx: Context, runner: Runner, batch: Batch, packing: Packing) -> None:
        self.runner, self.batch, self.packing = runner, batch, packing
        self.sampler, self.tolerance = ctx.profile.sampler, ctx.profile.noise.tolerance
        documents = packing.documents
        self.last = (documents == documents.amax(1, keepdim=True)) & (documents > 1)
        self.out = self._run(batch)

    def leak(self) -> float:
        """The change in every other document when those between them hold other tokens."""
        documents, tokens = self.packing.documents, self.batch.tokens
        watched = documents > 0
        for name in self.packing.numbered:  # a first document numbered 0 may be padding
            watched &= self.batch.content[name].cpu() > 0
        drawn, changes = self.sampler.resample(self.batch).tokens, []
        for parity in (0, 1):
            replaced = (documents > 0) & (documents % 2 == parity)
            out = self._run(self.batch.with_tokens(drawn.where(along(replaced, tokens), tokens)))
            changes.append(change(self.out[watched & ~replaced], out[watched & ~replaced]))
        return max(changes)

    def shift(self) -> float:
        """The change in the last document when it is moved to the start of its row."""
        documents = self.packing.documents
        # Padding stays on its side.
        places = torch.where(documents > 0, ~self.last, 3 * (documents.cumsum(1) > 0) - 1)
        order, rows = places.argsort(dim=1, stable=True), torch.arange(len(places))[:, None]
        # A count that runs on belongs to the row, and stays. Times belong to their tokens.
        stays = set(self.runner.inputs.indices) - set(self.packing.restarting)
        positions = {
            name: x if name in stays else x[rows, order] for name, x in self.batch.positions.items()
        }
        content = {name: x[rows, order] for name, x in self.batch.content.items()}
        # A model may need the numbers to rise, or may read the first as padding: either will do.
        rising = {
            name: _renumbered(self.batch.content[name], documents, documents[rows, order])
            for name in self.packing.numbered
        }
        moved, changes = self.last[rows, order], []
        for form in (content, content | rising)[: 1 + bool(rising)]:
            out = self._run(replace(self.batch, content=form, positions=positions), order)
            changes.append(change(self.out[rows, order][moved], out[moved]))
        return min(changes)

    def token_types(self) -> str | None:
        """BERT's segments look like documents, but have embeddings and are meant to mix."""
        for name in set(self.packing.numbered) & set(names.SEGMENTS):
            numbers, real = self.batch.content[name], self.packing.documents > 0
            other = self.batch.content | {name: numbers + (numbers > 0)}
            try:
                out = self._run(replace(self.batch, content=other))
            except ModelError:
                return name
            if change(self.out[real], out[real]) > self.tolerance:
                return name
        return None

    def _run(self, batch: Batch, order: Tensor | None = None) -> Tensor:
        arguments = self.runner.inputs.arguments(batch)
        if order is not None:
            for name in self.runner.inputs.attention_masks:
                arguments[name] = _reordered_mask(arguments[name], order)
        self.runner.reset()
        return self.runner.read(self.runner.call(arguments), batch.rows).clone()


def _renumbered(numbers: Tensor, before: Tensor, after: Tensor) -> Tensor:
    """Each row's own numbers, in their own order, on documents that have moved."""
    result = numbers.clone()
    for row, own, old, new in zip(result, numbers, before, after, strict=True):
        labels = torch.unique_consecutive(own[old > 0])
        row[new > 0] = labels[torch.unique_consecutive(new[new > 0], return_inverse=True)[1]]
    return result


def _reordered_mask(mask: Tensor, order: Tensor) -> Tensor:
    """A `(..., T, T)` mask goes with the documents, unless it knows nothing of them."""
    squares = mask.reshape(-1, *mask.shape[-2:])
    if all(map(is_causal, squares)):
        return mask
    orders = order.repeat_interleave(max(1, len(squares) // len(order)), dim=0)
    return torch.stack([x[at][:, at] for x, at in zip(squares, orders, strict=False)]).view_as(mask)


def _verdict(ctx: Context, packing: Packing, leak: float, shift: float) -> Finding:
    tolerance, measures = ctx.profile.noise.tolerance, {"leak": leak, "shift": shift}
    if leak > tolerance:
        evidence = (
            f"Packed documents attend to each other, despite {packing.source}: other tokens in one "
            f"change the output of its neighbour by {percent(leak)}."
        )
        if not packing.numbered and ctx.profile.base.tokens.is_floating_point() and _wraps(packing):
            advice = "That is right if the positions wrap around, as hours do. Otherwise mask it."
            return Finding("warn", evidence, advice, measures)
        advice = "Give every layer a mask that hides the keys of other documents."
        if ctx.profile.from_library:
            advice += f" transformers makes one from restarting position_ids, {_IN_TRANSFORMERS}."
        return Finding("fail", evidence, advice, measures)
    if shift > max(tolerance, _OFFSET_ROUNDING):
        return Finding(
            "fail",
            "Positions run on from one packed document to the next: a document's output changes "
            f"by {percent(shift)} when it comes first in its row.",
            "Restart the positions at each document, and give them to every encoding. Look for "
            "an arange(length), or a cumsum of the mask, over the whole row.",
            measures,
        )
    evidence = f"Documents packed by {packing.source} are kept apart, and may stand anywhere."
    return Finding("pass", evidence, measures=measures)


def _wraps(packing: Packing) -> bool:
    """Whether all the whole documents are of one length."""
    rows = [torch.unique_consecutive(row, return_counts=True)[1] for row in packing.documents]
    return len(torch.unique(torch.cat([sizes[1:-1] for sizes in rows]))) == 1


def _offered(ctx: Context) -> Finding | None:
    """A pass, if the model would keep documents apart. One that is never packed need not."""
    runner, base = ctx.runner, ctx.profile.base
    arguments = [arg for arg in ctx.profile.shiftable_positions if arg.name in names.POSITIONS]
    if not arguments or base.length < 4:
        return None
    name, steps, split = arguments[0].name, torch.arange(base.length), base.length // 2 - 1
    positions = arguments[0].values(base)[:, steps.where(steps < split, steps - split)]
    batch = replace(base, positions=base.positions | {name: positions})
    packing = Packing((1 + (steps >= split)).expand(base.rows, -1), (name,), ())
    how = ""
    if ctx.profile.from_library and "use_cache" in runner.inputs.parameters:
        unset: dict[str, Any] = {"use_cache": False, "attention_mask": None}
        runner = runner.with_inputs(mask=None, given=runner.inputs.given | unset)
        how = f"That holds {_IN_TRANSFORMERS}."
    with suppress(ModelError):
        rows = _Rows(ctx, runner, batch, packing)
        if (leak := rows.leak()) <= rows.tolerance:
            finding = _verdict(ctx, packing, leak, rows.shift())
            return replace(finding, advice=how) if finding.status == "pass" else None
    return None
