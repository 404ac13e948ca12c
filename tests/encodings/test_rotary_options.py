"""Rotary with a width for each axis, with layers that skip it, and with a query temperature."""

import cmath
import math

import pytest
import torch
from torch.testing import assert_close
from transformers.models.ministral3.modeling_ministral3 import get_llama_4_attn_scale

import posenc


def test_each_axis_restarts_the_frequencies_in_its_own_width():
    widths, position = (2, 6, 8), (5, -3, 40.5)
    q = torch.randn(1, 1, 1, 16, dtype=torch.float64)
    angles = [
        p * 2000 ** (-2 * m / width)
        for p, width in zip(position, widths, strict=True)
        for m in range(width // 2)
    ]
    pairs = q.view(8, 2).tolist()
    turned = [complex(*pair) * cmath.exp(1j * a) for pair, a in zip(pairs, angles, strict=True)]
    rotated, _ = posenc.Rotary(16, 2000, axes_dim=widths).rotate(q, q, torch.tensor([[position]]))
    assert rotated.flatten().tolist() == pytest.approx(
        [x for z in turned for x in (z.real, z.imag)]
    )


@pytest.mark.parametrize("order", ["bands", [1, 0, 1, 2, 2, 1, 2, 2]])
def test_scores_on_unequal_axes_see_only_the_offset(order):
    encoding = posenc.Rotary(16, axes_dim=(2, 6, 8), section_order=order)
    (q, k, v), cells = torch.randn(3, 1, 2, 12, 16), posenc.grid(2, 2, 3)
    near = posenc.attention(q, k, v, encoding, cells)
    far = cells + torch.tensor([1_700_000_000, -9, 4])
    assert_close(posenc.attention(q, k, v, encoding, far), near)
    for stretch in 1 + torch.eye(3):
        assert not torch.allclose(posenc.attention(q, k, v, encoding, cells * stretch), near)


def test_reverse_undoes_a_rotation():
    q, at = torch.randn(1, 2, 3, 8), torch.tensor([1, 77, 1_700_000_000])
    rotated = posenc.Rotary(8).rotate(q, q, at)
    assert_close(posenc.Rotary(8, reverse=True).rotate(*rotated, at), (q, q))


@pytest.mark.parametrize("spec", ["rotary(skip_every=3)", "rotary(skip_every=3)+sinusoidal"])
def test_every_third_layer_is_not_rotated(spec):
    encoding, q = posenc.create(spec, dim=16, heads=2), torch.randn(1, 2, 5, 8)
    for i in range(7):
        expected = (q, q) if i in (2, 5) else posenc.Rotary(8).rotate(q, q)
        assert_close(encoding.for_layer(i).rotate(q, q), expected)


def test_the_reference_model_skips_them_too():
    def outputs(encoding, layers):
        torch.manual_seed(0)
        return posenc.Transformer(encoding, dim=16, heads=2, layers=layers)(torch.randn(1, 9, 1))

    skipping, plain = posenc.Rotary(8, skip_every=2), posenc.Rotary(8)
    assert_close(outputs(skipping, 1), outputs(plain, 1))
    assert not torch.allclose(outputs(skipping, 2), outputs(plain, 2))


def test_the_temperature_of_ministral_3():
    (q, k), at = torch.randn(2, 1, 2, 5, 8), torch.tensor([[0, 16383, 16384, 32768, 250_000]])
    plain_q, plain_k = posenc.Rotary(8).rotate(q, k, at)
    hot = posenc.Rotary(8, temperature=0.1, temperature_period=16384)
    assert_close(hot.rotate(q, k, at), (plain_q * get_llama_4_attn_scale(at, 0.1, 16384), plain_k))


def test_the_temperature_of_llama_4_is_for_the_unrotated_layers():
    encoding = posenc.Rotary(8, skip_every=4, temperature=0.1)
    (q, k), at = torch.randn(2, 1, 2, 4, 8), torch.tensor([0, 8190, 8191, 16383])
    factors = torch.tensor([1, 1, 1 + 0.1 * math.log(2), 1 + 0.1 * math.log(3)])
    assert_close(encoding.for_layer(3).rotate(q, k, at), (q * factors[:, None], k))
    assert_close(encoding.for_layer(2).rotate(q, k, at), posenc.Rotary(8).rotate(q, k, at))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"axes_dim": (4, 8)}, "even share of the 8 rotated"),
        ({"axes_dim": (3, 5)}, "even share"),
        ({"axes_dim": (4, 4), "axes": 3}, "for 3 axes"),
        ({"axes_dim": (4, 4), "sections": (2, 2)}, "not both"),
        ({"axes": 2, "section_order": [0, 0, 0, 1]}, r"axes get \(2, 2\) pairs"),
        ({"skip_every": 1}, "no layer"),
        ({"temperature": -0.1}, "temperature must be"),
        ({"temperature": 0.1, "temperature_period": 0}, "temperature_period must be"),
        ({"temperature": 0.1, "axes": 2}, "one axis"),
        ({"reverse": "yes"}, "True or False"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        posenc.Rotary(8, **options)
