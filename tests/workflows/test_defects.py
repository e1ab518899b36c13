"""`fit --normal`, and what `predict` and `export` make of its model."""

import csv
import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ferryman
from ferryman import FerrymanError
from ferryman.models.defects.targets import mask_of
from tests.helpers import encoded, part_files, parts, pictures, write_files


@pytest.fixture(autouse=True)
def _here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outline(box, size=32, value=255):
    mask = np.zeros((size, size), np.uint8)
    mask[box[1] : box[3], box[0] : box[2]] = value
    return encoded(mask)


def contains(box, x, y):
    return box[0] <= x < box[2] and box[1] <= y < box[3]


def centre(box):
    return (box[0] + box[2]) // 2, (box[1] + box[3]) // 2


def test_good_parts_pass_and_defects_fail_where_they_are(detector):
    model, (bad, boxes) = ferryman.load_model(detector), parts(12, 2, defect="red")
    assert (model.task, model.classes) == ("defects", ["good", "defect"])
    assert model.predict(parts(100, 1)[0]).labels.count("defect") <= 5
    found = pickle.loads(pickle.dumps(model)).predict(bad)
    assert found.labels == ["defect"] * 12 and (found.scores > model.threshold).all()
    for heat, drawn, true in zip(found.maps, found.boxes, boxes, strict=True):
        assert (
            heat.shape == (32, 32)
            and np.abs(np.subtract(centre(drawn[0]), centre(true))).max() <= 4
        )
        assert heat[centre(true)[::-1]] > np.quantile(heat, 0.85)
    assert model.predict(bad[3]).scores == pytest.approx(found.scores[3:4], rel=1e-4)


def test_a_small_defect_in_a_large_image_is_not_shrunk_away(run):
    good, (bad, boxes) = parts(12, size=(96, 200))[0], parts(4, 1, (96, 200), "red", side=3)
    found = ferryman.load_model(ferryman.fit(good, normal="good", encoder=run, out="m")).predict(
        bad
    )
    assert found.maps[0].shape == (96, 200) and found.labels == ["defect"] * 4
    for drawn, true in zip(found.boxes, boxes, strict=True):
        assert np.abs(np.subtract(centre(drawn[0]), centre(true))).max() < 12
    ferryman.fit(good, normal="good", encoder=run, image_size=16, out="whole")
    assert json.loads(Path("whole/model.json").read_text())["tiling"]["across"] == 1


def test_the_rate_is_the_lowest_that_is_supported_and_the_model_stops_growing(run):
    found = {
        n: ferryman.fit(parts(n)[0], normal="good", encoder=run, out=f"m{n}")
        for n in (19, 220, 400)
    }
    assert [each.detection.false_alarms for each in found.values()] == [0.05, 0.01, 0.01]
    assert [each.detection.never_fitted for each in found.values()] == [False, True, True]
    assert "1% needs 80 more" in str(found[19])
    sizes = [sum(file.stat().st_size for file in Path(f"m{n}").iterdir()) for n in (220, 400)]
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)


def test_the_false_alarm_rate_is_the_one_that_was_asked_for(run):
    new, rates = parts(300, 99)[0], []
    for seed in range(6):
        fitted = ferryman.fit(parts(49, seed)[0], false_alarms=0.1, encoder=run, out="m")
        rates.append(ferryman.load_model(fitted).predict(new).labels.count("defect") / 300)
    assert 0.04 < np.mean(rates) < 0.13


def test_too_few_good_parts_for_the_rate_are_refused_with_the_number_needed(run):
    with pytest.raises(
        FerrymanError, match=r"30 distinct good images, but .* needs 49\. Add 19 more"
    ):
        ferryman.fit(parts(30)[0], normal="good", false_alarms=0.02, encoder=run, out="m")
    names = {f"p{row // 3}_{row}.png": encoded(each) for row, each in enumerate(parts(60)[0])}
    options = {"normal": "good", "groups": r"^(p\d+)", "encoder": run, "out": "m"}
    with pytest.raises(FerrymanError, match=r"20 good groups, but .* needs 49"):
        ferryman.fit(write_files(Path("g"), names), false_alarms=0.02, **options)
    assert not Path("m").exists()
    assert ferryman.fit("g", **options).detection.false_alarms == 1 / 21


def test_defects_among_the_good_parts_are_listed_and_do_little_harm(run):
    mixed = np.concatenate([parts(60)[0], parts(3, 5, defect="red")[0]])
    found = ferryman.fit(mixed, normal="good", encoder=run, out="m")
    assert (
        {each.id for each in found.suspects[:3]}
        == {*found.detection.left_out}
        == {"60", "61", "62"}
    )
    assert (
        ferryman.load_model(found).predict(parts(20, 6, defect="red")[0]).labels.count("defect")
        >= 19
    )


def test_mvtecs_layout_is_read_as_it_is(run):
    files = part_files("train/good", parts(20)[0]) | part_files("test/good", parts(6, 1)[0])
    truth = {}
    for seed, kind in enumerate(("red", "blue")):
        pixels, truth[kind] = parts(4, 2 + seed, defect=kind)
        files |= part_files(f"test/{kind}", pixels)
        files |= {
            f"ground_truth/{kind}/{i:03}_mask.png": outline(b) for i, b in enumerate(truth[kind])
        }
    write_files(Path("part"), files)
    found = ferryman.fit("part", normal="good", encoder=run, out="m").detection
    assert (found.n_good, found.n_defects, found.recall) == (20, 0, None)
    tested = ferryman.predict("part", split="test", model="m", maps="maps", out="out.csv")
    assert tested.recall["defect"].n == 8 and tested.recall["defect"].value == 1
    assert (
        Image.open("maps/test/red/000.png").size == (32, 32)
        and Path("maps/test/blue/000.png").exists()
    )
    taught = ferryman.fit("part", split="all", normal="good", encoder=run, out="m")
    assert taught.recall == {"blue": 1, "red": 1} and 0.3 < taught.interval["low"] < 0.9
    images = ferryman.load_images("part", split="all")
    for kind, boxes in truth.items():
        mask = mask_of(images, images.ids.index(f"test/{kind}/001.png"), (32, 32)).reshape(32, 32)
        assert mask.sum() == 25 and mask[centre(boxes[1])[::-1]] == 1
    assert mask_of(images, images.ids.index("test/good/001.png"), (32, 32)) is None


def test_visas_layout_is_read_as_it_is(run):
    pixels, boxes = parts(4, 2, defect="red")
    files = part_files("Data/Images/Normal", parts(20)[0]) | part_files(
        "Data/Images/Anomaly", pixels
    )
    table = "image,label,mask\n" + "".join(
        f"pcb/{name},melt,pcb/{name.replace('Images', 'Masks')}\n"
        if "Anom" in name
        else f"pcb/{name},normal,\n"
        for name in files
    )
    files |= {f"Data/Masks/Anomaly/{i:03}.png": outline(b, value=2) for i, b in enumerate(boxes)}
    write_files(Path("pcb"), files | {"image_anno.csv": table})
    for options in ({"normal": "normal"}, {"task": "defects"}):
        found = ferryman.fit("pcb", encoder=run, out="m", **options).detection
        assert (found.n_good, found.n_defects, found.recall.value) == (20, 4, 1)
    images = ferryman.load_images("pcb")
    row = next(row for row, name in enumerate(images.ids) if name.endswith("Anomaly/002.png"))
    assert mask_of(images, row, (32, 32)).sum() == 25


def test_which_images_count_as_good(run):
    def counts(data, **options):
        found = ferryman.fit(data, encoder=run, out="m", **{"normal": "good"} | options).detection
        return found.n_good, found.n_defects

    write_files(Path("good"), part_files("mon", parts(6)[0]) | part_files("tue", parts(6, 1)[0]))
    assert counts("good") == (12, 0)
    Path("bad.csv").write_text("id,label\nmon/000.png,scratch\n")
    assert counts("good", labels="bad.csv") == (11, 1)
    Path("both.csv").write_text("id,label\n" + "".join(f"mon/00{i}.png,Good\n" for i in range(5)))
    assert counts("good", labels="both.csv") == (5, 0)
    with pytest.raises(FerrymanError, match=r"no class 'ok'\. Set --normal to one of 'mon'"):
        counts("good", normal="ok")
    with pytest.raises(FerrymanError, match="--balanced does not apply to the task 'defects'"):
        counts("good", balanced=True)
    with pytest.raises(FerrymanError, match="pass --normal good"):
        ferryman.fit("good/mon", encoder=run, out="m")


def test_the_files_of_predict(detector, run, photos):
    pixels, (box,) = parts(1, 2, defect="red")
    files = {"p1_<b>.png": encoded(pixels[0])} | {
        f"p{i}_a.png": encoded(parts(1, i)[0][0]) for i in (1, 2)
    }
    write_files(Path("today"), files)
    for _ in range(2):  # Its own output may be replaced.
        result = ferryman.predict("today", model=detector, maps="maps", out="out.csv")
    rows = [*csv.DictReader(Path("out.csv").read_text().splitlines())]
    assert [row["label"] for row in rows] == ["defect", "good", "good"]
    assert float(rows[0]["score"]) > result.threshold and not rows[1]["boxes"]
    assert contains(json.loads(rows[0]["boxes"])[0], *centre(box))
    bad, good = (np.asarray(Image.open(f"maps/{name}.png")) for name in ("p1__b_", "p2_a"))
    assert bad[centre(box)[::-1]] > 200 and np.median(good) < 128
    page = Path("maps/index.html").read_text()
    assert page.count("<img") == 9 and "p1_&lt;b&gt;" in page and "1 of 3 images failed" in page
    by_part = ferryman.predict("today", model=detector, by=r"^(p\d)").by_group
    assert [each.label for each in by_part] == ["defect", "good"]

    Path("maps/p2_a.png").write_bytes(files["p2_a.png"])
    with pytest.raises(FerrymanError, match="would be lost"):
        ferryman.predict("today", model=detector, maps="maps")
    with pytest.raises(FerrymanError, match="lies in the input"):
        ferryman.predict("today", model=detector, maps="today/maps")


def test_no_id_leads_a_map_out_of_its_folder(detector):
    images = ferryman.load_images(parts(4)[0]).renamed(["../a.png", "/x/a.png", "a.jpg", "A.png"])
    ferryman.predict(images, model=detector, maps="inner/maps")
    assert len([*Path("inner/maps").rglob("*.png")]) == len([*Path().rglob("*.png")]) == 4


def test_one_onnx_file_gives_the_scores_the_decision_and_the_map(run):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    good, bad = parts(20, size=(32, 60))[0], parts(4, 1, (32, 60), "red")[0]
    data = np.concatenate([good, bad]), ["good"] * 20 + ["spot"] * 4
    model = ferryman.load_model(ferryman.fit(data, normal="good", encoder=run, out="m"))
    exported = ferryman.export("m", out="m.onnx")
    session, size = runtime.InferenceSession("m.onnx"), exported.shape[1:]
    assert float(session.get_modelmeta().custom_metadata_map["threshold"]) == model.threshold
    pixels = np.concatenate([parts(2, 2, size)[0], parts(3, 3, size, "red", side=3)[0]])
    scores, failed, maps = session.run(
        None, {"images": pixels.transpose(0, 3, 1, 2) / np.float32(255)}
    )
    expected = model.predict(pixels)
    np.testing.assert_allclose(scores, expected.scores, rtol=1e-3)
    np.testing.assert_allclose(maps, [*expected.maps], rtol=1e-3)
    assert failed.tolist() == [label == "defect" for label in expected.labels]
    with pytest.raises(FerrymanError, match="exported model for defects"):
        ferryman.predict(pixels, model="m.onnx")
    with pytest.raises(FerrymanError, match="without --int8"):
        ferryman.export("m", out="m8.onnx", int8=True, calibration=good)


def test_parts_that_look_alike_each_count_towards_the_rate_but_copies_do_not(run, monkeypatch):
    monkeypatch.setattr(
        "ferryman.data.groups.finding.similar_groups", lambda p, _: np.arange(len(p)) // 5 * 5
    )
    options = {"normal": "good", "false_alarms": 0.03, "encoder": run, "out": "m"}
    found = ferryman.fit(parts(60)[0], **options)
    assert (found.groups.by, found.groups.n, found.detection.n_calibration) == (
        "similarity",
        12,
        60,
    )
    with pytest.raises(FerrymanError, match="20 distinct good images"):
        ferryman.fit(parts(20)[0].repeat(3, axis=0), **options)


def test_a_few_variants_of_a_product_are_no_copies(run):
    found = ferryman.fit(pictures(36)[0], normal="good", false_alarms=0.03, encoder=run, out="m")
    assert ferryman.load_model(found).predict(pictures(60, seed=1)[0]).labels.count("defect") < 8
    assert found.detection.threshold < 4
