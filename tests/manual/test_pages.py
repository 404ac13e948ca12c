"""The manual's links lead somewhere, and its reference pages cover the whole interface."""

import re
from pathlib import Path

import pytest

from posenc.encodings.registry import REGISTRY
from tests import interface

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
LOCAL_LINK = re.compile(r"\]\((?!\w+:)([^)#\s]*)(?:#([^)\s]+))?\)")


def text_of(name):
    return (ROOT / name).read_text(encoding="utf-8")


def section(name, heading):
    return text_of(name).partition(f"\n{heading}\n")[2].partition("\n##")[0]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", text_of(page)), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_local_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCED.sub("", text_of(page)))
    for path, anchor in LOCAL_LINK.findall(prose):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


@pytest.mark.parametrize("name", REGISTRY)
def test_each_encoding_has_a_picture_and_a_snippet(name):
    text = section("docs/encodings.md", f"### {name}")
    assert f"images/{name}.png" in text
    assert f"posenc.{REGISTRY[name].__name__}(" in text


@pytest.mark.parametrize("name", interface.public())
def test_the_api_page_gives_each_name_with_its_true_signature(name):
    shown = re.findall(rf"`({re.escape(name)}(?:\([^`]*\))?)`", text_of("docs/api.md"))
    true = interface.heading(name)
    assert any(true.startswith(s.removesuffix("...)")) if "..." in s else s == true for s in shown)


@pytest.mark.parametrize("name", interface.commands())
def test_the_manual_gives_each_flag_of_each_command(name):
    flags = {flag for p in interface.commands()[name].params for flag in p.opts if flag[0] == "-"}
    own = section("docs/cli.md", f"## {name}")
    described = set(re.findall(r"`(--?[a-z][a-z-]*)", own))
    assert own
    assert described <= flags
    assert flags <= described | set(re.findall(r"--[a-z-]+", section("docs/data.md", "## Flags")))
