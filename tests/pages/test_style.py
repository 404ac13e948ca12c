"""Names in scripts that Matplotlib's usual font lacks."""

import io

import matplotlib
import pytest

from posenc.guide.figures.models import recurrence
from posenc.pages.svg import inline_svg

pytestmark = pytest.mark.filterwarnings("error")


def test_a_page_keeps_them_as_text_for_the_browser_to_set(caplog):
    names = ["温度", "حرارة", "तापमान"]
    svg = inline_svg(recurrence(names), "A chain")
    assert [name for name in names if f">{name}</text>" not in svg] == []
    assert "font-family" not in svg
    assert not caplog.text


def test_a_saved_figure_takes_them_from_the_users_font():
    figure = recurrence(["a", "\ue000"])  # of Matplotlib's own fonts, the one below has it
    with pytest.warns(UserWarning, match="missing from"):
        figure.savefig(io.BytesIO())
    with matplotlib.rc_context({"font.sans-serif": ["STIXNonUnicode"]}):
        recurrence(["b", "\ue000"]).savefig(io.BytesIO())
