"""The manual's Python runs, and its links and pictures exist.

A page's ```python blocks run in order, in one namespace and an empty folder. A block that needs the
reader's own files or takes long is marked by `<!-- not run -->` above it, and is only compiled.
"""

import re
from pathlib import Path

import pytest
import torch

from posenc.encodings.registry import REGISTRY

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(<!-- not run -->\s*)?^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```|`[^`\n]*`", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]+)")

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@each_page
def test_snippets_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "docs"}
    for block in BLOCK.finditer(text):
        above = "\n" * text.count("\n", 0, block.start(2))  # so a failure gives the page's line
        code = compile(above + block[2], str(page), "exec")
        if not block[1]:
            exec(code, namespace)


@each_page
def test_local_links_lead_somewhere(page):
    targets = LOCAL_LINK.findall(CODE.sub("", page.read_text(encoding="utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("name", REGISTRY)
def test_each_encoding_has_a_picture_and_a_snippet(name):
    text = (ROOT / "docs" / "encodings.md").read_text(encoding="utf-8")
    section = text.partition(f"\n### {name}\n")[2].partition("\n#")[0]
    assert f"images/{name}.png" in section
    assert f"posenc.{REGISTRY[name].__name__}(" in section
