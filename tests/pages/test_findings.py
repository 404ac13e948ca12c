"""The page of an audit, in a browser."""

import torch

import posenc
from posenc.auditing.findings import Exhibits, Finding
from posenc.pages.findings import audit_page
from tests.pages.looking import HOSTILE, flaws


def test_every_exhibit_is_drawn_whole_and_legible(visit):
    measures = {"longest": 8192, "loss": [(4096, 3.1), (8192, 9.4)]}
    findings = {"length": Finding("warn", HOSTILE, f"{HOSTILE} --max-length", measures)}
    frequencies = {
        f"_model.language_model.layers.{n}.self_attn.rotary_emb.inv_freq": (1, 0.01 / (n + 1), 0)
        for n in range(5)
    }
    bias = -torch.arange(-20, 21).abs()[:, None] * torch.linspace(0.1, 1, 32)
    scores = torch.randn(32, 32).masked_fill(torch.ones(32, 32).triu(1) > 0, torch.nan)
    words = "Layers 1 to 3, 5 and 7: position in the tokens and rotary, halves, base 10,000, causal"
    exhibits = Exhibits(torch.eye(12), bias, frequencies, ((words, scores),) * 2)
    page = visit(audit_page(posenc.AuditReport(HOSTILE, findings, (HOSTILE,), exhibits)))
    assert page.locator("svg").count() == 5
    assert page.inner_text("main").count(HOSTILE) == 4
    labels = page.locator("svg text").all_text_contents()
    assert len({label for label in labels if label.startswith("model.")}) == 5
    assert "31" in labels  # the last head
    assert flaws(page) == []
