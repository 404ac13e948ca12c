"""Encodings by name, sums of encodings, and settings that are refused."""

import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import posenc
from posenc.encodings.registry import REGISTRY
from tests.catalogue import SPECS, build, by_head, layer, tokens

YARN = {"type": "yarn", "factor": 2, "original_max_position_embeddings": 8}


def test_each_is_public():
    assert all(getattr(posenc, kind.__name__) is kind for kind in REGISTRY.values())


def test_a_sum_does_what_each_part_does():
    parts = posenc.Sinusoidal(32), posenc.Rotary(8, 1000), posenc.ALiBi(4), posenc.Kerple(4)
    x, at = tokens(), torch.arange(6)
    h = by_head(x)
    named = build(" Sinusoidal + rotary(base=1000)+(alibi+kerple)")
    for whole in (named, parts[0] + parts[1] + parts[2] + parts[3]):
        assert_close(whole.embed(x), parts[0](x))
        assert_close(whole.rotate(h, h), parts[1].rotate(h, h))
        assert_close(whole.attention_bias(at), sum(part.attention_bias(at) for part in parts[2:]))
        assert len(list(whole.parameters())) == 2
    assert_close((parts[0] + posenc.Integer())(x), posenc.Integer()(parts[0](x)))


def test_a_sum_claims_what_all_its_parts_claim():
    both = build("rotary+t5+calendar")
    assert both.abilities == posenc.Abilities(fractional=False)
    assert both.reads_times
    assert not build("rotary+t5").reads_times
    with pytest.raises(ValueError, match="same heads"):
        posenc.ALiBi(4) + posenc.ALiBi(8)
    with pytest.raises(TypeError):
        posenc.ALiBi(4) + 1


@pytest.mark.parametrize(
    "spec",
    [
        *(spec for spec in SPECS if "+" not in spec),
        "sinusoidal(scale=0.5)",
        "time2vec(base=7)",
        "calendar(periods=[50000])",
        "rotary(base=1234567, sections=[2, 2], section_order=turns)",
        "alibi(max_bias=3)",
        "learned(length=(8, 8), prefix=2)",
        "shaw(max_distance=20, max_ahead=3, values=False)",
        "swin(continuous=True, trained_length=16)",
    ],
)
def test_the_repr_builds_the_same_encoding(spec):
    encoding, x = build(spec), tokens()
    twin = eval(f"posenc.{encoding!r}")
    twin.load_state_dict(encoding.state_dict())
    positions = posenc.grid(2, 3) if "sections" in spec else torch.arange(6) * 9
    assert torch.equal(layer(twin, x, positions), layer(encoding, x, positions))


def test_settings_survive_a_shell_that_strips_quotes():
    assert build("rotary(layout=halves)").layout == "halves"
    assert build("t5(bidirectional=false)").bidirectional is False


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("rotery", "Did you mean 'rotary'"),
        ("rotary(bas=10)", "Did you mean 'base'"),
        ("rotary(base=print('ran'))", "does not name an encoding"),
        ("rotary(8)", "does not name"),
        ("rotary(**{})", "does not name"),
        ("rotary-alibi", "does not name"),
        ("", "does not name"),
        (None, "does not name"),
        ("rotary(base=-1)", "base must be a number above 0, got -1"),
        ("rotary(scaling={'type': 'linear', 'factor': 1e-320})", "Rotary: "),
        ("rotary(base='big')", "base must be a finite number"),
        ("rotary(layout='neox')", "'interleaved'.*'halves'"),
        ("rotary(rotary_dim=10)", "at most head_dim=8, got 10"),
        ("rotary(sections=[1, 1])", "share of the 4 pairs"),
        ("rotary(sections=[2, 2], section_order=[])", "'bands' or 'turns'"),
        ("sinusoidal(scale=1e999)", "scale must be a finite number"),
        ("t5(buckets=2)", "at least 2 buckets"),
        ("kerple(kernel='gauss')", "'log' or 'power'"),
        ("alibi(directional='no')", "True or False"),
        ("alibi+alibi(heads=3)", "same heads"),
        ("calendar(dim=4)", "at least 6"),
        ("conv(groups=5)", "multiple of groups"),
        ("tupe(heads=5)", "multiple of heads"),
        ("swin(length=(4, 4), axes=3)", "one for each of 3 axes"),
        ("swin(trained_length=8)", "Only the continuous form"),
        ("learned(length=(4, 0))", "length must be a whole number"),
        ("learned(prefix=-1)", "prefix must be a whole number"),
    ],
)
def test_bad_names_and_settings(spec, message, capsys):
    with pytest.raises(posenc.InputError, match=message):
        build(spec)
    assert not capsys.readouterr().out


def test_missing_sizes_are_named():
    with pytest.raises(posenc.InputError, match="Pass length="):
        posenc.create("learned", dim=8)
    with pytest.raises(posenc.InputError, match="a dim= that it divides"):
        posenc.create("rotary", dim=34, heads=4)


@pytest.mark.parametrize(
    ("scaling", "message"),
    [
        ({"rope_type": "yran"}, "Did you mean 'yarn'"),
        ({"factor": 2}, "needs a 'rope_type'"),
        ("linear", "must be a dictionary"),
        ({"type": "linear"}, "needs 'factor'"),
        ({"type": "linear", "factor": 0}, "factor must be a number above 0, got 0"),
        ({"type": "linear", "factor": float("nan")}, "finite"),
        ({"type": "linear", "factor": 2, "facter": 2}, "Did you mean 'factor'"),
        (YARN | {"beta_fast": 0.5}, "beta_fast >= beta_slow"),
        (YARN | {"type": "llama3", "high_freq_factor": 0.5}, "at least low_freq_factor"),
        (YARN | {"type": "longrope", "short_factor": [1], "long_factor": [1]}, "needs 4 numbers"),
        ({"type": "proportional", "partial_rotary_factor": 2}, "at most 1"),
    ],
)
def test_bad_scalings(scaling, message):
    with pytest.raises(ValueError, match=message):
        posenc.Rotary(8, scaling=scaling)


def test_the_library_loads_nothing_beyond_torch_and_the_lazy_loader():
    script = """
import sys, torch
before = {name.partition(".")[0] for name in sys.modules}
import posenc
from posenc.encodings.registry import REGISTRY
encoding = posenc.create("+".join(REGISTRY), dim=32, heads=4, length=8)
posenc.from_config({"model_type": "llama", "head_dim": 8})
q = torch.ones(1, 4, 8, 8)
posenc.attention(q, q, q, encoding, causal=True, x=torch.ones(1, 8, 32))
print(*{name.partition(".")[0] for name in sys.modules} - before - sys.stdlib_module_names)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert set(done.stdout.split()) == {"posenc", "lazy_loader"}


def test_a_name_from_elsewhere_leads_to_ours():
    with pytest.raises(posenc.InputError, match="Did you mean 'rotary'"):
        posenc.create("RoPE")
