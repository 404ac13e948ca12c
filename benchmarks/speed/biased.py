"""Causal attention with a bias, against `scaled_dot_product_attention` with none."""

import multiprocessing
import resource
import sys

import torch
from timing import duration, heading, row, with_backward
from torch.nn.functional import scaled_dot_product_attention
from torch.testing import assert_close

import posenc

HEADS, WIDTH = 8, 64
NAMES = ("alibi", "t5", "kerple")
LONG = 32_768


def build(name):
    spec = "t5(bidirectional=False)" if name == "t5" else name
    return posenc.create(spec, dim=HEADS * WIDTH, heads=HEADS)


def inputs(length, device, backward=False):
    shape = 1, HEADS, length, WIDTH
    return [torch.randn(shape, device=device, requires_grad=backward) for _ in "qkv"]


def peer(name, encoding, q, k, v):
    """x-transformers' call and its weights."""
    from x_transformers import attend, x_transformers

    bias = x_transformers.AlibiPositionalBias(HEADS)
    if name == "t5":
        bias = x_transformers.RelativePositionBias(1.0, causal=True, heads=HEADS)
        bias.relative_attention_bias.weight.data.copy_(encoding.weight)
    bias, layer, length = bias.to(q.device), attend.Attend(causal=True, flash=True), q.shape[2]
    return lambda: layer(q, k, v, attn_bias=bias(length, length))[:1], list(bias.parameters())


def measure(timer, name, length, backward):
    q, k, v = inputs(length, timer.device, backward)
    encoding = build(name).to(timer.device)
    calls = {
        "plain": (lambda: (scaled_dot_product_attention(q, k, v, is_causal=True),), []),
        "ours": (
            lambda: (posenc.attention(q, k, v, encoding, causal=True),),
            encoding.parameters(),
        ),
    }
    if name != "kerple":  # which no peer has
        calls["theirs"] = peer(name, encoding, q, k, v)
    with torch.no_grad():
        last = torch.arange(length - 64, length, device=timer.device)
        options = {"key_positions": torch.arange(length, device=timer.device), "causal": True}
        ours = calls["ours"][0]()[0]
        formula = posenc.attention_steps(q[:, :, last], k, v, encoding, last, **options).output
        assert_close(ours[:, :, last], formula, atol=1e-4, rtol=0)
        if "theirs" in calls:
            assert_close(ours, calls["theirs"][0]()[0], atol=1e-4, rtol=0)
    with torch.set_grad_enabled(backward):
        return timer.medians(
            {
                who: with_backward(call, [q, k, v, *weights]) if backward else call
                for who, (call, weights) in calls.items()
            }
        )


def run(timer):
    title = f"Causal attention, {HEADS} heads of {WIDTH}, as multiples of plain attention"
    heading(title, "bias", "work", "plain", "posenc", "x-transformers")
    for length, backward in ((4096, False), (2048, True)):
        for name in NAMES:
            times = measure(timer, name, length, backward)
            theirs = times["theirs"] / times["plain"] if "theirs" in times else ""
            work = f"{length:,} tokens" + ", with backward" * backward
            row(name, work, duration(times["plain"]), times["ours"] / times["plain"], theirs)


def peak_megabytes(name, device):
    q, k, v = inputs(LONG, device)
    encoding = build(name or "none").to(device)
    if name:  # with gradients on, so that all that a backward pass would need is kept
        posenc.attention(q, k, v, encoding, causal=True)
    else:
        scaled_dot_product_attention(q, k, v, is_causal=True)
    if device.type != "cpu":
        return torch.accelerator.max_memory_allocated() / 1e6
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def run_memory(timer):
    heading(f"Peak memory of a fresh process at {LONG:,} tokens", "bias", "MB", "MB above plain")
    # A fork server is small. A child of this process would start from this process's peak.
    with multiprocessing.get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        plain = pool.apply(peak_megabytes, (None, timer.device))
        row("none", round(plain), "")
        for name in NAMES[:2]:
            peak = pool.apply(peak_megabytes, (name, timer.device))
            row(name, round(peak), round(peak - plain))
