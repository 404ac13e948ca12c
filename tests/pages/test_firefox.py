"""The checks of layout and keyboard again, in Firefox. Playwright cannot drive a stock build."""

import socket

import pytest
from marionette_driver.keys import Keys
from marionette_driver.marionette import Marionette
from marionette_driver.wait import Wait

import posenc
from tests.pages.looking import flaws, installed, keyboard_flaws


class Page:
    """As much of Playwright's page as those checks use. A frame, unlike a window, can be narrow."""

    def __init__(self, driver, html, folder):
        self.driver = driver
        self.keyboard = self
        (folder / "page.html").write_text(html, encoding="utf-8")
        (outer := folder / "outer.html").write_text('<iframe src="page.html"></iframe>')
        driver.navigate(outer.as_uri())

    def set_viewport_size(self, size):
        self.driver.switch_to_frame()
        sized = "Object.assign(document.querySelector('iframe'), arguments[0]).focus()"
        self.driver.execute_script(sized, [size])
        self.driver.switch_to_frame(0)
        Wait(self.driver, 30).until(lambda _: self.evaluate("() => innerWidth") == size["width"])

    def evaluate(self, function):
        return self.driver.execute_script(f"return ({function})()", sandbox=None)

    def press(self, name):
        keys = [getattr(Keys, key.upper()) for key in name.split("+")]
        strokes = self.driver.actions.sequence("key", "keyboard")
        for key in keys:
            strokes.key_down(key)
        for key in reversed(keys):
            strokes.key_up(key)
        strokes.perform()


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    program = installed("firefox-esr", "firefox")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log = str(tmp_path_factory.mktemp("firefox") / "log")
    driver = Marionette(bin=program, headless=True, port=port, gecko_log=log)
    driver.start_session()
    driver.set_window_rect(width=1400, height=1100)
    yield driver
    driver.cleanup()


@pytest.mark.parametrize("kind", ["guide", "report"])
@pytest.mark.slow
def test_the_page_is_legible_and_works_by_keyboard(kind, driver, runs, tmp_path):
    report = runs["forecast"].path / "report.html"
    html = posenc.explain().html if kind == "guide" else report.read_text(encoding="utf-8")
    page = Page(driver, html, tmp_path)
    assert flaws(page) == []
    assert keyboard_flaws(page) == []
