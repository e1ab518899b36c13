"""The pages for maps and for tags."""

import csv
from pathlib import Path

import pytest

import ferryman
from tests.scenes import COVERS, TAGS, landscape, write_points, write_scenes, write_tagged

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)


def saved():
    with Path("labels.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_clicks_and_strokes_paint_a_map(serve, tab, run):
    scenes, truth = write_scenes(Path("scenes"), range(3)), landscape(0)[1]
    page = tab(served := serve("--task", "map", "--encoder", run, data=scenes), "paint")
    expect(page.locator(".scene canvas[data-shows]").first).to_be_visible()
    box = page.locator(".scene canvas").first.bounding_box()

    def on_screen(x, y):
        return box["x"] + x * box["width"] / 256, box["y"] + y * box["width"] / 256

    squares = {COVERS[truth[y, x] - 1]: (x, y) for y in (20, 60, 100) for x in (20, 60, 100, 140)}
    for count, (name, place) in enumerate(squares.items(), 1):
        page.keyboard.type(name)
        page.keyboard.press("Enter")
        page.mouse.click(*on_screen(*place))
        expect(page.locator(".point")).to_have_count(count)
    for row in saved():
        assert (int(row["x"]), int(row["y"])) == pytest.approx(squares[row["label"]], abs=1)
    version = served.state()["version"]
    overlay = page.locator(f".overlay canvas[data-shows$='version={version}']").first
    colour_at = "(canvas, [x, y]) => canvas.getContext('2d').getImageData(x, y, 1, 1).data.join()"
    assert len({overlay.evaluate(colour_at, place) for place in squares.values()}) == 3

    page.keyboard.down("Shift")
    page.mouse.move(*on_screen(place[0] - 14, place[1] - 10))
    page.mouse.down()
    page.mouse.move(*on_screen(place[0] + 14, place[1] - 10), steps=4)
    page.mouse.up()
    page.keyboard.up("Shift")
    expect(page.locator(".point")).to_have_count(6)
    page.keyboard.press("Backspace")
    expect(page.locator(".point")).to_have_count(3)
    page.mouse.click(*on_screen(*place), button="right")
    expect(page.locator(".point")).to_have_count(2)

    page.keyboard.press("]")
    expect(page.locator("main")).to_contain_text("centre of the ring")
    page.wait_for_timeout(300)
    page.keyboard.press("1")
    expect(page.locator("#count")).to_contain_text("3 points")
    assert [row["chosen"] for row in saved()] == ["by hand", "by hand", "proposed"]


@pytest.mark.slow
def test_proposals_teach_a_map_and_only_random_places_measure_it(serve, run):
    scenes = write_scenes(Path("scenes"), range(3))
    write_points(Path("labels.csv"), range(3), 13, chosen="by hand")
    served = serve("--encoder", run, data=scenes)
    state = served.state()
    assert (state["task"], state["measured"], state["to_measure"]) == ("map", None, 20)
    for _ in range(24):
        card = state["next"][0]
        name = COVERS[landscape(card["scene"])[1][int(card["place"][1]), int(card["place"][0])] - 1]
        state = served.act("answer?measuring&", row=card["row"], label=name, blind=card["blind"])[
            "state"
        ]
    state = served.act("save")["state"]
    assert state["model"] == "current" and state["measured"]["rate"]["n"] == 23
    assert (
        ferryman.load_model("labels-model").predict(landscape(9)[0]).maps[0] == landscape(9)[1]
    ).mean() > 0.95
    assert served.act("rename", old="sand", new="dune")["state"]["model"] == "outdated"
    assert {row["label"] for row in saved()} == {"crop", "dune", "water"}
    assert "nothing to map" in served.act("label", scene=0, path=[[-5, 3]], label="dune")["error"]


def test_tags_are_ticked_and_a_later_tag_is_unchecked_before(serve, tab, run):
    images, _, truth = write_tagged(Path("set"), 60)
    Path("names.txt").write_text("\n".join(TAGS))
    page = tab(serve("--task", "tags", "--classes", "names.txt", "--encoder", run, data=images))
    for count in range(1, 7):
        image = page.locator("img.large[data-seen]").get_attribute("alt")
        for key, box, has in zip(
            "123", page.locator(".tag input").all(), truth[int(image[:3])], strict=True
        ):
            if box.is_checked() != has:
                page.keyboard.press(key)
        if count == 6:
            page.keyboard.type("odd")
            page.keyboard.press("Enter")
        page.keyboard.press("Enter")
        expect(page.locator("#count")).to_contain_text(f"{count} of 60")
    assert all(
        [row[tag] == "1" for tag in TAGS] == truth[int(row["id"][:3])].tolist() for row in saved()
    )
    assert [row["odd"] for row in saved()] == [""] * 5 + ["1"]
    page.get_by_role("link", name="Unchecked").click()
    expect(page.locator("main")).to_contain_text("5 images were labelled before")
    page.get_by_role("link", name="Label", exact=True).click()
    page.keyboard.press("Backspace")
    expect(page.locator("img.large")).to_have_attribute("alt", image)


def test_a_file_that_lists_tags_keeps_its_form(serve, run):
    images, labels, truth = write_tagged(Path("set"), 90, labelled=70)
    wrong = "|".join(tag for tag, has in zip(TAGS, truth[80], strict=True) if not has) or "none"
    Path("labels.csv").write_text(before := labels.read_text() + f"080.png,{wrong}\n")
    served = serve("--encoder", run, data=images)
    card = (state := served.state())["suspects"][0]
    assert card["id"] == "080.png" and state["measured"]["rate"]["n"] == 71
    change = {"row": card["row"], "tags": {"red": True, "blue": True, "green": False}}
    assert "changed elsewhere" in served.act("label", **change, was={})["error"]
    state = served.act("label", **change, was=card["tags"])["state"]
    assert saved()[-1] == {"id": "080.png", "tags": "red|blue"}
    served.act("undo", number=state["undo"]["number"])
    assert Path("labels.csv").read_text() == before
    assert served.act("save")["state"]["model"] == "current"
    assert len(Path("labels-model/predictions.csv").read_text().splitlines()) == 91
