import shutil

import numpy as np
import pytest

import ferryman
from tests.helpers import pictures

HOSTILE = "<script>document.title='run'</script>"


@pytest.fixture(scope="module")
def report(tmp_path_factory, run):
    names = np.array([HOSTILE, "=1+1", "a very long name " * 6, "new"])
    (x, y), (u, v) = pictures(60), pictures(60, classes=4, seed=1)
    folder = tmp_path_factory.mktemp("audit")
    ferryman.audit((x, names[y]), (u // 2, names[v]), u, encoder=run, out=folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    with playwright.sync_playwright() as driver:
        try:
            chromium = driver.chromium.launch(executable_path=shutil.which("chromium"))
        except playwright.Error:
            pytest.skip("needs Chromium")
        yield chromium
        chromium.close()


def test_names_stay_text_and_nothing_is_fetched(report):
    html = report.read_text()
    assert (
        "<script" not in html
        and "&lt;script&gt;" in html
        and "http" not in html.replace("http-equiv", "")
    )
    assert "vacuous" in html and html.index("Accuracy") < html.index("Targets side by side")


@pytest.mark.parametrize(
    ("width", "scheme", "media"),
    [(1200, "light", "screen"), (360, "dark", "screen"), (720, "dark", "print")],
)
def test_in_chromium(report, browser, width, scheme, media):
    page = browser.new_page(
        viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True
    )
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.emulate_media(media=media)
    page.goto(report.as_uri())
    assert not problems and page.title() != "run" and HOSTILE in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(
        "document.images.length > 0 && [...document.images].every(i => i.naturalWidth)"
    )
    assert page.locator("svg line").count() == 6
    red = int(page.evaluate("getComputedStyle(document.body).color")[4:].split(",")[0])
    assert (red > 128) == ((scheme, media) == ("dark", "screen"))
