"""The path of a GPU's long inputs, taken on the CPU, where FlexAttention only runs forward."""

import pytest
import torch
from torch.nn.attention.flex_attention import create_block_mask, flex_attention
from torch.testing import assert_close

import posenc
from posenc.kernels import native, probation
from posenc.nn import flex, fused
from tests.nn.test_attention_paths import HEADS, build, inputs, situations

UNFUSED = "ignore:flex_attention called without torch.compile"


@pytest.fixture(autouse=True)
def _as_on_a_gpu(monkeypatch):
    monkeypatch.delenv("POSENC_NATIVE", raising=False)
    monkeypatch.setattr(native, "library", None)
    monkeypatch.setattr(fused, "_SCORES_A_BLOCK", 2000)
    monkeypatch.setattr(flex, "_DEVICES", ("cpu",))
    monkeypatch.setattr(probation, "_passed", set())
    monkeypatch.setattr(probation, "_dismissed", set())
    with torch.no_grad():
        yield


def assert_follows_the_formula(encoding, queries, keys, **options):
    tensors = [x.detach() for x in inputs(queries, keys, width=16, k_heads=2)]
    expected = posenc.attention_steps(*tensors, encoding, **options).output
    assert_close(posenc.attention(*tensors, encoding, **options), expected)


@pytest.mark.filterwarnings(UNFUSED)
@pytest.mark.parametrize("causal", [False, True])
def test_biases_and_masks_with_no_compiler(monkeypatch, causal):
    monkeypatch.setattr(flex, "_compiled", lambda: (flex_attention, create_block_mask))
    encoding, at = build("rotary+t5+alibi", 16).requires_grad_(False), torch.arange(37)
    extras = {"causal": causal, "window": 9, "softcap": 3.0, "sinks": torch.randn(HEADS)}
    for options in situations(37)[:5:2]:
        assert_follows_the_formula(encoding, 37, 37, **options, **extras)
    assert_follows_the_formula(encoding, 20, 37, positions=at[-20:], key_positions=at, **extras)
    assert len(probation._passed) == 3
    assert not probation._dismissed


@pytest.mark.slow
def test_packed_rows_with_grouped_queries_are_one_compiled_call():
    options = situations(150)[6] | {"causal": True, "window": 40}
    assert_follows_the_formula(build("alibi", 16), 150, 150, **options)
    assert probation._passed
    assert not probation._dismissed


@pytest.mark.parametrize("fault", [lambda q, *_, **__: q, lambda *_, **__: 1 / 0])
def test_if_it_fails_the_blocks_serve_after_one_warning(monkeypatch, fault):
    monkeypatch.setattr(flex, "_compiled", lambda: (fault, create_block_mask))
    with pytest.warns(UserWarning, match="FlexAttention does not work on cpu") as caught:
        [assert_follows_the_formula(build(spec, 16), 37, 37) for spec in ("alibi", "kerple")]
    assert len(caught) == 1
