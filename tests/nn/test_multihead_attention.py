"""`posenc.MultiheadAttention` against PyTorch's, which takes a bias as a mask."""

import copy
from functools import partial

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import posenc
from tests.nn import models
from tests.nn.models import DIM, HEADS, LENGTH

close = partial(assert_close, atol=2e-5, rtol=1e-4)

PADDING = torch.arange(LENGTH) >= torch.tensor([[4], [LENGTH], [6]])
LATER = torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)


def offsets(mask):
    return (
        torch.zeros(mask.shape).masked_fill(mask, -torch.inf) if mask.dtype == torch.bool else mask
    )


@pytest.mark.parametrize(
    "masks",
    [
        {},
        {"key_padding_mask": PADDING},
        {"attn_mask": LATER, "key_padding_mask": PADDING},
        {"attn_mask": offsets(LATER), "is_causal": True},
        {"attn_mask": LATER | LATER.T.tril(-3)},
        {"attn_mask": torch.linspace(-2, 2, 3 * HEADS * LENGTH**2).sin().view(-1, LENGTH, LENGTH)},
    ],
)
@pytest.mark.parametrize("options", [{}, {"batch_first": True, "bias": False, "vdim": 5}])
def test_it_equals_pytorchs_with_the_bias_in_the_mask(options, masks):
    theirs = nn.MultiheadAttention(DIM, HEADS, **options)
    ours = posenc.MultiheadAttention(DIM, HEADS, **options, encoding="alibi")
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn((3, LENGTH, DIM) if options else (LENGTH, 3, DIM))
    inputs = x, x, x[..., :5] if options else x
    bias = posenc.ALiBi(HEADS).attention_bias(torch.arange(LENGTH))[0].repeat(3, 1, 1)
    given = {"attn_mask": bias + offsets(masks.get("attn_mask", torch.zeros(())))}
    given |= {"key_padding_mask": offsets(PADDING)} if "key_padding_mask" in masks else {}
    for asked in ({}, {"average_attn_weights": False}, {"need_weights": False}):
        close(ours(*inputs, **masks, **asked), theirs(*inputs, **given, **asked))


def test_it_rotates_with_or_without_a_batch_and_at_given_positions():
    ours = posenc.MultiheadAttention(DIM, HEADS, batch_first=True, encoding=posenc.Rotary(8))
    x = torch.randn(2, LENGTH, DIM)
    qkv = map(models.by_head, (x @ ours.in_proj_weight.T).chunk(3, dim=-1))
    expected = ours.out_proj(models.written_out("rotary", None, *qkv).transpose(1, 2).flatten(2))
    close(ours(x, x, x)[0], expected)
    close(ours(x[0], x[0], x[0])[0], expected[0])
    steps = torch.arange(LENGTH)
    close(ours(x[:, 2:4], x, x, positions=steps[2:4], key_positions=steps)[0], expected[:, 2:4])


@pytest.mark.filterwarnings("ignore:.*nested tensors")
def test_an_encoder_keeps_the_encoding_at_inference():
    layer = nn.TransformerEncoderLayer(DIM, HEADS, 24, 0.0, batch_first=True)
    layer.self_attn = posenc.MultiheadAttention(DIM, HEADS, batch_first=True, encoding="rotary")
    encoder, x = nn.TransformerEncoder(copy.deepcopy(layer), 2), torch.randn(3, LENGTH, DIM)
    plain, padded = encoder(x), encoder(x, src_key_padding_mask=PADDING)
    with torch.no_grad():
        close(encoder.eval()(x), plain)
        close(encoder(x, src_key_padding_mask=PADDING)[~PADDING], padded[~PADDING])


def test_dropout_acts_only_in_training():
    ours, x = posenc.MultiheadAttention(DIM, HEADS, 0.5, encoding="t5"), torch.randn(5, 2, DIM)
    assert (ours(x, x, x, average_attn_weights=False)[1] == 0).any()
    close(ours.eval()(x, x, x)[1].sum(dim=-1), torch.ones(2, 5))


def test_an_additive_part_is_not_dropped_in_silence():
    with pytest.raises(posenc.InputError, match=r"posenc\.install"):
        posenc.MultiheadAttention(DIM, HEADS, encoding="sinusoidal+rotary")
