"""Adding the sinusoid, against adding a table that is ready."""

import torch
from positional_encodings.torch_encodings import PositionalEncoding1D, Summer
from timing import duration, heading, row

import posenc

SHAPE = 32, 2048, 512


def run(timer):
    x = torch.randn(SHAPE, device=timer.device)
    ours, theirs = posenc.Sinusoidal(SHAPE[2]), Summer(PositionalEncoding1D(SHAPE[2])).to(x.device)
    table = ours.table(SHAPE[1]).to(x.device)
    assert torch.equal(ours(x), x + table)
    assert (ours(x) - theirs(x)).abs().max() < 1e-3  # the peer forms angles in float32
    times = timer.medians(
        {"ready": lambda: x + table, "ours": lambda: ours(x), "theirs": lambda: theirs(x)}
    )
    title = f"Adding the sinusoid to {SHAPE}, as multiples of the first time"
    heading(title, "a ready table", "posenc", "positional-encodings")
    row(duration(times["ready"]), times["ours"] / times["ready"], times["theirs"] / times["ready"])
