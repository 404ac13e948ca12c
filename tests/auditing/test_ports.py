"""A port against its original."""

import pytest
import torch
from torch import nn
from torch.nn.functional import interpolate

import posenc
from tests.auditing import nets
from tests.auditing.families import tiny, tokens
from tests.auditing.nets import DIM, ids, sinusoid, values, variant


def compare(port, original, example, max_length=64):
    port.load_state_dict(original.state_dict())
    report = posenc.audit(port, example, reference=original, max_length=max_length)
    return report.findings["reference"]


def _interleaved(self, x, positions):
    order = torch.tensor([0, 2, 4, 6, 1, 3, 5, 7])
    return nets.Decoder.rotate(self, x[..., order], positions)[..., order.argsort()]


def _angles(change):
    return {"angles": lambda self, positions: nets.Decoder.angles(self, change(positions))}


def _forgets(self, start, length):
    return torch.arange(length) + min(start, 40)


@pytest.mark.parametrize(
    ("methods", "where", "cause"),
    [
        ({"rotate": _interleaved}, {"length": 2}, "layout differs: interleaved in the model"),
        (
            {"angles": lambda _, p: p[..., None] * 5e5 ** (-torch.arange(4) / 4)},
            {"length": 2},
            "base differs: 500,000 in the model, and 10,000 in the reference",
        ),
        (_angles(lambda p: p / 4), {"length": 2}, "scaling differs: a pair turns 0.25 times"),
        (_angles(lambda p: -p), {"length": 2}, "runs the other way"),
        (_angles(lambda p: p.clamp(max=49)), {"length": 51}, "They agree on shorter inputs"),
        (_angles(lambda p: p.clamp(max=500)), {"offset": 1000}, "They agree from the start"),
        ({"count": _forgets}, {"token": 42}, "its positions stop or wrap"),
    ],
)
def test_the_first_parting_and_its_cause(methods, where, cause):
    finding = compare(variant(nets.Decoder, **methods)(1), nets.Decoder(1), ids())
    assert finding.status == "fail"
    assert finding.measures.items() >= where.items()
    assert cause in finding.advice


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (lambda steps: sinusoid(steps + 1), "the model's are 1 ahead of the reference's"),
        (lambda steps: sinusoid(steps).unflatten(1, (2, -1)).mT.flatten(1), "layout"),
    ],
)
def test_a_table_that_differs(table, cause):
    port = variant(nets.Encoder, encode=lambda _, x: x + table(torch.arange(x.shape[1])))()
    finding = compare(port, nets.Encoder(), values(length=DIM))
    assert (finding.status, finding.measures["length"]) == ("fail", 1)
    assert cause in finding.advice


def test_a_port_whose_table_ends_sooner_is_a_limit():
    port = variant(nets.Encoder, encode=lambda _, x: x + sinusoid(torch.arange(40))[: x.shape[1]])
    finding = compare(port(), nets.Encoder(), values())
    assert finding.status == "warn"
    assert "up to 40 tokens. It raises at a length of 41" in finding.evidence


@pytest.mark.parametrize("mode", ["bicubic", "bilinear"])
def test_a_table_that_is_resized_in_another_way(mode):
    class Vision(nn.Module):
        def __init__(self, mode):
            super().__init__()
            self.patches, self.layers = nn.Conv2d(3, DIM, 4, 4), nets.torch_encoder()
            self.mode, self.table = mode, nn.Parameter(torch.randn(1, DIM, 4, 4))

        def forward(self, x):
            x = self.patches(x)
            return self.layers(
                (x + interpolate(self.table, x.shape[2:], mode=self.mode)).flatten(2).mT
            )

    finding = compare(Vision(mode), Vision("bicubic"), torch.randn(2, 3, 16, 16))
    assert finding.measures.get("size") == (None if mode == "bicubic" else "32 x 32")
    assert finding.status == ("pass" if mode == "bicubic" else "fail")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_true_port_agrees_whatever_its_arguments_are_called(dtype):
    original, inner = tiny("llama"), posenc.hf.patch(tiny("llama"))
    inner.load_state_dict(original.state_dict())
    inner.to(dtype)
    original.train()
    example = {"x": tokens(), "pos": torch.arange(16).repeat(2, 1)}

    def port(x, pos):
        return inner(x, position_ids=pos)

    report = posenc.audit(port, example, reference=original, max_length=64)
    assert report.findings["reference"].evidence == (
        "The model agrees with the reference up to 64 tokens and at offsets up to 10,000."
    )
    assert original.training


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("gpt2", "reference must be a module or a function"),
        (nn.Linear(5, 5), "The reference must take the model's example"),
        (nn.Linear(3, 5), "so that both return the same tensor"),
    ],
)
def test_a_reference_that_cannot_be_compared(reference, message):
    with pytest.raises(posenc.InputError, match=message):
        posenc.audit(nets.Encoder(), values(), reference=reference, max_length=24)
