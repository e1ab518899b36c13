"""The page's jobs, by keyboard alone."""

import json
from pathlib import Path

import pytest

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
HOSTILE = "<img src=x onerror=document.title=1>"


@pytest.fixture
def tab(browser):
    problems, pages = [], []

    def opened(served, view="label", **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda told: "Policy" in told.text and problems.append(told.text))
        page.on("request", lambda r: r.url.startswith(served.origin) or problems.append(r.url))
        page.goto(f"{served.address}#{view}")
        expect(page.locator("#count")).to_contain_text("labelled")
        return page

    yield opened
    for page in pages:
        page.close()
    assert not problems


def start_with(count, wrong=(), names=("ant", "bee", "cat")):
    rows = (f"{i:03}.png,{names[(i + (i in wrong)) % 3]}\n" for i in range(count) if names[i % 3])
    Path("labels.csv").write_text("id,label\n" + "".join(rows))


def shown(page):
    return page.locator("img.large").get_attribute("alt")


def labelled(page, count):
    expect(page.locator("#count")).to_contain_text(f"{count} of 150")


def type_in(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_a_whole_session(serve, tab):
    page = tab(served := serve())
    keys, blind = {}, 0
    for count in range(1, 49):
        name = served.truth(image := shown(page))
        if "drawn at random" in page.inner_text("main"):
            blind += 1
            assert page.locator("main button").all_inner_texts() == ["Skip →"]
        if name in keys:
            page.keyboard.press(keys[name])
        else:
            type_in(page, name)
            keys[name] = str(len(keys) + 1)
        labelled(page, count)
        assert served.saved()[image] == name
    expect(page.locator("#accuracy")).to_contain_text("probably")
    expect(page.locator("#accuracy svg")).to_be_visible()
    assert 5 <= blind <= 8

    page.keyboard.press("[")
    expect(page.locator("main")).to_contain_text("not saved yet")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("It is saved")
    assert len(Path("labels-model/predictions.csv").read_text().splitlines()) == 151
    page.get_by_text("Stop labelling").press("Enter")
    expect(page.locator("#notices")).to_contain_text("Finished")
    assert json.loads(served.process.communicate(timeout=30)[0])["n_labelled"] == 48


def test_skipped_random_images_are_shown_beside_the_accuracy(serve, tab):
    start_with(30)
    page = tab(served := serve())
    page.get_by_label("Show only random images").press("Space")
    expect(page.locator("main")).to_contain_text("drawn at random")
    for turn in range(10):
        image = shown(page)
        page.keyboard.press("ArrowRight" if turn < 3 else str(int(image[:3]) % 3 + 1))
        expect(page.locator("img.large")).not_to_have_attribute("alt", image)
    expect(page.locator("#accuracy")).to_contain_text("You skipped 3 other random images")
    served.act("close")
    assert json.loads(served.process.communicate(timeout=30)[0])["n_passed_over"] == 3


def test_suggestion_completion_skip_and_undo_through_a_reload(serve, tab):
    start_with(9, names=("giraffe", "bee", "cat"))
    page = tab(served := serve())
    first = shown(page)
    type_in(page, "girafe")
    labelled(page, 10)
    assert served.saved()[first] == "giraffe"
    second = shown(page)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#count")).to_contain_text("1 skipped")
    page.reload()
    labelled(page, 10)
    for image in (second, first):
        page.keyboard.press("Backspace")
        expect(page.locator("img.large")).to_have_attribute("alt", image)
    assert first not in served.saved()
    page.keyboard.press("Enter")
    labelled(page, 10)
    assert served.saved()[first] == served.truth(first).replace("ant", "giraffe")


def test_a_grid_confirms_many_but_for_those_that_are_unselected(serve, tab):
    start_with(9)
    page = tab(served := serve(), "grid")
    expect(page.locator(".card").first).to_be_visible()
    images = [card.get_attribute("title") for card in page.locator(".card").all()]
    for key in ("ArrowRight", "ArrowRight", "Space", "Enter"):
        page.keyboard.press(key)
    labelled(page, 9 + len(images) - 1)
    saved = served.saved()
    assert images[1] not in saved and all(served.truth(i) == name for i, name in saved.items())
    page.keyboard.press("Control+z")
    labelled(page, 9)


def test_suspects_are_mended_or_kept(serve, tab):
    start_with(45, wrong=(4, 9))
    page = tab(served := serve(), "suspects")
    expect(page.locator(".card")).to_have_count(2)
    mended = page.locator(".card").first.get_attribute("title")
    for keys, left in ((("ArrowRight", "Enter"), 1), (("*", "="), 0)):
        for key in keys:
            page.keyboard.press(key)
        expect(page.locator(".card")).to_have_count(left)
    wrong = {image for image, name in served.saved().items() if name != served.truth(image)}
    assert wrong == {"004.png", "009.png"} - {mended}


def test_a_class_that_was_never_labelled_is_offered_and_named_at_a_stroke(serve, tab):
    start_with(30, names=("ant", "bee", ""))
    page = tab(served := serve(), "unknown")
    expect(page.locator(".card").first).to_be_visible()
    type_in(page, "cat")
    expect(page.locator("#classes")).to_contain_text("cat")
    cats = [image for image, name in served.saved().items() if name == "cat"]
    assert len(cats) >= 4 and {served.truth(image) for image in cats} == {"cat"}


def test_gallery_duplicates_and_map(serve, tab):
    start_with(9)
    page = tab(served := serve(), "gallery")
    expect(page.locator(".card").first).to_contain_text("ant")
    probabilities = [int(text.split()[-1][:-1]) for text in page.locator(".card").all_inner_texts()]
    assert probabilities == sorted(probabilities)
    page.keyboard.press("]")
    expect(page.locator(".card")).to_have_count(2)
    assert page.locator(".card").last.get_attribute("title") == "149.png"
    page.goto(f"{served.address}#map")
    expect(page.locator("main")).to_contain_text("Colours are")
    for key in ["+"] * 8 + ["ArrowLeft"] * 2 + ["ArrowRight"] * 4:
        if not page.locator(".card").count():
            with page.expect_response("**/api/grid*"):
                page.keyboard.press(key)
    expect(page.locator("main")).to_contain_text("under the brush")


def test_classes_are_renamed_and_merged_and_names_stay_text(serve, tab):
    start_with(9)
    page = tab(served := serve(), "classes")
    for old, new, count in (("ant", HOSTILE, 3), ("bee", "cat", 2)):
        page.get_by_label(f"Name of {old}").fill(new)
        page.keyboard.press("Enter")
        expect(page.locator("#last")).to_contain_text(new)
        expect(page.locator("#classes button")).to_have_count(count)
    assert [*served.saved().values()] == [HOSTILE, "cat", "cat"] * 3
    page.locator("#undo").press("Enter")
    expect(page.locator("#classes button")).to_have_count(3)
    assert [*served.saved().values()] == [HOSTILE, "bee", "cat"] * 3 and page.title() != "1"


def test_another_tab_an_outside_edit_and_a_lost_server(serve, tab):
    start_with(9)
    first, second = tab(served := serve()), tab(served)
    first.keyboard.press("1")
    labelled(second, 10)
    start_with(6)  # As when a spreadsheet saves what it opened earlier.
    expect(first.locator("#notices")).to_contain_text("removed 4 labels")
    first.get_by_text("Restore").press("Enter")
    labelled(second, 10)
    served.process.kill()
    second.keyboard.press("2")
    expect(second.locator("#notices")).to_contain_text("The server is gone")
    labelled(second, len(served.saved()))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_every_view_fits_a_phone(serve, tab, scheme):
    start_with(150, names=("ant", "a_very_long_name" * 4, "cat"))
    page = tab(serve(), viewport={"width": 360, "height": 740}, color_scheme=scheme)
    for link in page.locator("nav a").all():
        link.click()
        expect(page.locator("main progress")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, link.inner_text()
    red = int(page.evaluate("getComputedStyle(document.body).color")[4:].split(",")[0])
    assert (red > 128) == (scheme == "dark")


def test_a_column_of_the_label_file_gives_the_groups(serve, tab):
    rows = (f"{i:03}.png,{'abc'[i % 3]},s{i // 30}\n" for i in range(150))
    Path("labels.csv").write_text("id,label,slide\n" + "".join(rows))
    page = tab(serve("--groups", "slide"))
    expect(page.locator("#accuracy")).to_contain_text("The labels come from 5 groups by slide")
