"""`Rotary.rotate(q, k)` against the peers with their tables warm."""

from functools import partial

import torch
from rotary_embedding_torch import RotaryEmbedding, apply_rotary_emb
from timing import duration, heading, row, with_backward
from transformers import LlamaConfig
from transformers.models.llama import modeling_llama
from x_transformers import x_transformers

import posenc

SHAPES = [(1, 32, 2048, 128), (8, 8, 512, 64), (64, 4, 96, 16), (1, 32, 1, 128)]
LAYOUTS = ("interleaved", "halves")
PEERS = ("transformers", "rotary-embedding-torch", "x-transformers")
COMPILED = "compiled "
DECODED_SO_FAR = 1000


def peers(q, k, positions):
    """Each peer's layout and call. Their angles are made beforehand, and ours within the call."""
    _, heads, _, width = q.shape
    config = LlamaConfig(hidden_size=heads * width, num_attention_heads=heads)
    tables = modeling_llama.LlamaRotaryEmbedding(config).to(q.device)(q, positions[None])
    angles = RotaryEmbedding(width).to(q.device)(positions.float())
    x_angles, _ = x_transformers.RotaryEmbedding(width).to(q.device)(positions)
    return {
        "transformers": ("halves", partial(modeling_llama.apply_rotary_pos_emb, q, k, *tables)),
        "rotary-embedding-torch": (
            "interleaved",
            lambda: tuple(apply_rotary_emb(angles, x) for x in (q, k)),
        ),
        "x-transformers": (
            "interleaved",
            lambda: tuple(x_transformers.apply_rotary_pos_emb(x, x_angles) for x in (q, k)),
        ),
    }


def measure(timer, shape, dtype, backward):
    q, k = (
        torch.randn(shape, dtype=dtype, device=timer.device, requires_grad=backward) for _ in "qk"
    )
    decoding = shape[2] == 1
    positions = torch.arange(shape[2], device=timer.device) + DECODED_SO_FAR * decoding
    given = positions if decoding else None
    calls = {
        layout: partial(posenc.Rotary(shape[3], layout=layout).rotate, q, k, given)
        for layout in LAYOUTS
    }
    layouts = {layout: layout for layout in LAYOUTS}
    for name, (layout, call) in peers(q, k, positions).items():
        layouts[name], calls[name] = layout, call
    torch.compiler.reset()
    for name in (*LAYOUTS, "transformers"):  # the other peers work out sines in every call
        layouts[COMPILED + name] = layouts[name]
        calls[COMPILED + name] = torch.compile(calls[name], dynamic=False, fullgraph=True)
    # The peers form angles in float32, and some multiply in bfloat16.
    tolerance = 2e-3 if dtype == torch.float32 else 7e-2
    for name, call in calls.items():
        for theirs, ours in zip(call(), calls[layouts[name]](), strict=True):
            assert (theirs - ours).abs().max() < tolerance, f"{name} gives another result"
    if backward:
        return timer.medians({name: with_backward(call, (q, k)) for name, call in calls.items()})
    return timer.medians(calls)


def run(timer, backward):
    title = f"Rotation{', forward and backward' * backward}, as multiples of the first time"
    heading(title, "shape", "dtype", *LAYOUTS, *PEERS, "lead", "lead, both compiled")
    for shape in SHAPES:
        for dtype in (torch.float32, torch.bfloat16):
            times = measure(timer, shape, dtype, backward)
            lead = min(times[name] for name in PEERS) / max(times[name] for name in LAYOUTS)
            slower = max(times[COMPILED + name] for name in LAYOUTS)
            unit, *others = (times[name] for name in (*LAYOUTS, *PEERS))
            label = ", ".join(map(str, shape)), str(dtype).removeprefix("torch.")
            ratios = *(time / unit for time in others), lead
            row(*label, duration(unit), *ratios, times[COMPILED + "transformers"] / slower)
