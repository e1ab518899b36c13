"""The page's jobs, by keyboard alone."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import ferryman
from tests.helpers import part_files, parts, write_files

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
HOSTILE = "<img src=x onerror=document.title=1>"


def start_with(count, wrong=(), names=("ant", "bee", "cat")):
    rows = (f"{i:03}.png,{names[(i + (i in wrong)) % 3]}\n" for i in range(count) if names[i % 3])
    Path("labels.csv").write_text("id,label\n" + "".join(rows))


def shown(page):
    return page.locator("img.large[data-seen]").get_attribute("alt")


def cards(page):
    """The ids in a grid, once its first card has been seen."""
    expect(page.locator(".card img[data-seen]").first).to_be_visible()
    page.wait_for_timeout(200)
    return [card.get_attribute("title") for card in page.locator(".card").all()]


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def labelled(page, count):
    expect(page.locator("#count")).to_contain_text(f"{count} of 150")


def type_in(page, text):
    page.keyboard.type(text)
    page.keyboard.press("Enter")


def test_a_whole_session(serve, tab):
    page = tab(served := serve())
    keys, blind = {}, 0
    for count in range(1, 65):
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
        if blind < 20:
            assert "%" not in (told := page.inner_text("#accuracy")) and "Keep going." in told
    expect(page.locator("#accuracy")).to_contain_text("right, probably")
    expect(page.locator("#accuracy svg")).to_be_visible()
    assert 20 <= blind <= 22

    page.keyboard.press("[")
    expect(page.locator("main")).to_contain_text("not saved yet")
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_contain_text("It is saved")
    assert len(Path("labels-model/predictions.csv").read_text().splitlines()) == 151
    page.get_by_text("Stop labelling").press("Enter")
    expect(page.locator("#notices")).to_contain_text("Finished")
    assert json.loads(served.process.communicate(timeout=30)[0])["n_labelled"] == 64


@pytest.mark.slow
def test_skipped_random_images_are_shown_beside_the_accuracy(serve, tab):
    start_with(30)
    page = tab(served := serve())
    page.get_by_label("Show only random images").press("Space")
    expect(page.locator("main")).to_contain_text("drawn at random")
    for turn in range(10):
        image = shown(page)
        page.keyboard.press("ArrowRight" if turn < 3 else str(int(image[:3]) % 3 + 1))
        expect(page.locator("img.large")).not_to_have_attribute("alt", image)
    expect(page.locator("#accuracy")).to_contain_text("You skipped 3 random images")
    served.act("close")
    assert json.loads(served.process.communicate(timeout=30)[0])["n_passed_over"] == 3


def test_suggestion_completion_skip_and_undo_through_a_reload(serve, tab):
    start_with(9, names=("giraffe", "bee", "cat"))
    page = tab(served := serve())
    first = shown(page)
    type_in(page, "girafe")
    expect(page.locator("#last")).to_contain_text("Press Tab for giraffe")
    page.keyboard.press("Tab")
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
    assert shown(page) not in served.saved()
    page.keyboard.press("Enter")
    labelled(page, 10)
    assert served.saved()[first] == served.truth(first).replace("ant", "giraffe")


def test_a_grid_confirms_many_but_for_those_that_are_unselected(serve, tab):
    start_with(9)
    page = tab(served := serve(), "grid")
    images = cards(page)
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
    mended = cards(page)[0]
    assert "%" not in page.inner_text("main") and "Looks like" in page.inner_text(".card")
    for keys, left in ((("ArrowRight", "Space", "Enter"), 1), (("*", "="), 0)):
        cards(page)
        press(page, *keys)
        expect(page.locator(".card")).to_have_count(left)
    page.keyboard.press("Backspace")
    expect(page.locator(".card")).to_have_count(1)
    cards(page)
    press(page, "*", "=")
    expect(page.locator(".card")).to_have_count(0)
    page.get_by_label("Show", exact=True).select_option("kept")
    cards(page)
    press(page, "*", "=")
    expect(page.locator("#last")).to_contain_text("Released 1 label")
    wrong = {image for image, name in served.saved().items() if name != served.truth(image)}
    assert wrong == {"004.png", "009.png"} - {mended}


def test_a_class_that_was_never_labelled_is_offered_and_named_at_a_stroke(serve, tab):
    start_with(30, names=("ant", "bee", ""))
    page = tab(served := serve(), "unknown")
    cards(page)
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
    page.get_by_label("Show", exact=True).select_option("labelled")
    expect(page.locator(".card")).to_have_count(3)
    press(page, "ArrowRight", "+")
    expect(page.locator("dialog img")).to_have_attribute("alt", "006.png")
    press(page, "2", "Escape", "]")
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
    assert page.locator("#classes kbd").all_inner_texts() == ["1", "3"]
    page.locator("#undo").press("Enter")
    expect(page.locator("#classes button")).to_have_count(3)
    assert [*served.saved().values()] == [HOSTILE, "bee", "cat"] * 3 and page.title() != "1"


def test_another_tab_an_outside_edit_and_a_lost_server(serve, tab):
    start_with(9)
    first, second = tab(served := serve()), tab(served)
    shown(first)
    first.keyboard.press("1")
    labelled(second, 10)
    start_with(6)  # As when a spreadsheet saves what it opened earlier.
    expect(first.locator("#notices")).to_contain_text("removed or replaced 4 labels")
    first.get_by_text("Restore").press("Enter")
    labelled(second, 10)
    served.process.kill()
    second.keyboard.press("2")
    expect(second.locator("#notices")).to_contain_text("The server is gone")
    labelled(second, len(served.saved()))


@pytest.mark.parametrize("scheme", ["light", "dark"])
@pytest.mark.slow
def test_every_view_fits_a_phone(serve, tab, scheme):
    start_with(150, names=("ant", "a_very_long_name" * 4, "cat"))
    page = tab(serve(), viewport={"width": 360, "height": 740}, color_scheme=scheme)
    for link in page.locator("nav a").all():
        link.click()
        expect(page.locator("main progress")).to_have_count(0)
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, link.inner_text()
        expect(page.locator("#undo")).to_be_in_viewport()
        expect(link).to_be_in_viewport()
    red = int(page.evaluate("getComputedStyle(document.body).color")[4:].split(",")[0])
    assert (red > 128) == (scheme == "dark")


def test_a_column_of_the_label_file_gives_the_groups(serve, tab):
    rows = (f"{i:03}.png,{'abc'[i % 3]},s{i // 30}\n" for i in range(150))
    Path("labels.csv").write_text("id,label,slide\n" + "".join(rows))
    page = tab(serve("--groups", "slide"))
    expect(page.locator("#accuracy")).to_contain_text("The labels come from 5 groups by slide")
    page.get_by_label("Filter").select_option(label="slide: s2")
    page.get_by_role("link", name="Gallery").click()
    page.get_by_label("Show", exact=True).select_option("labelled")
    assert sorted(cards(page)) == [f"{i:03}.png" for i in range(60, 90, 3)]


@pytest.mark.parametrize("pause", [250, 500])
def test_a_second_press_does_not_label_the_next_group(serve, tab, pause):
    start_with(30)
    page = tab(served := serve(), "grid")
    images = cards(page)
    page.evaluate(
        """(pause) => {
          const enter = () => document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
          enter();
          return new Promise((done) => setTimeout(() => done(enter(), document.querySelector("main .first").click()), pause));
        }""",  # noqa: E501
        pause,
    )
    labelled(page, 30 + len(images))
    assert not {*cards(page)} & served.saved().keys() and len(served.saved()) == 30 + len(images)


def test_enter_takes_neither_an_unselected_card_nor_a_suggestion_during_typing(serve, tab):
    start_with(30)
    page = tab(served := serve(), "grid")
    images = cards(page)
    press(page, "*", "ArrowRight", "Space", "Space", "Enter")
    expect(page.locator("#last")).to_contain_text("Select some images first")
    page.keyboard.type("newt")
    page.locator(".card").first.click()
    page.keyboard.press("Enter")
    labelled(page, 31)
    assert served.saved()[images[0]] == "newt"
    page.keyboard.press("Backspace")
    expect(page.locator("#classes button")).to_have_count(3)


def test_a_typed_name_is_saved_as_typed_among_many_classes(serve, tab):
    Path("classes.txt").write_text("\n".join(["AnnualCrop", *(f"kind{i}" for i in range(14))]))
    page = tab(served := serve("--classes", "classes.txt"))
    first = shown(page)
    type_in(page, "quarry")
    labelled(page, 1)
    second = shown(page)
    type_in(page, "Crop")
    expect(page.locator("#last")).to_contain_text("There is no class “Crop”")
    press(page, "ArrowUp", "Enter")
    labelled(page, 2)
    assert served.saved() == {first: "quarry", second: "Crop"}


@pytest.mark.slow
def test_a_drag_selects_its_whole_way_and_spares_labels_and_unseen_cards(serve, tab):
    start_with(30)
    page = tab(served := serve(), "map", viewport={"width": 900, "height": 1000})
    expect(page.locator("main")).to_contain_text("Colours are")
    before, box = served.saved(), page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    page.mouse.down()
    for turn, down in enumerate(range(5, int(box["height"]) + 30, 30)):
        for across in (5, box["width"] - 5)[:: (-1) ** turn]:
            page.mouse.move(box["x"] + across, box["y"] + down)
    page.mouse.up()
    assert len(cards(page)) > 120
    page.keyboard.press("*")
    expect(page.locator(".actions")).to_contain_text("or they are left out")
    seen = {each.get_attribute("title") for each in page.locator(".card:has(img[data-seen])").all()}
    page.keyboard.press("2")
    expect(page.locator("#last")).to_contain_text("that you have not seen")
    assert served.saved() == before | dict.fromkeys(seen, "bee") and not seen & before.keys()


@pytest.mark.slow
def test_a_folder_per_class_opens_labelled_and_stopping_asks_to_save(serve, tab, pool, run):
    for i in range(30):
        (folder := Path("sorted", ("ant", "bee", "cat")[i % 3])).mkdir(parents=True, exist_ok=True)
        shutil.copy(pool.with_name("images") / f"{i:03}.png", folder)
    page = tab(served := serve("--encoder", run, data="sorted"), "finish")
    expect(page.locator("#count")).to_contain_text("30 of 30")
    expect(page.locator("#notices")).to_contain_text("Started from 30 labels")
    page.get_by_text("Stop labelling").click()
    page.get_by_text("Save and stop").click()
    result = json.loads(served.process.communicate(timeout=60)[0])
    assert result["out"] == "labels-model" and not result["outdated"]


@pytest.mark.slow
def test_the_most_unusual_parts_are_reviewed_with_their_maps(serve, tab, run):
    pixels = np.concatenate([parts(40)[0], parts(3, 1, defect="red")[0]])
    folder = write_files(Path(), part_files("line", pixels)) / "line"
    served = serve("--task", "defects", "--encoder", run, data=folder)
    page, first = tab(served), []
    for count, key in enumerate("2221", 1):
        first.append(shown(page))
        width, height = page.evaluate(
            "(i = document.querySelector('.large'), [i.naturalWidth, i.naturalHeight])"
        )
        assert width > 2 * height
        page.keyboard.press(key)
        expect(page.locator("#count")).to_contain_text(f"{count} of 43")
    assert sorted(first[:3]) == ["040.png", "041.png", "042.png"]
    assert [*map(served.saved().get, first)] == ["defect"] * 3 + ["good"]
    assert "keeps its name" in served.act("rename", old="good", new="fine")["error"]
    page.keyboard.press("]")
    assert len(cards(page)) == 39
    page.goto(f"{served.address}#finish")
    page.get_by_text("Save the model and predictions").click()
    expect(page.get_by_text("It is saved.")).to_be_visible()
    model = ferryman.load_model("labels-model")
    assert model.predict(parts(2, 5, defect="red")[0]).labels == ["defect"] * 2
    again = ferryman.fit(folder, labels="labels.csv", task="defects", encoder=run, out="again")
    assert again.detection.threshold == pytest.approx(model.threshold)
