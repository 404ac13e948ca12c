"""The encodings that the laws run over, and one layer that uses all that an encoding does."""

import pytest
import torch

import posenc
from posenc.encodings.base import has_terms, uses
from posenc.encodings.registry import REGISTRY

DIM, HEADS, LENGTH = 32, 4, 64
UNIX = 1_700_000_000
ORIGINAL = "'original_max_position_embeddings': 16"

VARIANTS = [
    "sinusoidal(layout='halves', endpoint=True, cosine_first=True)",
    "rotary(layout='halves', rotary_dim=4)",
    f"rotary(scaling={{'rope_type': 'yarn', 'factor': 4, {ORIGINAL}}})",
    "rotary(scaling={'rope_type': 'dynamic', 'factor': 2, 'max_position_embeddings': 16})",
    "rotary(reverse=True, temperature=0.3, temperature_period=4)",
    "alibi(directional=True)",
    "kerple(kernel='power')",
    "rotary+calendar+t5",
    "swin(continuous=True, hidden=8)",
    "tupe(class_token=True)",
    "rotary+shaw+forget",
]
SPECS = [*REGISTRY, *VARIANTS]


def build(spec, *, dim=DIM, heads=HEADS, length=LENGTH, seed=0):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        return posenc.create(spec, dim=dim, heads=heads, length=length)


def over(condition=lambda encoding: True):
    """Parametrises a test by `spec`, for each encoding that meets the condition."""
    chosen = [spec for spec in SPECS if condition(build(spec))]
    assert chosen
    return pytest.mark.parametrize("spec", chosen)


def rotates(encoding):
    return uses(encoding, "rotate")


def biases(encoding):
    return uses(encoding, "attention_bias")


def embeds(encoding):
    return uses(encoding, "embed")


def acts_in_attention(encoding):
    return rotates(encoding) or biases(encoding) or has_terms(encoding)


def attend(q, k, v, encoding, *positions, function=posenc.attention, **options):
    """Attention with what the encoding needs: a causal mask, and an input, here made of `k`."""
    if encoding.abilities.causal_only:
        options["causal"] = True
    if encoding.reads_input and "x" not in options:
        options["x"] = k[:, 0].repeat(1, 1, DIM // k.shape[3])
    return function(q, k, v, encoding, *positions, **options)


def steps(*arguments, **options):
    return attend(*arguments, function=posenc.attention_steps, **options)


def tokens(batch=2, length=6, dtype=torch.float32, dim=DIM):
    return torch.randn(batch, length, dim).to(dtype)


def by_head(x, heads=HEADS):
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def clock(x, positions):
    """An hour a position, for the encodings that read times."""
    hours = torch.arange(x.shape[1], device=x.device) if positions is None else positions
    return UNIX + 3600 * (hours % 100_000)


def layer(encoding, x, positions=None, *, heads=HEADS, **options):
    """Embed, then attend: `(B, T, D)` to `(B, T, D)`."""
    times = clock(x, positions) if encoding.reads_times else None
    h = by_head(encoding.embed(x, positions, times=times), heads)
    z = attend(h, h.flip(-1), by_head(x, heads), encoding, positions, x=x, **options)
    return z.transpose(1, 2).flatten(2)


def effects(encoding, x, positions):
    """The marked tokens, the rotated queries and keys, and the bias if there is one."""
    marked = encoding.embed(x, positions, times=clock(x, positions))
    rotated = encoding.rotate(by_head(x), by_head(x).flip(-1), positions)
    bias = encoding.attention_bias(positions, dtype=x.dtype)
    return [marked, *rotated] + ([] if bias is None else [bias])


def takes_far(encoding):
    """Whether Unix seconds leave its output of an ordinary size."""
    if not encoding.abilities.unbounded:
        return False
    x, far = torch.zeros(1, 2, DIM), UNIX + torch.arange(2)
    return bool(encoding.embed(x, far, times=far).abs().max() < 100)
