"""A user's own encoding is used as it is written, or refused."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import posenc


class OwnBias(posenc.Encoding):
    def __init__(self, of_distance):
        super().__init__()
        self.of_distance = of_distance

    def attention_bias(self, positions, key_positions=None, *, dtype=None):
        distance = (positions[:, None, :, None] - key_positions[:, None, None]).abs()
        return self.of_distance(distance)


@pytest.mark.parametrize("length", [5, 40])
def test_a_bias_in_the_dtype_of_its_positions_is_cast(length):
    q, k, v = torch.randn(3, 2, 1, length, 8)
    own, positions = OwnBias(lambda distance: -distance / 256), torch.arange(length) / 2
    assert_close(*(posenc.attention(q, k, v, e, positions) for e in (own, posenc.ALiBi(1))))


@pytest.mark.parametrize("spoil", [lambda d: d < 2, lambda d: d[..., :1] / 2, lambda d: d[0] / 2])
def test_a_bias_of_another_kind_or_shape_is_refused(spoil):
    with pytest.raises(ValueError, match=r"floating \(2 or 1, H, 5, 5\)"):
        posenc.attention(*torch.randn(3, 2, 1, 5, 8), OwnBias(spoil), causal=True)


def test_score_mod_follows_a_replaced_bias():
    class Halved(posenc.ALiBi):
        def attention_bias(self, positions, key_positions=None, *, dtype=None):
            return super().attention_bias(positions, key_positions, dtype=dtype) / 2

    assert Halved(8).score_mod(torch.arange(5))(0, *torch.tensor([0, 0, 0, 4])) == -1


def test_forward_alone_is_refused_since_no_model_would_call_it():
    with pytest.raises(TypeError, match="Define embed"):

        class Unheard(posenc.Encoding):
            def forward(self, x):
                return x + 1


@pytest.mark.parametrize("causal", [True, 1, np.True_])
def test_one_row_of_bias_serves_every_query(causal):
    """BLOOM's form of ALiBi: under a causal mask it differs by a constant in each row."""
    q, k, v = torch.randn(3, 2, 1, 9, 8)
    own = OwnBias(lambda distance: distance[:, :, :1] / 256)
    expected = posenc.attention(q, k, v, posenc.ALiBi(1), causal=True)
    assert_close(posenc.attention(q, k, v, own, causal=causal), expected)


def test_the_reference_model_takes_an_embedding_of_the_users():
    model, x = posenc.Transformer(posenc.Rotary(8), inputs=3), torch.randn(2, 5, 3)
    expected = model(x)
    model.embedding = torch.nn.Sequential(model.embedding)
    assert_close(model(x), expected)
