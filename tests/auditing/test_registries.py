"""A check or a loader is one file and one line of its registry."""

import pkgutil

import pytest
import torch

import posenc
from posenc.api.auditing import audit_named
from posenc.auditing import checks
from posenc.auditing.checks.registry import CHECKS
from posenc.auditing.context import Check
from posenc.auditing.findings import Finding
from posenc.auditing.loaders import registry
from posenc.auditing.loaders.base import LoadedModel, Loader
from posenc.core.notes import Note
from tests.auditing import nets


def test_every_file_of_a_check_is_in_the_report():
    files = {module.name for module in pkgutil.iter_modules(checks.__path__)} - {"registry"}
    assert posenc.audit(nets.Encoder(), nets.values(), max_length=32).findings.keys() == files


def test_a_new_check_reaches_the_verdict(monkeypatch):
    def check_reach(ctx):
        return Finding("fail", f"It runs at {ctx.longest} tokens.")

    monkeypatch.setitem(CHECKS, "reach", Check(check_reach))
    report = posenc.audit(nets.Encoder(), nets.values(), max_length=64)
    assert report.findings["reach"].evidence == "It runs at 64 tokens."
    assert "Position bugs found in: reach." in repr(report)


@pytest.mark.parametrize("asks", ["wide", "own"])
def test_a_check_gets_its_own_dtype_whichever_check_asks_for_it(monkeypatch, asks):
    def check_dtype(ctx):
        return Finding("pass", "", measures={"dtype": ctx.runner.run(ctx.profile.base).dtype})

    def check_other_first(ctx):
        ctx.finding("own" if asks == "wide" else "wide")
        return check_dtype(ctx)

    for name in ("wide", "own"):
        run = check_other_first if name == asks else check_dtype
        monkeypatch.setitem(CHECKS, name, Check(run, in_own_dtype=name == "own"))
    findings = posenc.audit(nets.Decoder().bfloat16(), nets.ids(), max_length=32).findings
    assert findings["wide"].measures["dtype"] == torch.float32
    assert findings["own"].measures["dtype"] == torch.bfloat16


def test_a_new_loader_gives_the_model_its_options_and_its_notes(monkeypatch):
    def load(request):
        note = Note("Built for {length:#token}", length=request.max_length)
        return LoadedModel(nets.Tutorial(), nets.ids().T, {"time_dim": 0}, (note,))

    loader = Loader(lambda name: name.startswith("zoo/"), load)
    monkeypatch.setattr(registry, "LOADERS", [loader, *registry.LOADERS])
    report = audit_named("zoo/tutorial", text=None, dtype=None, out=None, max_length=32)
    assert (report.model, report.ok) == ("zoo/tutorial", True)
    assert report.notes[0] == "Built for 32 tokens."
