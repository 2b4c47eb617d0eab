"""The debrief page, in a real browser."""

import json

import pytest

from tests.browser import open_page
from tests.drills.playing import start
from tests.support import FIXTURES

MARKUP = "<img src=x onerror=alert(1)>`</svg><script>alert(2)</script>"


@pytest.mark.slow
def test_the_page_is_whole_and_markup_stays_text(blank, tmp_path):
    text = (FIXTURES / "formats" / "drill-1.toml").read_text()
    for own in ('"training"', '"A training job hangs on one chip"'):
        text = text.replace(own, json.dumps(MARKUP))
    (drill := tmp_path / "marked.toml").write_text(text)
    path = tmp_path / "debrief.html"
    assert blank(f"drill run {drill} --html {path} --no-sandbox -- echo", MARKUP).exit_code == 1
    with open_page(path) as page:
        assert page.locator("img, script").count() == 0
        assert page.inner_text("h1") == MARKUP
        assert MARKUP in page.inner_text("#timeline") and MARKUP in page.inner_text("#runs")
        assert MARKUP[:17] in page.text_content("#overview")
        assert page.inner_text("#verdict b") == "Not passed"


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1400])
def test_the_page_draws_the_cluster_and_the_spread(blank, tmp_path, width):
    blank.ok("drill run leaf-and-disk --solution --html", path := tmp_path / "debrief.html")
    with open_page(path, viewport={"width": width, "height": 900}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        roles = ("cause", "under", "job")
        assert [page.locator(f"rect.{role}-node").count() for role in roles] == [1, 4, 1]
        assert page.locator("#spread .cut").count() == page.locator("#spread .wire").count() == 2
        assert "NpuLinkDown fires node-[0-3]" in page.inner_text("#spread ul")


@pytest.mark.slow
@pytest.mark.parametrize("width", [390, 1400])
def test_the_page_draws_the_incident_and_fits_the_window(blank, tmp_path, width):
    device = start(blank, "thermal-straggler")["d"]
    blank.ok(f"repair fan -i {device}")
    blank.ok("drill check --html", path := tmp_path / "debrief.html")
    with open_page(path, viewport={"width": width, "height": 900}) as page:
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert f"on device {device}" in page.inner_text("#causes")
        assert page.locator("#deeds .action").count() == page.locator("#overview .act").count() == 1
        assert page.locator("#overview .hurt").count() == 1
        temperature = page.locator("#plots svg").first
        hot, *others = (temperature.locator(look).first for look in (".line.c0", ".line.other"))
        assert hot.bounding_box()["y"] < others[0].bounding_box()["y"] - 5
