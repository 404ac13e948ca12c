"""An encoding says which positions it reaches, and refuses exactly the others."""

import pytest
import torch

import posenc
from posenc.core import backend
from posenc.kernels import memo
from tests.catalogue import SPECS, UNIX, attend, build, by_head, tokens

MORE = [
    "binary(dim=32)",
    "rotary(axes=2)",
    "rotary(sections=[2, 2])",
    "rotary(base=0.01)",
    "sinusoidal(axes=2)",
    "fourier(axes=2)",
    "tape(length=4)",
    "xpos(centre=50000)",
    "learned+alibi",
    "learned(length=(8, 64), prefix=1)",
    "swin(axes=2)",
]
# Where the encodings above end. Each is tried, and so is the position after it.
ENDS = [63, 255, 2266, 31161, 81161, 2**16, 2**29, 2**32 - 1, 2**32, 2**40]
STARTS = [0, -1, 0.5, -0.5, UNIX, 1e300, torch.nan, torch.inf, *ENDS, *(end + 1 for end in ENDS)]


def candidates():
    for value in STARTS:
        kind = torch.long if isinstance(value, int) else torch.float64
        for row in ([value], [0, value], [-value, value]):
            positions = torch.tensor(row, dtype=kind)
            yield from (
                positions,
                positions.expand(2, -1),
                positions[None, :, None].repeat(1, 1, 2),
            )
    yield from (torch.zeros(0), torch.zeros(1, 2, 1), torch.zeros(1, 2, 3), torch.arange(3.0))


def runs(encoding, positions):
    x = tokens(length=positions.shape[positions.ndim > 1])
    try:
        h = by_head(encoding.embed(x, positions, times=torch.full(x.shape[1:2], UNIX)))
        attend(h, h, h, encoding, positions)
    except ValueError:
        return False
    return True


def check_law(encoding):
    answers = [(p, encoding.reaches(p), runs(encoding, p)) for p in candidates()]
    assert [(p, said) for p, said, ran in answers if said is not ran] == []
    assert {said for _, said, _ in answers} == {True, False}


@pytest.mark.parametrize("spec", [*SPECS, *MORE])
def test_it_reaches_exactly_what_it_does_not_refuse(spec):
    check_law(build(spec))


@pytest.mark.parametrize("spec", ["time2vec", "fourier", "rotary", "xpos"])
def test_also_on_a_device_without_float64(spec, monkeypatch):
    monkeypatch.setattr(backend, "_WITHOUT_FLOAT64", ("cpu",))
    monkeypatch.setattr(memo, "_LARGE_BYTES", 0)  # tables made here must not serve other tests
    encoding = build(spec)
    for end in ENDS:
        for positions in torch.tensor([[end], [end + 1]]):
            assert encoding.reaches(positions) == runs(encoding, positions)


def test_also_under_autocast_to_float16():
    with torch.autocast("cpu", torch.float16):
        check_law(build("xpos"))


def test_what_is_not_positions_is_refused():
    with pytest.raises(ValueError, match="must be a tensor"):
        build("learned").reaches([0, 1])


class Holder(posenc.Encoding):
    def __init__(self, *held):
        super().__init__()
        self.held = torch.nn.ModuleList(held)


def test_a_subclass_answers_from_its_abilities():
    class Counting(posenc.Encoding):
        abilities = posenc.Abilities(fractional=False, negative=False)

    asked = [torch.arange(3.0), torch.tensor([0.5]), torch.tensor([-1]), posenc.grid(2, 2)]
    assert [Counting().reaches(positions) for positions in asked] == [True, False, False, False]


def test_a_subclass_answers_for_the_encodings_that_it_holds():
    holder = Holder(posenc.Learned(8, 4), posenc.Learned(8, 6))
    assert holder.reaches(torch.arange(4))
    assert not holder.reaches(torch.arange(5))
    assert holder.reaches(posenc.grid(2, 2))  # a table for each axis


def test_an_answer_of_the_users_stands_in_a_sum_and_inside_another():
    class Clamping(Holder):
        def reaches(self, positions):
            return bool((positions < 100).all())

    own = Clamping(posenc.Learned(8, 4))
    for encoding in (own + posenc.ALiBi(2), Holder(own)):
        assert encoding.reaches(torch.arange(100))
        assert not encoding.reaches(torch.arange(101))
