"""The forms of a config, and the ones that are refused."""

import copy
import json
from types import SimpleNamespace

import pytest

import posenc

LLAMA = {"model_type": "llama", "hidden_size": 64, "num_attention_heads": 4, "rope_theta": 500}
GEMMA = {"model_type": "gemma3", "text_config": {"rope_scaling": {"type": "linear", "factor": 8}}}


def test_a_dictionary_a_file_a_folder_and_an_object(tmp_path):
    file = tmp_path / "config.json"
    file.write_text(json.dumps(LLAMA), encoding="utf-8-sig")
    for config in (LLAMA, file, str(file), tmp_path, SimpleNamespace(**LLAMA)):
        assert repr(posenc.from_config(config)) == repr(posenc.Rotary(16, 500, "halves"))


def test_the_text_model_of_a_multimodal_config_which_is_left_unchanged():
    config = copy.deepcopy(GEMMA)
    full, sliding = (
        posenc.from_config(config, layer_type=f"{kind}_attention") for kind in ("full", "sliding")
    )
    assert (full.head_dim, full.base, full.frequencies[0]) == (256, 1e6, 1 / 8)
    assert (sliding.base, sliding.frequencies[0]) == (1e4, 1)
    assert config == GEMMA


def test_a_layer_without_rotation():
    config = LLAMA | {"model_type": "cohere2"}
    assert type(posenc.from_config(config, layer_type="full_attention")) is posenc.Encoding


def test_layout_serves_an_unknown_model_and_overrides_a_known_one():
    config = LLAMA | {"model_type": "new", "partial_rotary_factor": 0.5}
    encoding = posenc.from_config(config, layout="interleaved")
    assert repr(encoding) == repr(posenc.Rotary(16, 500, rotary_dim=8))
    assert posenc.from_config(LLAMA, layout="interleaved").layout == "interleaved"


@pytest.mark.parametrize(
    ("config", "options", "message"),
    [
        (LLAMA | {"model_type": "new"}, {}, "model type 'new'.*layout='halves'"),
        (LLAMA | {"model_type": None}, {}, "no model_type.*layout="),
        (GEMMA, {}, "layer_type='full_attention' or 'sliding_attention'"),
        (GEMMA, {"layer_type": "sliding"}, "Did you mean 'sliding_attention'"),
        (LLAMA, {"layer_type": "local"}, "no layer type"),
        (LLAMA, {"length": 0}, "length must be"),
        (LLAMA | {"hidden_size": None}, {}, "no hidden_size"),
        (LLAMA | {"num_attention_heads": 0}, {}, "num_attention_heads must be"),
        (LLAMA | {"rope_scaling": "yarn"}, {}, "rope_scaling must be a dictionary"),
        (LLAMA | {"rope_scaling": {"type": "warp"}}, {}, "no rotary scaling named 'warp'"),
        (LLAMA | {"rope_scaling": {"factor": 2}}, {}, "'factor'"),
        (LLAMA | {"rope_scaling": {"type": "linear", "factor": 0}}, {}, "above 0"),
        (LLAMA | {"rope_scaling": {"type": "linear", "factor": 2, "alpha": 9}}, {}, "'alpha'"),
        (LLAMA | {"model_type": "bloom"}, {"layout": "halves"}, "not one"),
        (LLAMA | {"model_type": "t5"}, {"layer_type": "cross"}, "encoder, decoder"),
        (LLAMA | {"model_type": "mpt", "attn_config": {"alibi": False}}, {}, "turns ALiBi off"),
        ("no/such-model", {}, "AutoConfig"),
        (__file__, {}, "is not JSON"),
        (7, {}, "got int"),
    ],
    ids=lambda value: "file" if value == __file__ else None,
)
def test_refusals(config, options, message):
    with pytest.raises(posenc.InputError, match=message):
        posenc.from_config(config, **options)
