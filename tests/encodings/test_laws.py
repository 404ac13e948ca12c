"""What every encoding in the registry must do with positions, or clearly refuse.

The laws of attention are in `test_attention_laws.py`, where they run on each of its paths.
"""

import pytest
import torch
from torch.testing import assert_close

import posenc
from posenc.encodings.base import has_terms, parts_of, uses
from tests.catalogue import (
    DIM,
    UNIX,
    acts_in_attention,
    attend,
    biases,
    build,
    by_head,
    clock,
    effects,
    embeds,
    layer,
    over,
    takes_far,
    tokens,
)


def is_something(encoding):
    return embeds(encoding) or acts_in_attention(encoding)


def reads_positions(encoding):
    return is_something(encoding) and encoding.reads_positions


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
        assert torch.equal(layer(encoding, x, positions), output) != reads_positions(encoding)


@over(lambda e: takes_far(e) and reads_positions(e) and not e.reads_times)
def test_consecutive_unix_seconds_stay_apart(spec):
    encoding, seconds = build(spec), UNIX + torch.arange(1024)
    if biases(encoding):
        bias = encoding.attention_bias(seconds[-8:], seconds[-8:])[0, 0, -1]
        assert len(bias.unique()) == 8
    elif has_terms(encoding) or encoding.reads_neighbours:  # it sees only distances
        x = tokens(length=8)
        assert_close(layer(encoding, x, seconds[-8:]), layer(encoding, x))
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
        z = attend(marked, marked.flip(-1), by_head(x), encoding, counted.to(dtype), x=x)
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
    assert torch.allclose(layer(encoding, x), x) != uses(encoding, "output_term")


@over(lambda e: getattr(e, "rotary_dim", 8) == 8)
@pytest.mark.parametrize(("dim", "heads"), [(8, 4), (7, 1), (36, 6)])
def test_narrow_and_odd_sizes(spec, dim, heads):
    if dim % 2 and any(isinstance(part, posenc.Rotary) for part in build(spec).modules()):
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
        lambda: attend(h, h, h, encoding, positions),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    if "rows" not in message:
        with pytest.raises(ValueError, match=message):
            encoding.attention_bias(positions)


@over(lambda e: e.abilities.causal_only)
def test_what_is_causal_only_says_so(spec):
    x = tokens()
    with pytest.raises(ValueError, match=r"causal only.*causal=True"):
        posenc.attention(*[by_head(x)] * 3, build(spec), x=x)


@over(lambda e: list(e.parameters()))
def test_the_reference_model_trains_every_layers_parameters_and_hides_padding(spec):
    encoding, x, mask = build(spec), torch.randn(2, 6, 1), torch.arange(6).expand(2, 6) % 4 > 0
    once = len(list(encoding.parameters()))
    own = sum(len(list(part.parameters())) for part in parts_of(encoding) if part.per_layer)
    model = posenc.Transformer(encoding, layers=3, causal=True)
    assert len(list(encoding.parameters())) == once + 2 * own
    output = model(x, mask=mask, times=clock(x, None))[mask]
    other = model(x.where(mask[..., None], 9), mask=mask, times=clock(x, None))[mask]
    assert_close(output, other)
    gradients = torch.autograd.grad(output.square().sum(), list(encoding.parameters()))
    assert all(gradient.isfinite().all() for gradient in gradients)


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


@over(acts_in_attention)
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
    size = {"dim": 8, "heads": 1, "length": 2}
    encoding, x = build(f"{spec}(axes=3)", **size), torch.ones(1, 8, 8)
    codes = encoding.embed(x, cells) + encoding.rotate(x[None], x[None], cells)[0][0]
    if biases(encoding):
        codes = encoding.attention_bias(cells)[0]
    assert torch.pdist(codes[0]).min() > 0.01
    with pytest.raises(ValueError, match=r"3 axes.*posenc\.grid"):
        layer(encoding, x, heads=1)
    if spec not in ("fourier", "swin"):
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
