"""Is each row of a batch treated on its own, wherever it stands?"""

from dataclasses import replace

import torch
from torch import Tensor

from posenc.auditing.batches import Batch, is_increasing, uneven
from posenc.auditing.context import Context
from posenc.auditing.findings import Finding
from posenc.auditing.outputs import change
from posenc.auditing.runner import Runner

_TIME_FIRST = "If the model takes (time, batch, ...), audit it with time_dim=0."


def check_batch(ctx: Context) -> Finding:
    runner, profile = ctx.runner, ctx.profile
    if runner.outputs.batch is None:
        return Finding("skip", "The output has no batch axis.", "Return one output for each row.")
    batch = profile.three_rows
    if batch.rows < 2:
        return Finding("skip", "The model takes only one row at a time.")
    tolerance = profile.noise.tolerance
    out = runner.run(batch)
    place = _moved(runner, batch, out)
    others = torch.arange(batch.rows)[:, None] > 0
    company = change(out[:1], runner.run(batch.mixed(profile.sampler.resample(batch), others))[:1])
    measures = {"place": place, "company": company}
    if place > tolerance:
        return Finding(
            "fail",
            "Moving a row to another place in the batch changes its output by "
            f"{profile.noise.against(place)}.",
            _why_place_matters(ctx, batch),
            measures,
        )
    if company > tolerance:
        return Finding(
            "fail",
            "Changing the other rows of the batch changes a row's output by "
            f"{profile.noise.against(company)}.",
            "Attention, recurrence or a normalisation runs across the rows. torch.nn layers take "
            f"(time, batch, ...) unless they are built with batch_first=True. {_TIME_FIRST}",
            measures,
        )
    for name, varied in _rows_set_apart(ctx, batch).items():
        out_varied = runner.attempt(varied)
        if out_varied is not None and (moved := _moved(runner, varied, out_varied)) > tolerance:
            return Finding(
                "fail",
                f"When the rows differ in {name}, moving one to another place in the batch "
                f"changes its output by {profile.noise.against(moved)}.",
                f"A row gets another row's {name}. Look for {name}[0], for repeat where "
                "repeat_interleave was meant, and for a batch axis broadcast against the heads.",
                measures | {"place": moved},
            )
    evidence = "A row's output depends neither on its place in the batch nor on the other rows."
    return Finding("pass", evidence, measures=measures)


def _why_place_matters(ctx: Context, batch: Batch) -> str:
    """Equal rows can differ only by their place. If they do not, rows get each other's values."""
    out = ctx.runner.run(batch.with_rows(torch.zeros(batch.rows, dtype=torch.long)))
    if change(out, out.roll(1, dims=0)) > ctx.profile.noise.tolerance:
        return (
            "The encoding runs along the batch axis. Look for pe[:x.size(0)] or a (T, 1, D) table "
            f"on batch-first input, or a view where a transpose was meant. {_TIME_FIRST}"
        )
    return (
        "Equal rows give equal outputs, so the encoding is not at fault: a row gets values that "
        "belong to another. Where the batch and the heads share an axis, look for repeat where "
        "repeat_interleave was meant. Until then, pass one row at a time."
    )


def _moved(runner: Runner, batch: Batch, out: Tensor) -> float:
    """The change in each row's output when all the rows move one place."""
    index = torch.arange(batch.rows).roll(1)
    return change(out[index], runner.run(batch.with_rows(index)))


def _rows_set_apart(ctx: Context, batch: Batch) -> dict[str, Batch]:
    """The batch with other positions, and with other padding, in its first row."""
    varied = {}
    for arg in ctx.profile.positions:
        values = arg.values(batch)
        if is_increasing(values) and not ctx.runner.inputs.axes[arg.name].is_shared:
            apart = torch.cat((uneven(values)[:1], values[1:]))
            varied[arg.name] = batch.with_positions(arg.name, apart)
    if mask := ctx.runner.inputs.mask:
        real = torch.ones(batch.rows, batch.length).bool()
        real[0, batch.length // 2 :] = False
        varied[mask.name] = replace(batch, real=real)
    return varied
