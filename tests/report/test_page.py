import re

import numpy as np
import pytest

import ferryman
from ferryman.report.quantities import GLOSSARY
from tests.helpers import pictures

HOSTILE = "<script>document.title='run'</script>"
NAMES = np.array([HOSTILE, "=1+1", "a very long name " * 6, "new"])


@pytest.fixture(scope="module")
def report(tmp_path_factory, run):
    (x, y), (u, v) = pictures(60), pictures(60, classes=4, seed=1)
    folder = tmp_path_factory.mktemp("audit")
    targets = (u // 2, NAMES[v]), u
    ferryman.audit((x, NAMES[y]), *targets, encoder=run, fail_under=0.5, out=folder)
    return folder / "report.html"


@pytest.fixture(scope="module")
def history(tmp_path_factory, run):
    (x, y), folder = pictures(90), tmp_path_factory.mktemp("monitor")
    ferryman.monitor.start((x, NAMES[y]), encoder=run, out=folder)
    for day, gain in enumerate((1, 0.3, 0), 1):
        batch = np.uint8(gain * pictures(30, seed=day)[0])
        ferryman.monitor.add(folder, batch, name=f"{HOSTILE} {day}", date=f"2026-03-0{day}")
    return ferryman.monitor.show(folder).out


@pytest.fixture(params=["report", "history"])
def file(request):
    return request.getfixturevalue(request.param)


def test_names_stay_text_and_nothing_is_fetched(file):
    html = re.sub(r"base64,[^\")]+|http-equiv", "", file.read_text())
    assert "<script" not in html and "&lt;script&gt;" in html and "http" not in html


def test_the_audit_opens_with_one_verdict_and_folds_the_bounds_away(report, browser):
    page = browser.new_page(offline=True)
    page.goto(report.as_uri())
    card = page.locator(".verdict")
    assert card.count() == 1 and card.locator("tr").count() == 3
    assert all(fact in card.inner_text() for fact in ("Classifier", "Date", "16 px", "50.0%"))
    assert "vacuous" in report.read_text() and "vacuous" not in page.inner_text("body")
    assert page.locator("svg.map line").count() == 6


def test_each_technical_quantity_is_explained_where_it_is_shown(report, browser):
    page = browser.new_page(offline=True)
    page.goto(report.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    text = page.inner_text("body")
    for key, (label, explanation) in GLOSSARY.items():
        assert label in text and f"{explanation} {key}" in text, key
    assert not re.search(
        r"mean shift|\bfloor\b|hull residual|DM's certificate", text.replace("-mean", ""), re.I
    )


def test_the_history_has_a_point_and_a_fold_for_each_batch(history, browser):
    page = browser.new_page(offline=True)
    page.goto(history.as_uri())
    assert "the feed is broken" in page.inner_text(".lead")
    assert page.locator(".trend circle").count() == page.locator("details").count() == 3
    assert page.locator("details[open]").count() == 1


def test_a_link_shows_the_title_of_its_section_and_the_threshold_is_drawn(report, browser):
    page = browser.new_page(offline=True, viewport={"width": 1000, "height": 400})
    page.goto(report.as_uri())
    assert page.locator(".verdict .gate").count() == 2
    page.click("a[href='#target-1']")
    assert 0 <= page.locator("summary").first.bounding_box()["y"] < 100


def test_a_good_day_does_not_hide_the_bad_ones_before_it(tmp_path, run, browser):
    ferryman.monitor.start(pictures(90), encoder=run, out=tmp_path)
    for day, gain in enumerate((0, 0, 1), 1):
        batch = np.uint8(gain * pictures(30, seed=day)[0] + day)
        ferryman.monitor.add(tmp_path, batch, name=f"day {day}", date=f"2026-03-0{day}")
    page = browser.new_page(offline=True)
    page.goto(ferryman.monitor.show(tmp_path).out.as_uri())
    card = page.inner_text(".verdict")
    assert "No alert" in card and "2 of the 2 batches before this one raised an alert" in card
    assert page.locator(".targets a").all_inner_texts() == ["day 2", "day 1"]


@pytest.mark.parametrize(
    ("width", "scheme", "media"),
    [(1200, "light", "screen"), (360, "dark", "screen"), (720, "dark", "print")],
)
def test_in_chromium(file, browser, width, scheme, media):
    page = browser.new_page(
        viewport={"width": width, "height": 800}, color_scheme=scheme, offline=True
    )
    problems = []
    page.on("console", lambda message: problems.append(message.text))
    page.emulate_media(media=media)
    page.goto(file.as_uri())
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert not problems and page.title() != "run" and HOSTILE in page.inner_text("body")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not page.evaluate(
        "[...document.querySelectorAll('table')]"
        ".some(table => table.scrollWidth > table.parentNode.clientWidth + 1)"
    )
    assert page.evaluate(
        "document.images.length > 0 && [...document.images].every(i => i.naturalWidth)"
    )
    red = int(page.evaluate("getComputedStyle(document.body).color")[4:].split(",")[0])
    assert (red > 128) == ((scheme, media) == ("dark", "screen"))
