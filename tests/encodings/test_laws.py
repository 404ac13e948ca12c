"""What every encoding in the registry must do with positions, or clearly refuse.

The laws of attention are in `test_attention_laws.py`, where they run on each of its paths.
"""

import pytest
import torch
from torch.testing import assert_close

import posenc
from tests.catalogue import (
    DIM,
    UNIX,
    biases,
    build,
    by_head,
    clock,
    effects,
    embeds,
    layer,
    over,
    rotates,
    takes_far,
    tokens,
)


def is_something(encoding):
    return embeds(encoding) or rotates(encoding) or biases(encoding)


@over()
@pytest.mark.parametrize(
    ("ability", "offset"), [("fractional", 2.5), ("negative", -3), ("unbounded", UNIX)]
)
def test_each_kind_of_position_is_used_or_refused(spec, ability, offset):
    encoding, x = build(spec), tokens()
    positions = torch.arange(6, dtype=torch.float64) + offset
    if not getattr(encoding.abilities, ability):
        with pytest.raises(ValueError, match=rf"got {offset}\b.*\. \w"):  # the value, then a fix
            layer(encoding, x, positions)
        return
    output = layer(encoding, x, positions)
    assert output.isfinite().all()
    if ability != "unbounded" or takes_far(encoding):
        positions[0] += 0.25 if ability == "fractional" else -1
        assert torch.equal(layer(encoding, x, positions), output) != is_something(encoding)


@over(lambda e: takes_far(e) and is_something(e) and not e.reads_times)
def test_consecutive_unix_seconds_stay_apart(spec):
    encoding, seconds = build(spec), UNIX + torch.arange(1024)
    if biases(encoding):
        bias = encoding.attention_bias(seconds[-8:], seconds[-8:])[0, 0, -1]
        assert len(bias.unique()) == 8
    else:
        marked, q, _ = effects(encoding, torch.ones(1, 1024, DIM), seconds)
        assert len(torch.cat((marked[0], q[0, 0]), dim=1).unique(dim=0)) == 1024


@over()
def test_positions_mean_the_same_in_any_form(spec):
    encoding, x, counted = build(spec), tokens(), torch.arange(6)
    expected = layer(encoding, x)
    forms = [counted, counted[None], counted.expand(2, 6), counted[None, :, None]]
    for positions in forms:
        if positions.ndim < 3 or not encoding.reads_times:
            assert_close(layer(encoding, x, positions), expected)
    for dtype in (torch.uint8, torch.int32, torch.bfloat16, torch.float64):
        marked = by_head(encoding.embed(x, counted.to(dtype), times=clock(x, counted)))
        z = posenc.attention(marked, marked.flip(-1), by_head(x), encoding, counted.to(dtype))
        assert_close(z, by_head(expected))


@over()
def test_codes_depend_on_the_length_only_where_declared(spec):
    encoding, x = build(spec), tokens(length=40)
    same = torch.allclose(
        layer(encoding, x, causal=True)[:, :5], layer(encoding, x[:, :5], causal=True), atol=1e-5
    )
    assert same == encoding.abilities.length_independent


@over()
def test_no_tokens_and_one_token(spec):
    encoding = build(spec)
    assert layer(encoding, tokens(length=0), causal=True).shape == (2, 0, DIM)
    assert layer(encoding, tokens(batch=0)).shape == (0, 6, DIM)
    x = tokens(length=1)
    assert_close(layer(encoding, x), x)


@over(lambda e: getattr(e, "rotary_dim", 8) == 8)
@pytest.mark.parametrize(("dim", "heads"), [(8, 4), (7, 1), (36, 6)])
def test_narrow_and_odd_sizes(spec, dim, heads):
    if dim % 2 and rotates(build(spec)):
        with pytest.raises(ValueError, match=r"must be even.*got 7"):
            build(spec, dim=dim, heads=heads)
        return
    x = tokens(dim=dim)
    output = layer(build(spec, dim=dim, heads=heads), x, heads=heads)
    assert output.shape == x.shape
    assert output.isfinite().all()


@over()
@pytest.mark.parametrize(
    ("positions", "message"),
    [
        (torch.arange(8), r"got \(8,\) for 2 rows of 6 tokens. Pass \(6,\)"),
        (torch.zeros(3, 6), r"got \(3, 6\) for 2 rows"),
        (torch.zeros(1, 1, 6, 1), r"must be \(T,\), \(B, T\)"),
        (torch.tensor([0, 1, torch.nan, 3, 4, 5]), "must be finite, got nan"),
        (torch.tensor([0, 1, 2, 3, 4, -torch.inf]), "must be finite, got -inf"),
        (torch.ones(6, dtype=torch.bool), "integer or floating"),
        ([0, 1, 2, 3, 4, 5], "must be a tensor"),
    ],
)
def test_bad_positions_are_refused_by_every_method(spec, positions, message):
    encoding, x = build(spec), tokens()
    h = by_head(x)
    for call in (
        lambda: encoding.embed(x, positions, times=clock(x, None)),
        lambda: encoding.rotate(h, h, positions),
        lambda: encoding.rotate(h, h, torch.arange(6), positions),
        lambda: posenc.attention(h, h, h, encoding, positions),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    if "rows" not in message:
        with pytest.raises(ValueError, match=message):
            encoding.attention_bias(positions)


@over()
def test_bad_tensors_are_refused(spec):
    encoding = build(spec)
    with pytest.raises(ValueError, match="must be floating"):
        layer(encoding, tokens().long())
    with pytest.raises(ValueError, match=r"must be \(B, T, D\), batch first"):
        encoding.embed(torch.randn(6, DIM))
    if is_something(encoding) and getattr(encoding, "dim", DIM) is not None:
        with pytest.raises(ValueError, match=r"build (it|the encoding) with"):
            layer(encoding, tokens(dim=48), heads=3)


@over(lambda e: rotates(e) or biases(e))
def test_calling_what_acts_inside_attention_says_what_to_call(spec):
    with pytest.raises(TypeError, match=r"posenc\.attention"):
        build(spec)(tokens())


@over(is_something)
def test_a_grid_is_used_on_every_axis_or_refused(spec):
    cells, x = posenc.grid(2, 2, 2), torch.ones(1, 8, DIM)
    with pytest.raises(ValueError, match=r"one axis|one entry of times"):
        layer(build(spec), x, cells)
    if not build(spec).abilities.several_axes or "(" in spec:
        return
    size = {"dim": 8, "heads": 1}
    encoding, x = build(f"{spec}(axes=3)", **size), torch.ones(1, 8, 8)
    codes = encoding.embed(x, cells) + encoding.rotate(x[None], x[None], cells)[0][0]
    assert torch.pdist(codes[0]).min() > 0.01
    with pytest.raises(ValueError, match=r"3 axes.*posenc\.grid"):
        layer(encoding, x, heads=1)
    if spec != "fourier":
        with pytest.raises(ValueError, match="at least 10"):
            build(f"{spec}(axes=5)", **size)


def test_a_table_says_where_it_ends():
    with pytest.raises(ValueError, match="whole positions 0 to 63, got 64"):
        build("learned")(tokens(length=65))
    with pytest.raises(ValueError, match="whole positions 0 to 7, got 8"):
        posenc.Binary(3).table(9)


@over()
def test_gradients(spec):
    encoding = build(spec, dim=8, heads=1 if "rotary_dim" in spec else 2).double()
    heads = 1 if "rotary_dim" in spec else 2
    x = tokens(1, 3, torch.float64, dim=8).requires_grad_()
    positions = torch.tensor([1.0, 2, 5], dtype=torch.float64)
    positions.requires_grad_(encoding.abilities.fractional and not (encoding.reads_times))

    def run(x, positions, *weights):  # gradcheck nudges the weights in place
        return layer(encoding, x, positions, heads=heads, causal=True)

    assert torch.autograd.gradcheck(run, (x, positions, *encoding.parameters()), fast_mode=True)


@over(lambda e: list(e.parameters()))
def test_every_parameter_trains(spec):
    encoding = build(spec)
    layer(encoding, tokens()).square().sum().backward()
    for name, weight in encoding.named_parameters():
        assert weight.grad.isfinite().all(), name
        assert weight.grad.any(), name
