"""Encodings and attention against other libraries, and against plain operations where none is."""

import math

import pytest
import torch
from torch.nn.functional import layer_norm, scaled_dot_product_attention
from torch.testing import assert_close

import posenc
from tests.catalogue import DIM, HEADS, by_head, tokens
from tests.encodings import peers


@pytest.fixture(autouse=True)
def _without_gradients():
    with torch.no_grad():
        yield


def scattered(*shape):
    return torch.arange(math.prod(shape)).float().square().sin().view(shape)


@pytest.mark.parametrize("name", peers.PAIRS)
def test_another_library_agrees(name):
    assert peers.difference(name) < 1e-5


def test_erpe_gives_what_tsai_gave():
    """`Attention_Rel_Scl(8, 3)` of tsai 1.0.1, with identities for its layers."""
    erpe, h = (
        peers.loaded(posenc.ERPE(8, 3), weight=scattered(5, 8)),
        by_head(scattered(1, 3, 8), 8),
    )
    expected = [
        [0.8200540, 0.5235113, 0.3063305],
        [-1.6695983, 0.1635222, 0.2499607],
        [-0.0574664, 0.7100882, -0.0475487],
    ]
    output = posenc.attention(h, h, h, erpe, scale=8**-0.5)
    assert_close(output[0, :3, :, 0].T, torch.tensor(expected))


def test_a_grid_is_resized_as_timm_resized_it():
    """`resample_abs_pos_embed` of timm 1.0.32, to as many cells in another shape."""
    table = peers.loaded(posenc.Learned(1, (2, 3), prefix=1), weight=scattered(7, 1))
    expected = [0, 0.2638677, -0.0200095, 0.0181557, -0.3729263, -0.2275565, -0.7258432]
    assert_close(table.resized((3, 2)).weight[:, 0], torch.tensor(expected))


def test_tupe_is_attention_on_content_and_position_side_by_side():
    tupe, (q, k, v) = peers.shaken(posenc.TUPE(DIM, HEADS, 9)), torch.randn(3, 1, HEADS, 9, 8)
    table = layer_norm(tupe.weight, [DIM], tupe.norm_weight, tupe.norm_bias)
    of_q, of_k = (table @ tupe.projection_weight.T + tupe.projection_bias)[None].chunk(2, dim=2)
    wide = torch.cat((q, by_head(of_q)), dim=3), torch.cat((k, by_head(of_k)), dim=3)
    assert_close(posenc.attention(q, k, v, tupe), scaled_dot_product_attention(*wide, v))

    own, expected = torch.randn(2, HEADS), tupe.attention_bias(torch.arange(9))
    expected[0, :, :, 0], expected[0, :, 0] = own[1, :, None], own[0, :, None]
    untied = posenc.TUPE(DIM, HEADS, 9, class_token=True)
    peers.loaded(untied, **tupe.state_dict(), class_bias=own)
    assert_close(untied.attention_bias(torch.arange(9)), expected)


def test_a_constant_gate_is_alibi_however_long_the_row():
    gate, (q, k, v) = posenc.ForgetGate(DIM, HEADS), torch.randn(3, 1, HEADS, 50_000, 8)
    gate.weight.zero_()
    at, x = torch.arange(50_000), tokens(1, 50_000)
    options = {"key_positions": at, "causal": True, "x": x}
    outputs = (
        posenc.attention(q[:, :, -2:], k, v, encoding, at[-2:], **options)
        for encoding in (gate, posenc.ALiBi(HEADS))
    )
    assert_close(*outputs)


@pytest.mark.parametrize(("dim", "layout"), [(8, "halves"), (7, "halves"), (7, "interleaved")])
def test_xl_at_uneven_positions_is_a_sinusoid_of_each_distance(dim, layout):
    xl = peers.shaken(posenc.TransformerXL(dim, 1, layout=layout))
    (q, k, v), at = torch.randn(3, 1, 1, 5, dim), torch.tensor([0, 0.5, 3, 40, 41.25])
    codes = posenc.Sinusoidal(dim, layout=layout).table(at[:, None] - at) @ xl.weight.T
    by_distance = ((q + xl.position_bias)[..., None, :] * codes).sum(-1)
    expected = ((q + xl.content_bias) @ k.mT + by_distance) / dim**0.5
    assert_close(posenc.attention_steps(q, k, v, xl, at).scores, expected)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("at", [[0, 1, 3, 4, 7], [0, 2, 30, 33, 60]], ids=["dense", "sparse"])
def test_conv_has_zeros_in_the_gaps(at, causal):
    conv, x = peers.shaken(posenc.Conv(DIM, kernel=9, causal=causal)), tokens(2, 5)
    line = torch.zeros(2, at[-1] + 1, DIM)
    line[:, at] = x
    assert_close(conv(x, torch.tensor(at)), conv(line)[:, at])
    with pytest.raises(ValueError, match="embed the last 9 tokens"):
        conv(x[:, -1:], torch.tensor(at[-1:]))


def test_a_learned_grid_has_its_prefix_first_and_refuses_another_grid():
    table = posenc.Learned(DIM, (2, 3), prefix=2)
    assert_close(table(torch.zeros(1, 8, DIM))[0], table.weight)
    assert_close(table.table(posenc.grid(2, 2))[0], table.weight[[2, 3, 5, 6]])
    with pytest.raises(ValueError, match=r"is for 8 tokens, got 6.*resized"):
        table(tokens(1, 6))
    with pytest.raises(ValueError, match=r"On axis 0.* 0 to 1, got 2"):
        table.table(posenc.grid(3, 2))
    with torch.enable_grad():
        assert torch.autograd.grad(table.interpolated((4, 4)).sum(), table.weight)[0].all()
    ramp = peers.loaded(posenc.Learned(1, 2), weight=torch.tensor([[0.0], [4]]))
    assert ramp.resized(4, mode="bilinear").weight[:, 0].tolist() == [0, 1, 3, 4]
