"""Rows label the images that they name, with the classes that were meant."""

import json
import re

import numpy as np
import openpyxl
import pytest
import torch
from PIL import Image

import ferryman
from ferryman import FerrymanError, load_images
from ferryman.embedding.outputs import class_names
from tests.helpers import blobs, encoded, pictures, write_files

PIXELS = pictures(6)[0]
FILES = {f"{n:04}.png": encoded(image) for n, image in enumerate(PIXELS)}


def classes_of(images):
    return [[*images.class_names, None][label] for label in images.labels]


def table(path, rows):
    path.write_text("id,label\n" + "".join(f"{key},{label}\n" for key, label in rows), "utf-8")
    return path


@pytest.mark.parametrize(
    ("named", "own", "exists"),
    [
        ("day1", "day2", True),
        ("day1", "day2", False),
        ("monday", "tuesday", True),
        ("train", "test", False),
        ("day1/cam", "day2/cam", False),
        ("/elsewhere/day1/images", "day2/images", False),
    ],
)
def test_a_row_never_labels_its_namesake_in_another_folder(tmp_path, run, named, own, exists):
    folder = write_files(tmp_path / own, FILES)
    if exists:
        write_files(tmp_path / named, {name: encoded(255 - PIXELS[0]) for name in FILES})
    rows = [(f"{named}/{name}", "other") for name in FILES]
    embedded = ferryman.embed(folder, encoder=run, out=tmp_path / "e.npz").out
    for data in (folder, embedded):
        with pytest.raises(FerrymanError, match="no row matches"):
            ferryman.inspect(data, labels=table(tmp_path / "l.csv", rows))
    both = table(tmp_path / "l.csv", [*rows, (f"{own}/0001.png", "own")])
    assert classes_of(load_images(folder, labels=both)) == [None, "own", *[None] * 4]


@pytest.mark.parametrize("named", ["day2", "C:\\old\\day2", "/home/me/shots", "images", "s3://b/x"])
def test_a_folder_that_has_moved_keeps_its_labels(tmp_path, named):
    labels = table(tmp_path / "l.csv", [(f"{named}/{name}", "own") for name in FILES])
    assert (
        classes_of(load_images(write_files(tmp_path / "day2", FILES), labels=labels)) == ["own"] * 6
    )


@pytest.mark.parametrize("typed", ["Cat", "CAT", "cat.", "ｃａｔ", "cat;"])
def test_one_class_in_two_spellings(tmp_path, typed):
    names = [typed, "cat", "cat", "sea lion", "Sea_Lion", "sea lion"]
    wanted = ["cat"] * 3 + ["sea lion"] * 3
    labels = table(tmp_path / "l.csv", zip(FILES, (f'"{name}"' for name in names), strict=True))
    assert classes_of(load_images(write_files(tmp_path / "d", FILES), labels=labels)) == wanted
    assert classes_of(load_images((PIXELS, names))) == wanted


@pytest.mark.parametrize(
    "names", [("A", "a"), ("A+", "A-", "A"), ("1.5", "15", "1-5"), ("x2", "x²"), ("C", "C#")]
)
def test_names_that_only_look_alike_stay_apart(names):
    assert {*load_images((PIXELS, [*names] * (6 // len(names)))).class_names} == {*names}


def test_one_stray_capital_in_a_short_name_is_ambiguous():
    with pytest.raises(FerrymanError, match="differ only in case"):
        load_images((PIXELS, ["ok", "ok", "ok", "OK", "ng", "ng"]))


def test_spellings_are_matched_across_inputs_and_with_a_model(tmp_path):
    names = np.array(["cat", "dog", "owl", "rat"])
    source, (points, labels) = blobs(), blobs(seed=1)
    source, target = (source[0], names[source[1]]), (points, np.char.title(names)[labels])
    model = ferryman.fit(source, out=tmp_path / "m")
    assert ferryman.probe(source, target, probes="knn").results["knn"].accuracy > 0.95
    assert ferryman.audit(target, source, model=model).source.accuracy > 0.95
    assert ferryman.predict(target, model=model, out=tmp_path / "p.csv").accuracy > 0.95


def test_minus_one_is_a_class_beside_one_unless_the_source_lacks_it(tmp_path):
    points, labels = blobs(classes=2)
    model = ferryman.fit((points, 2 * labels - 1), out=tmp_path / "m")
    assert (model.classes, model.n_labelled) == (["1", "-1"], 300)
    fresh, truth = blobs(classes=2, seed=1)
    assert (
        ferryman.predict((fresh, 2 * truth - 1), model=model, out=tmp_path / "p.csv").accuracy
        > 0.95
    )
    assert ferryman.audit((points, labels), (fresh, 2 * truth - 1)).targets[0].n_labelled == 150


@pytest.mark.parametrize(
    ("first", "more"),
    [("-1", [("Total", 0)]), ("\uff0d\uff11", []), ("\u22121", []), ("n/a", [])],
)
def test_minus_one_stays_a_class_in_a_sheet_as_people_save_it(tmp_path, first, more):
    rows = [*zip(FILES, [first, 1, -1, 1, -1, 1], strict=True), *more]
    images = load_images(write_files(tmp_path / "d", FILES), labels=table(tmp_path / "l.csv", rows))
    assert classes_of(images) == [first if first == "n/a" else "-1", "1", "-1", "1", "-1", "1"]


def test_worksheets_with_one_header_are_one_table(tmp_path):
    book, rows = openpyxl.Workbook(), [*zip(FILES, ["cat", "dog"] * 3, strict=True)]
    for sheet, some in ((book.active, rows[:2]), (book.create_sheet("Tuesday"), rows[2:])):
        for row in [("id", "label"), *some]:
            sheet.append(row)
    book.save(tmp_path / "l.xlsx")
    images = load_images(write_files(tmp_path / "d", FILES), labels=tmp_path / "l.xlsx")
    assert classes_of(images) == ["cat", "dog"] * 3


def coco(categories):
    notes = [{"image_id": 10 + n, "category_id": c, "bbox": [0, 0, 4, 4]} for n, c in categories]
    return json.dumps(
        {
            "categories": [{"id": 7, "name": "oak"}, {"id": 2, "name": "elm"}],
            "images": [{"id": 10 + n, "file_name": name} for n, name in enumerate(FILES)],
            "annotations": notes,
        }
    )


@pytest.mark.parametrize("name", ["_annotations.coco.json", "annotations/instances.json"])
def test_coco_with_one_category_per_image(tmp_path, name):
    folder = write_files(tmp_path, FILES | {name: coco([(0, 7), (1, 2), (1, 2), (3, 7)])})
    for labels in (None, folder / name):
        assert classes_of(load_images(folder, labels=labels)) == [
            "oak",
            "elm",
            None,
            "oak",
            None,
            None,
        ]
    write_files(folder, {name: coco([(0, 7), (0, 2)])})
    with pytest.raises(FerrymanError, match="several labels"):
        load_images(folder, labels=folder / name)


def flag_files(prefix=""):
    flags = ({"__ignore__": False, "oak": n == 0, "elm": n > 1} for n in range(6))
    return {
        f"{prefix}{name[:4]}.json": json.dumps({"flags": own, "shapes": [], "imagePath": name})
        for name, own in zip(FILES, flags, strict=True)
    }


def test_flags_in_a_json_file_per_image(tmp_path):
    wanted = ["oak", None, *["elm"] * 4]
    beside = load_images(write_files(tmp_path / "a", FILES | flag_files()))
    assert classes_of(beside) == wanted and not beside.warnings
    apart = write_files(tmp_path / "flags", flag_files())
    assert classes_of(load_images(write_files(tmp_path / "b", FILES), labels=apart)) == wanted


@pytest.mark.parametrize("column", [None, "grade"])
def test_cvats_class_in_the_attribute_of_a_constant_tag(tmp_path, column):
    attributes = '<attribute name="grade">{}</attribute><attribute name="by">me</attribute>'
    tag = f'<tag label="part">{attributes}</tag>'
    listed = (
        f'<image name="{n}">{tag.format(g)}</image>' for n, g in zip(FILES, "abcabc", strict=True)
    )
    folder = write_files(
        tmp_path, FILES | {"annotations.xml": f"<annotations>{''.join(listed)}</annotations>"}
    )
    assert classes_of(load_images(folder, label_column=column)) == [*"abcabc"]


@pytest.mark.parametrize(
    ("files", "usable"),
    [
        ({"mine.csv": "id,label\n0000.png,oak\n"}, True),
        ({"mine.json": coco([(0, 7)])}, True),
        (flag_files("notes/"), True),
        ({"mine.json": coco([(0, 7), (0, 2)])}, False),
        ({"0000.xml": "<annotation><object><name>oak</name></object></annotation>"}, False),
        ({"0000.txt": "0 0.5 0.5 0.1 0.1\n"}, False),
    ],
)
def test_only_an_option_that_works_is_advised(tmp_path, files, usable):
    (warning,) = load_images(write_files(tmp_path, FILES | files)).warnings
    assert ("--labels" in warning) == usable
    if usable:
        advised = re.search(r"--labels (.*)\.$", warning)[1]
        assert classes_of(load_images(tmp_path, labels=advised))[0] == "oak"


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("0 apple\n1 red leaf\n", ["apple", "red leaf"]),
        ("1\tleaf\n0\tapple\n", ["apple", "leaf"]),
        ("1. apple\n2. leaf\n", ["apple", "leaf"]),
        ("0,apple\n1,leaf\n", ["apple", "leaf"]),
        ("{0: 'apple',\n1: 'leaf, red'}\n", ["apple", "leaf, red"]),
        ("10 cents\n50 cents\n", ["10 cents", "50 cents"]),
        ("1 star\n2 stars\n3 stars\n", ["1 star", "2 stars", "3 stars"]),
        ("001.Albatross\n002.Auklet\n", ["001.Albatross", "002.Auklet"]),
        ("0\n1\n", ["0", "1"]),
    ],
)
def test_a_list_of_classes_with_leading_numbers(tmp_path, text, names):
    assert class_names(write_files(tmp_path, {"c.txt": text}) / "c.txt") == names


def test_one_frame_is_one_image(tmp_path):
    frame = PIXELS[0]
    np.save(tmp_path / "frame.npy", frame)
    tensor = torch.tensor(frame).permute(2, 0, 1)
    for given in (frame, Image.fromarray(frame), tensor, tensor / 255, tmp_path / "frame.npy"):
        (found,) = load_images(given)
        assert (found == frame).all()
    assert len(load_images(PIXELS[..., 0])) == 6
    with pytest.raises(FerrymanError, match="one RGB image or three grey"):
        load_images(tensor.numpy())


def test_class_folders_of_one_array_per_image(tmp_path):
    for n, image in enumerate(PIXELS):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        np.save(tmp_path / f"{'ab'[n % 2]}/{n}.npy", np.dstack([image, image[..., :2]]))
    result = ferryman.inspect(tmp_path)
    assert (result.classes, result.n_bands) == ({"a": 3, "b": 3}, 5)


def test_identical_embeddings_are_refused(tmp_path):
    same = np.ones((40, 8)), np.arange(40) % 2
    for verb, options in ((ferryman.fit, {"out": tmp_path / "m"}), (ferryman.probe, {})):
        with pytest.raises(FerrymanError, match="all identical"):
            verb(same, **options)


def test_probe_never_tests_on_its_training_images():
    points, labels = blobs(200, noise=6)
    overlapping = ferryman.probe((points[:150], labels[:150]), (points[100:], labels[100:]))
    apart = ferryman.probe((points[:150], labels[:150]), (points[150:], labels[150:]))
    assert (overlapping.n_test, overlapping.results) == (50, apart.results)
    assert (
        ferryman.probe(*[(points, labels)] * 2).results == ferryman.probe((points, labels)).results
    )
