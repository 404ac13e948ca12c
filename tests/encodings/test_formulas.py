"""Each encoding against its formula, written out again one number at a time."""

import datetime as dt
import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import posenc

F64 = torch.float64


def numbers(rows):
    return torch.tensor(rows, dtype=F64)


def shaken(encoding):
    encoding = encoding.double().requires_grad_(False)
    for weight in encoding.parameters():
        weight.add_(torch.randn_like(weight) / 3)
    return encoding


def assert_bias_is(encoding, formula, positions=(0, 1, 2.5, 40, 900)):
    heads = range(encoding.heads)
    expected = [[[float(formula(h, i, j)) for j in positions] for i in positions] for h in heads]
    assert_close(encoding.attention_bias(numbers(positions), dtype=F64)[0], numbers(expected))


def test_the_three_counters():
    assert posenc.Integer().table(3).tolist() == [[0], [1], [2]]
    assert posenc.Fraction().table(np.int64(4)).tolist() == [[0], [0.25], [0.5], [0.75]]
    assert posenc.Binary(3).table(5)[3:].tolist() == [[1, 1, 0], [0, 0, 1]]
    assert posenc.Integer(scale=0.5)(torch.ones(1, 2, 2)).tolist() == [[[1, 1], [1.5, 1.5]]]


def test_tape_is_the_sinusoid_slowed_by_length_over_width():
    assert torch.equal(posenc.TAPE(16, 16).table(30), posenc.Sinusoidal(16).table(30))
    assert_close(posenc.TAPE(16, 64).table(30), posenc.Sinusoidal(16).table(torch.arange(30) / 4))


@pytest.mark.parametrize("layout", ["interleaved", "halves"])
@pytest.mark.parametrize("cosine_first", [False, True])
@pytest.mark.parametrize(("dim", "endpoint"), [(12, False), (13, True)])
def test_one_matrix_shifts_every_position(layout, cosine_first, dim, endpoint):
    encoding = posenc.Sinusoidal(dim, layout=layout, cosine_first=cosine_first, endpoint=endpoint)
    at = torch.arange(200.0)
    for k in (1, 7, -3, 2.5):
        assert_close(encoding.table(at) @ encoding.shift_matrix(k).T, encoding.table(at + k))


def test_each_axis_has_a_band_with_all_the_frequencies():
    cells = posenc.grid(3, 4)
    rows, columns = cells[0].T
    flat, line = posenc.Sinusoidal(16, axes=2), posenc.Sinusoidal(8)
    assert_close(flat.table(cells)[0], torch.cat((line.table(rows), line.table(columns)), dim=1))
    moved = flat.table(cells + torch.tensor([2, -1]))
    assert_close(flat.table(cells) @ flat.shift_matrix((2, -1)).T, moved)
    q = torch.randn(1, 2, 12, 16)
    halves = zip(q.chunk(2, dim=-1), (rows, columns), strict=True)
    expected = torch.cat([posenc.Rotary(8).rotate(x, x, at)[0] for x, at in halves], dim=-1)
    assert_close(posenc.Rotary(16, axes=2).rotate(q, q, cells)[0], expected)


@pytest.mark.parametrize("order", ["bands", "turns"])
def test_sections_are_plain_rotary_on_text(order):
    q, at = torch.randn(1, 2, 5, 16), torch.arange(5)
    sectioned = posenc.Rotary(16, sections=(4, 2, 2), section_order=order)
    for positions in (at, at[None, :, None].expand(1, 5, 3)):
        assert_close(sectioned.rotate(q, q, positions), posenc.Rotary(16).rotate(q, q))


def test_ntk_scaling_raises_the_base():
    scaled = posenc.Rotary(16, scaling={"type": "ntk", "factor": 4})
    assert scaled.frequencies == pytest.approx(posenc.Rotary(16, 1e4 * 4 ** (16 / 14)).frequencies)


def test_rotation_of_tensors_with_any_strides():
    encoding, storage = posenc.Rotary(8), torch.randn(400)
    for q in (storage[1:49], storage[:96:2]):
        for view in (q.view(1, 2, 3, 8), q.view(1, 8, 3, 2).transpose(1, 3)):
            copy = view.clone(memory_format=torch.contiguous_format)
            assert_close(encoding.rotate(view, view), encoding.rotate(copy, copy))


@pytest.mark.parametrize("layout", ["interleaved", "halves"])
def test_every_kind_of_gradient_of_a_rotation(layout):
    def rotated(q):
        out = posenc.Rotary(4, layout=layout).rotate(q, q)[0].mul_(2)
        return torch.cat((q.new_ones(1), out.flatten()))  # its gradient starts at an odd address

    q = torch.randn(1, 2, 3, 4, dtype=F64, requires_grad=True)
    assert torch.autograd.gradcheck(rotated, q, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(rotated, q)
    batched = torch.autograd.functional.jacobian(rotated, q, vectorize=True)
    assert_close(torch.func.jacrev(rotated)(q), batched)


def test_xpos_scores():
    (q, k), m, n = torch.randn(2, 8, dtype=F64), 700, 30
    expected = 0
    for i in range(4):
        hands = complex(*q[2 * i : 2 * i + 2]) * complex(*k[2 * i : 2 * i + 2]).conjugate()
        angle, zeta = (m - n) * 10000 ** (-i / 4), (i / 4 + 0.4) / 1.4
        rotated = hands * complex(math.cos(angle), math.sin(angle))
        expected += rotated.real * zeta ** ((m - n) / 512)
    q, k = q.view(1, 1, 1, 8), k.view(1, 1, 1, 8)
    for centre in (0, 10**9):
        at = torch.tensor([[m], [n]]) + centre
        rotated_q, rotated_k = posenc.XPos(8, centre=centre).rotate(q, k, *at)
        assert float((rotated_q * rotated_k).sum()) == pytest.approx(expected, abs=1e-6)


def test_alibi_slopes_for_twelve_heads():
    exponents = [*range(1, 9), 0.5, 1.5, 2.5, 3.5]
    assert_bias_is(posenc.ALiBi(12), lambda h, i, j: -(2 ** -exponents[h]) * abs(i - j))


@pytest.mark.parametrize("heads", [1, 4])
def test_directional_alibi_sees_time_reversed_and_is_alibi_when_causal(heads):
    plain, directional = posenc.ALiBi(heads), posenc.ALiBi(heads, directional=True)
    x = torch.randn(1, heads, 30, 8)

    def blind_to_reversal(encoding):
        back = x.flip(2)
        forwards = posenc.attention(x, x, x, encoding)
        return torch.allclose(
            posenc.attention(back, back, back, encoding).flip(2), forwards, atol=1e-5
        )

    assert blind_to_reversal(plain)
    assert not blind_to_reversal(directional)
    assert_close(*(posenc.attention(x, x, x, e, causal=True) for e in (plain, directional)))


def test_kerple():
    log, power = shaken(posenc.Kerple(3)), shaken(posenc.Kerple(3, kernel="power"))
    r1, r2 = log.strength.exp(), log.shape.exp()
    assert_bias_is(log, lambda h, i, j: -r1[h] * math.log(1 + r2[h] * abs(i - j)))
    r1, r2 = power.strength.exp(), 2 * power.shape.sigmoid()
    assert_bias_is(power, lambda h, i, j: -r1[h] * abs(i - j) ** r2[h])


def test_kerples_root_gives_positions_a_gradient():
    root, positions = posenc.Kerple(1, kernel="power"), torch.tensor([0.0, 4], requires_grad=True)
    root.load_state_dict({"strength": torch.zeros(1), "shape": torch.tensor([0.25]).logit()})
    root.attention_bias(positions).sum().backward()  # -2 sqrt(p1 - p0)
    assert_close(positions.grad, torch.tensor([0.5, -0.5]))


def test_fire():
    fire = shaken(posenc.FIRE(2))
    c, threshold = fire.log_gains.exp() * numbers([0.1, 512])

    def formula(head, i, j):
        share = math.copysign(math.log(c * abs(i - j) + 1), i - j)
        share /= math.log(c * max(threshold, i) + 1)
        return fire.outer_weight[head] @ (fire.inner_weight * share + fire.inner_bias).relu()

    assert_bias_is(fire, formula)


def test_time2vec():
    encoding, t = shaken(posenc.Time2Vec(5)), 17.5
    starts = numbers([0.01, 1, 1, 100**-0.4, 100**-0.4])
    line, *angles = (starts * (1 + encoding.stretch) * t + encoding.phase).tolist()
    expected = numbers([[line, *map(math.sin, angles)]])
    assert_close(encoding.table(numbers([t]), dtype=F64), expected)


def test_fourier_features():
    encoding, point = shaken(posenc.Fourier(6, axes=2, gamma=3)), numbers([4, -1.5])
    angles = encoding.frequencies / 3 @ point
    features = torch.cat((angles.cos(), angles.sin())) / math.sqrt(6)
    hidden = torch.nn.functional.gelu(encoding.inner_weight @ features + encoding.inner_bias)
    assert_close(encoding.table(point[None, None], dtype=F64)[0, 0], encoding.outer_weight @ hidden)


def test_calendar_reads_the_hour_the_weekday_and_the_season():
    dates = [dt.datetime(2024, 3, 7, 6), dt.datetime(2024, 3, 14, 6), dt.datetime(1824, 3, 7, 18)]
    times = posenc.timestamps(dates, unit="1s", origin="1970-01-01")
    first, next_week, long_ago = posenc.Calendar(8)(torch.zeros(1, 3, 8), times=times)[0]
    assert_close(first[[0, 1, 6, 7]], torch.tensor([1, 0, 0, -0.5]))  # 6:00, and its harmonic
    assert_close(next_week[:4], first[:4])
    assert_close(long_ago[:2], -first[:2])
    assert (long_ago - first)[4:6].norm() < 0.03 < (next_week - first)[4:6].norm()
    with pytest.raises(ValueError, match="Pass times="):
        posenc.Calendar(8)(torch.zeros(1, 3, 8))
    with pytest.raises(ValueError, match="milliseconds"):
        posenc.Calendar(8)(torch.zeros(1, 3, 8), times=times * 1000)
