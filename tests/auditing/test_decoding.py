"""Long windows, and seeing the future."""

import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import posenc
from tests.auditing import nets
from tests.auditing.families import tiny, tokens
from tests.auditing.nets import failures, ids, values, variant


def seeing(visible):
    """A decoder whose mask is a function of how far behind each key is, and of the call."""

    def attend(self, q, k, v):
        keys = torch.arange(k.shape[2])
        behind = keys[-q.shape[2] :, None] - keys
        return scaled_dot_product_attention(q, k, v, visible(behind, q.shape[2] < k.shape[2]))

    return variant(nets.Decoder, attend=attend)(layers=1)


@pytest.mark.parametrize("window", [40, 100, 200])
@pytest.mark.parametrize("extra", [-1, 0, 1000], ids=["drops a key", "right", "forgets"])
def test_a_cache_is_followed_past_its_window(window, extra):
    model = seeing(lambda behind, cached: (behind >= 0) & (behind < window + extra * cached))
    report = posenc.audit(model, ids(), max_length=256)
    assert failures(report) == ({"cache"} if extra else set())
    if extra:
        assert report.findings["cache"].measures["token"] == window + (extra > 0)
        assert f"window of {window}" in report.findings["cache"].advice


def test_a_fault_at_one_step_alone_is_found():
    model = seeing(
        lambda behind, cached: (
            (behind >= 0) & ~((behind == 36) & (cached and behind.shape[1] == 37))
        )
    )
    assert posenc.audit(model, ids(), max_length=64).findings["cache"].measures["token"] == 37


@pytest.mark.parametrize("sized", [False, True], ids=["of 40", "as long as it is asked"])
def test_a_cache_that_is_made_beforehand_may_be_full(sized):
    class Model(nets.Decoder):
        def init_cache(self, rows, length=None):
            return torch.zeros(rows, 1, 1, int(length) if sized else 40).long(), 0

        def forward(self, tokens, cache=None):
            if cache is None:
                return super().forward(tokens)[0]
            kept, stop = cache[0], cache[1] + tokens.shape[1]
            kept[:, 0, 0, cache[1] : stop] = tokens
            logits = super().forward(kept[:, 0, 0, :stop])[0]
            return logits[:, -tokens.shape[1] :], (kept, stop)

    finding = posenc.audit(Model(layers=1), ids(), max_length=64).findings["cache"]
    assert finding.status == ("pass" if sized else "warn")
    assert ("as far as token 64" if sized else "holds 40 tokens") in finding.evidence


def test_a_scaling_that_follows_the_length_is_a_limit():
    rope = {"rope_type": "dynamic", "factor": 4.0, "rope_theta": 1e4}
    model = tiny("llama", max_position_embeddings=32, rope_parameters=rope)
    finding = posenc.audit(model, tokens(), max_length=48).findings["cache"]
    assert (finding.status, finding.measures["token"]) == ("warn", 48)


@pytest.mark.parametrize(
    ("visible", "words"),
    [
        (lambda behind, _: behind > -1000, "decodes with a cache"),
        (lambda behind, _: behind >= -1, "decodes with a cache"),
        (lambda behind, _: (behind >= 0) | (len(behind) > 64), "at 100 tokens"),
    ],
    ids=["no mask", "one ahead", "a mask of 64"],
)
def test_a_model_with_a_cache_must_not_see_the_future(visible, words):
    finding = posenc.audit(seeing(visible), ids(), max_length=100).findings["causal"]
    assert finding.status == "fail"
    assert words in finding.evidence


@pytest.mark.parametrize(("causal", "status"), [(None, "skip"), (False, "skip"), (True, "fail")])
def test_causal_states_the_intent(causal, status):
    report = posenc.audit(nets.Encoder(), values(), causal=causal, max_length=24)
    assert report.findings["causal"].status == status


def test_causal_false_excuses_a_cache():
    assert posenc.audit(
        seeing(lambda behind, _: behind < 99), ids(), causal=False, max_length=24
    ).ok


@pytest.mark.parametrize("combines", [False, True])
def test_a_padding_mask_must_not_replace_the_causal_one(combines):
    inner = nets.Decoder()

    def model(tokens, attention_mask=None):
        visible = torch.ones(tokens.shape[1], tokens.shape[1]).tril().bool()
        if attention_mask is not None:
            visible = attention_mask[:, None, None] & (visible | (not combines))
        inner.attend = lambda q, k, v: scaled_dot_product_attention(q, k, v, visible)
        return inner(tokens)[0]

    finding = posenc.audit(model, ids(), max_length=24).findings["causal"]
    assert finding.status == ("pass" if combines else "fail")
