"""report.html in Chromium, used as a reader would."""

import os
import shutil

import pytest
from sample_reports import finding, kernel

from archdiff.reports.page import page_text
from archdiff.reports.results import Report

webdriver = pytest.importorskip("selenium.webdriver")
CHROMIUM, DRIVER = shutil.which("chromium") or shutil.which("google-chrome"), shutil.which("chromedriver")
pytestmark = pytest.mark.skipif(not (CHROMIUM and DRIVER), reason="chromium and chromedriver must be on the PATH")

ODD = '</script><img src=x onerror="document.title=1"><!--'
SAMPLE = Report(
    findings=[finding(), finding("5hared", cause="runtime", known=True, ops=["Pad"])],
    kernels=[
        kernel("Conv", "float32", cases=40),
        kernel("Conv", "float16", "wrong-here", cases=8, wrong=3, findings=["3f2a9c"], detail=ODD, was="right"),
        kernel("Conv", "float16", arch="ppc64le"),
        kernel("ConvTranspose", "float32"),
        kernel("Relu", "int8", "missing-here", arch="ppc64le"),
        kernel("Pad", "float32", "wrong-everywhere"),
        kernel("Det", "float64", "unsupported"),
        kernel("Det", "float32", "untested"),
        kernel(ODD, "float32", runtime="tvm"),
    ],
)


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = CHROMIUM
    quiet = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"
    for flag in ("--headless", "--disable-gpu", "--no-first-run", *quiet, *["--no-sandbox"] * (os.geteuid() == 0)):
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(DRIVER)) as driver:
        driver.set_window_size(1280, 900)
        yield driver


@pytest.fixture
def page(browser, tmp_path):
    (tmp_path / "report.html").write_text(page_text(SAMPLE))
    browser.get((tmp_path / "report.html").as_uri())
    yield browser
    assert browser.get_log("browser") == []


def one(page, selector):
    return page.find_element("css selector", selector)


def choose(page, label):
    page.find_element("xpath", f"//*[@id='map-tools']//button[contains(., '{label}')]").click()


def shown(page):
    """What a reader sees of the grid, by the words that each square has for those who cannot."""
    script = "return [...document.querySelectorAll('.sheet button')].filter(e => e.checkVisibility()).map(e => e.title)"
    return sorted(page.execute_script(script))


def test_it_opens_on_what_is_broken_here_and_folds_the_rest_away(page):
    assert shown(page) == [
        "Conv in float16: wrong only here, changed",
        "Conv in float32: right",
        "ConvTranspose in float32: right",
        "Relu in int8: missing only here",
    ]
    assert one(page, "#finding-3f2a9c h3").location["y"] < one(page, "#map").location["y"]
    assert not one(page, "#finding-5hared h3").is_displayed()
    marks = page.find_elements("css selector", "#map-statuses button:not([data-status=changed]) .mark")
    assert len({mark.text for mark in marks}) == 6


def test_it_can_be_filtered_and_searched(page):
    choose(page, "wrong everywhere")
    assert shown(page) == ["Pad in float32: wrong everywhere"]
    choose(page, "changed")
    assert {title.partition(" ")[0] for title in shown(page)} == {"Conv"}
    choose(page, "changed")
    one(page, "#map-search").send_keys("DET conv float32")
    assert shown(page) == ["Conv in float32: right", "ConvTranspose in float32: right", "Det in float32: never tested"]
    choose(page, "ppc64le")
    assert (shown(page), one(page, "#map-grid").text) == ([], "No op matches.")


def test_a_square_tells_each_target_and_leads_to_its_finding(page):
    one(page, "#finding-3f2a9c summary").click()
    one(page, ".sheet .wrong-here").click()
    told = one(page, "#map-cell").text
    assert all(each in told for each in ("ppc64le", "wrong only here, and was right", "3 of 8 cases", ODD))
    one(page, "#map-cell a").click()
    assert one(page, "#finding-3f2a9c .graph").is_displayed() and not one(page, "#map-cell").is_displayed()
    choose(page, "tvm")
    assert shown(page) == [f"{ODD} in float32: right"] and not page.find_elements("css selector", "img")
