"""report.html in a real browser."""

import shutil

import pytest

from lucid_triton.base import units
from lucid_triton.report import render

from .samples import HOSTILE, SOURCE, timed_case, timed_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
NAMES = "#cases > tbody:not([hidden]) > tr:first-child > td:first-child"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    playwright = pytest.importorskip("playwright.sync_api")
    report, folder = timed_report(), tmp_path_factory.mktemp("page")
    report.cases += map(timed_case, HOSTILE)
    render.write(report, folder)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM)
        tab, problems = browser.new_page(), []
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda message: problems.append(message.text))  # a blocked fetch is logged too
        tab.goto((folder / "report.html").as_uri())
        yield tab
        browser.close()
    assert problems == []


@pytest.fixture
def page(tab):
    tab.set_viewport_size({"width": 1280, "height": 900})
    tab.goto(tab.url.partition("#")[0])
    return tab


def test_the_headline_comes_first_then_the_losses_then_the_charts(page):
    assert page.eval_on_selector_all("section", "all => all.map(s => s.id)")[:3] == ["headline", "losses", "charts"]
    assert page.locator("#charts svg").count() == 3


def test_names_stay_text(page):
    assert page.locator(NAMES).all_text_contents()[-len(HOSTILE) :] == list(map(units.printable, HOSTILE))
    assert (page.locator("img").count(), page.title()) == (0, "lucid_triton performance: GPU")


def test_a_column_sorts_by_value_with_blanks_last(page):
    for first in ("sweep_6", "sweep_9"):
        page.locator("#cases > thead").get_by_role("button", name="time").click()
        names = page.locator(NAMES).all_text_contents()
        assert (names[0], names[-1]) == (first, "broken")


def test_filters_combine(page):
    page.get_by_label("Filter").fill("WINS rows")
    assert page.locator(NAMES).all_text_contents() == ["wins", "wins"]
    page.get_by_label("Direction").select_option("backward")
    assert page.locator("output").text_content() == "1 of 11 cases"
    page.get_by_label("Filter").fill("")
    page.get_by_label("Direction").select_option("")
    page.get_by_label("only losses").check()
    assert page.locator(NAMES).all_text_contents() == ["loses", "broken"]


def test_a_loss_opens_to_its_config_trials_and_source(page):
    page.get_by_label("Filter").fill("hides every case")
    page.locator("#losses").get_by_role("link", name="loses").click()
    case = page.locator("#case-1")
    for summary in case.locator("summary").all():
        summary.click()
    assert case.get_by_text("rows(warps=4)").is_visible()
    assert case.get_by_text("rows(warps=8)").is_visible()
    assert case.locator("pre").inner_text() == SOURCE


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_and_charts_stand_out_from_the_background(page, scheme):
    def brightness(selector, style):
        colour = page.locator(selector).first.evaluate("(e, style) => getComputedStyle(e)[style]", style)
        return sum(map(int, colour[4:-1].split(","))) / 765

    page.emulate_media(color_scheme=scheme)
    paper = brightness("body", "backgroundColor")
    assert (paper > 0.5) == (scheme == "light") and brightness("svg g path", "fill") == paper
    assert abs(brightness("h1", "color") - paper) > 0.6
    assert abs(brightness("svg text", "fill") - paper) > 0.4


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.locator("#case-0 button").click()
    page.locator("#case-0").get_by_text("Kernel source").click()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("#case-0 pre").bounding_box()["width"] < 360
    assert page.locator("#cases > thead").get_by_role("button", name="floor").bounding_box()["x"] < 300
