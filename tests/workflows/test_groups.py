"""Images that come in groups, through every verb."""

import csv

import numpy as np
import pytest
from PIL import Image

import ferryman
from ferryman import FerrymanError
from ferryman.core.embeddings import from_arrays
from ferryman.core.groups import Grouping
from ferryman.data.groups.finding import find_groups
from ferryman.labelling.active.learner import ActiveLearner, Answers
from tests.helpers import pictures

WIDTH = 48
MEANS = 0.35 * np.random.default_rng(0).normal(size=(3, WIDTH))


def slides(n_groups=12, size=30, seed=1, spread=0.7, signal=1.0, **names):
    """Each class has its own look on each slide. `names` are formats of ids or other columns."""
    rng, rows = np.random.default_rng(seed), np.arange(n_groups * size)
    groups, labels = rows // size, rows % 3
    looks = spread * rng.normal(size=(n_groups, 3, WIDTH))[groups, labels]
    points = signal * MEANS[labels] + looks + rng.normal(size=(len(rows), WIDTH))
    values = [
        {"g": g + 100 * seed, "c": "abc"[c], "i": i}
        for g, c, i in zip(groups, labels, rows, strict=True)
    ]
    columns = {key: [text.format(**each) for each in values] for key, text in names.items()}
    return {"embeddings": 3 + points, "labels": np.array([*"abc"])[labels], **columns}


def parts(n_groups=60, seed=1):
    """Five views of each part, which has one label."""
    rng, labels = np.random.default_rng(seed), np.arange(n_groups) % 3
    points = (MEANS[labels] + rng.normal(size=(n_groups, WIDTH))).repeat(5, axis=0)
    points += 0.6 * rng.normal(size=points.shape)
    return {"embeddings": 3 + points, "labels": np.array([*"abc"])[labels].repeat(5)}


def found_in(arrays):
    groups = find_groups(from_arrays(arrays, "data"))
    return groups and groups.grouping


def stated(result):
    return result.cross_validation[result.method]


@pytest.mark.parametrize(
    ("names", "by"),
    [
        ({"slide": "s{g}"}, "slide"),
        ({"ward": "{g}", "subset": "train", "row": "{i}", "name": "{c}"}, "ward"),
        ({"ids": "{c}/s{g}/{i}.png"}, "folder"),
        ({"ids": "s{g}/images/{i}.png"}, "folder"),
        ({"ids": "{c}/s{g}_x{i}_y0.png"}, "file name"),
        ({"ids": "{c}_s{g}_{i}.png"}, "file name"),
        ({"ids": "IMG-{g}-{i}.png"}, "file name"),
        ({"ids": "{i}_scan{g}.png"}, "file name"),
        ({"ids": "{c}/my photo {g}_jpg.rf.{i:x}ab.jpg"}, "file name"),
    ],
)
def test_groups_are_found_wherever_the_data_has_them(names, by):
    assert found_in(slides(**names)) == Grouping(by, 12)


@pytest.mark.parametrize(
    "names",
    [
        {"batch": "{g}"},
        {"ids": "{c}/{c}_{i}.png"},
        {"slide": "{c}"},
        {"ids": "day{g}_{i}.png"},
    ],
)
def test_what_restates_the_class_or_has_no_effect_is_no_group(names):
    data = slides(spread=0, signal=3, **names)
    assert found_in(data) is None
    if "slide" not in names:
        data["labels"][::10] = "a"  # Wrong labels do not make it one.
        assert found_in(data) is None


def test_a_finer_label_or_an_attribute_with_two_values_is_no_group():
    assert found_in(slides(fine_label="{g}")) is None
    assert found_in(slides(2, 150, wafer="{g}")) is None


def test_areas_are_held_out_only_if_their_scenes_are_alike():
    data = slides(24, 15, scene="{g}") | {"area": np.arange(360) // 90}
    assert found_in(data) == Grouping("scene", 24)
    data["embeddings"] += 0.6 * np.random.default_rng(0).normal(size=(4, WIDTH))[data["area"]]
    assert found_in(data) == Grouping("area", 4)


def test_views_of_one_part_are_joined_without_any_name_and_an_exposure_is_no_group(tmp_path):
    data, exposure = parts(), np.arange(300) % 5
    data["embeddings"][:, :5] += 2 * np.eye(5)[exposure]
    data["ids"] = [f"exp{e}_{i}.jpg" for i, e in enumerate(exposure)]
    result = ferryman.fit(data, out=tmp_path)
    truth = ferryman.predict(parts(600, seed=2), model=result).accuracy
    assert result.groups.by == "similarity" and 45 <= result.groups.n <= 60
    assert result.interval["low"] < truth < result.interval["high"]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    return ferryman.fit(slides(30, slide="s{g}"), max_error=0.15, out=tmp_path_factory.mktemp("m"))


def test_the_stated_figures_are_those_on_new_groups(tmp_path):
    data, new = slides(6, 90, slide="s{g}"), slides(200, 6, seed=2)
    result, plain = (ferryman.fit(data, groups=g, out=tmp_path / g) for g in ("auto", "none"))
    answers = ferryman.predict(new, model=result)
    assert abs(stated(result) - answers.accuracy) < 0.08 < stated(plain) - answers.accuracy
    assert result.interval["low"] < answers.accuracy < result.interval["high"]
    assert abs(answers.predictions.confidence.mean() - answers.accuracy) < 0.08
    assert answers.n_novel < 0.06 * answers.n
    assert result.to_dict()["groups"] == {"by": "slide", "n": 6} and plain.groups is None
    assert np.mean([each.accuracy for each in result.by_group]) == pytest.approx(stated(result))
    assert "for new groups" in str(result) and "from the same sources" in str(plain)


def test_a_held_out_groups_unlabelled_images_are_not_learnt_from(tmp_path):
    data = slides(6, 60, slide="s{g}")
    data["labels"] = np.where(np.arange(360) % 60 < 6, data["labels"], None)
    changed = data | {"embeddings": data["embeddings"].copy()}
    changed["embeddings"][6:60] = changed["embeddings"][6:60, ::-1]
    first, second = (
        ferryman.probes.FewLabelClassifier().fit(
            each["embeddings"], each["labels"], groups=data["slide"]
        )
        for each in (data, changed)
    )
    assert first.method_ == second.method_ == "self-trained"
    own = first.validation_.rows < 6
    assert (first.validation_.predicted[own] == second.validation_.predicted[own]).all()


def test_with_too_few_groups_there_is_no_number(tmp_path):
    result = ferryman.fit(slides(2, 90, slide="s{g}"), max_error=0.1, out=tmp_path)
    assert result.groups == Grouping("slide", 2) and "cannot be told" in str(result)
    assert (result.cross_validation, result.interval, result.recall) == ({}, None, {})
    assert ferryman.predict(slides(seed=2), model=result).predictions.review.all()


def test_a_class_of_one_group_is_named_and_left_out(tmp_path):
    data = slides(slide="s{g}")
    data["labels"][:8] = "d"
    result = ferryman.fit(data, out=tmp_path)
    assert "d" in result.classes and "d" not in result.recall
    assert any("'d' come from too few groups" in each for each in result.warnings)


@pytest.mark.parametrize("rule", ["Ward", r"^\w/(\d+)x", r"\d+x", "folder"])
def test_groups_can_be_stated_even_if_the_images_do_not_show_them(rule, tmp_path):
    data = slides(4, spread=0, ward="{g}", ids="{g}/{i}" if rule == "folder" else "{c}/{g}x{i}")
    assert ferryman.fit(data, groups=rule, out=tmp_path).groups.n == 4


@pytest.mark.parametrize("rule", ["slid", "(", "^nothing", "folder"])
def test_a_wrong_rule_is_refused_with_the_columns(rule, tmp_path):
    with pytest.raises(FerrymanError, match=r"--groups .*Its columns are 'slide'"):
        ferryman.fit(slides(slide="s{g}", ids="slide{g}_{i}"), groups=rule, out=tmp_path / "m")
    assert not (tmp_path / "m").exists()


def test_a_part_whose_views_all_have_the_wrong_label_is_a_suspect(tmp_path):
    data = parts() | {"part": np.arange(300) // 5}
    data["embeddings"] += 2 * MEANS[np.arange(300) // 5 % 3]
    data["labels"][:5] = "b"
    suspects = ferryman.fit(data, out=tmp_path).suspects
    assert {(s.id, s.suggested) for s in suspects if s.likely} == {(str(i), "a") for i in range(5)}


def test_the_predictions_outside_review_keep_the_error(fitted, tmp_path):
    new, file = slides(200, 9, seed=2), tmp_path / "p.csv"
    for _ in range(2):
        result = ferryman.predict(new, model=fitted, out=file)
    rows = [*csv.DictReader(file.open(encoding="utf-8-sig"))]
    kept = [row["label"] == row["true_label"] for row in rows if row["review"] == "false"]
    assert 0.1 * len(rows) < len(kept) == result.n - result.n_review
    assert 1 - np.mean(kept) <= 0.15 < 1 - result.accuracy
    assert result.n_review / result.n == pytest.approx(fitted.review.share, abs=0.1)
    in_memory = ferryman.load_model(fitted).predict(np.float32(new["embeddings"]))
    assert (in_memory.review == result.predictions.review).all()
    assert Image.open(fitted.out / "review.png").width > 500


def test_an_export_reviews_the_same_images(fitted, tmp_path):
    runtime, points = pytest.importorskip("onnxruntime"), np.float32(slides(seed=2)["embeddings"])
    session = runtime.InferenceSession(ferryman.export(fitted, out=tmp_path / "m.onnx").out)
    (review,) = session.run(["review"], {"embeddings": points})
    assert (review == ferryman.load_model(fitted).predict(points).review).all() and not review.all()


def test_too_few_labels_promise_nothing_and_a_new_fit_drops_the_review(tmp_path):
    few = slides(1, 30, spread=0, signal=4)
    result = ferryman.fit(few, max_error=0.02, out=tmp_path)
    assert result.review.share == 1 and f"about {result.review.more_labels} more" in str(result)
    enough = slides(1, 30 + result.review.more_labels, spread=0, signal=4)
    assert ferryman.fit(enough, max_error=0.02, out=tmp_path).review.share < 0.1
    assert ferryman.predict(few, model=ferryman.fit(few, out=tmp_path)).n_review is None
    assert not (tmp_path / "review.png").exists()
    with pytest.raises(FerrymanError, match="--max-error needs labels"):
        ferryman.fit(few["embeddings"], source=few, max_error=0.1, out=tmp_path)


def test_a_row_per_group_corrects_the_shares(tmp_path):
    model = ferryman.fit(slides(1, 900, spread=0, signal=0.6), out=tmp_path / "m")
    new = slides(2, 3000, seed=2, spread=0, signal=0.6, slide="={g}")
    rows = np.flatnonzero((new["labels"] == "a") | (np.arange(6000) < 3000))
    new = {key: np.array(values)[rows] for key, values in new.items()}
    for _ in range(2):
        result = ferryman.predict(new, model=model, by="slide", out=tmp_path / "g.csv")
    even, pure = csv.DictReader((tmp_path / "g.csv").open(encoding="utf-8-sig"))
    counted = np.mean(np.array(result.predictions.labels[3000:]) == "a")
    assert counted < 0.85 and float(pure["share_a"]) > 0.92 and pure["label"] == "a"
    assert float(even["low_b"]) < 1 / 3 < float(even["high_b"]) and even["n"] == "3000"
    assert not even["slide"].startswith("=") and len(result.by_group) == 2


@pytest.mark.parametrize("shots", [None, 20])
def test_probe_holds_groups_out(shots):
    data, options = slides(6, 60, slide="s{g}"), {"probes": "knn", "shots": shots, "draws": 6}
    by_group, plain = (ferryman.probe(data, groups=g, **options) for g in ("auto", "none"))
    truth = ferryman.probe(data, slides(100, 6, seed=2), **options).results["knn"].accuracy
    found = by_group.results["knn"]
    assert found.low < truth < found.high and plain.results["knn"].accuracy > truth + 0.1
    assert by_group.groups == Grouping("slide", 6)


def test_select_spreads_its_picks_over_the_groups():
    data = slides(20, 15, spread=0.3, signal=3, slide="{g}") | {"labels": None}
    picks = (ferryman.select(data, budget=20, groups=g).ids for g in ("slide", "none"))
    spread, plain = (len({int(each) // 15 for each in ids}) for ids in picks)
    assert spread >= 18 and spread > plain


def test_the_page_judges_an_image_without_its_groups_labels():
    data = from_arrays(slides(6, 100, slide="s{g}"), "data")
    labels = {row: data.class_names[label] for row, label in enumerate(data.labels)}
    data = data.with_labels(np.full(len(data), -1), [])
    by_group, plain = (
        ActiveLearner(data, 0, g).update(Answers(labels)).assessment for g in ("auto", "none")
    )
    assert by_group.groups == Grouping("slide", 6)
    assert by_group.curve[-1].accuracy < plain.curve[-1].accuracy - 0.15


def test_new_groups_are_normal_for_an_audit_and_a_monitor(tmp_path):
    source, days = (
        slides(15, 60, slide="s{g}"),
        [slides(1, 60, seed=s, slide="s{g}") for s in range(2, 10)],
    )
    unlabelled = [day | {"labels": None} for day in days]
    result, plain = (ferryman.audit(source, *unlabelled, groups=g) for g in ("auto", "none"))
    truth = [each.accuracy for each in ferryman.audit(source, *days).targets]
    assert abs(result.source.accuracy - np.mean(truth)) < 0.07 and result.source.groups.n == 15
    assert all(each.drift.p_value < 0.05 for each in plain.targets)
    assert sum(each.drift.p_value < 0.05 or "other" in each.causes for each in result.targets) <= 1
    estimates = [each.estimate for each in result.targets]
    assert sum(e.low <= t <= e.high for e, t in zip(estimates, truth, strict=True)) >= 7
    assert min(each.low for each in estimates) > 0.2

    assert ferryman.monitor.start(source, out=tmp_path).groups == Grouping("slide", 15)
    added = [ferryman.monitor.add(tmp_path, day) for day in unlabelled]
    assert not any(each.alert for each in added)
    assert added[0].estimate.accuracy == pytest.approx(estimates[0].accuracy)
    lost = [slides(5, 60, seed=s, signal=0) for s in (20, 21)]
    assert [ferryman.monitor.add(tmp_path, each) for each in lost][-1].alert


def test_refine_checks_its_gain_on_whole_groups(run, tmp_path):
    images, labels = pictures(60)
    for row, pixels in enumerate(images):
        (folder := tmp_path / "tiles" / str(labels[row])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / f"s{row // 30}-{row}.png")
    table = [f"{label}/s{row // 30}-{row}.png,{label}" for row, label in enumerate(labels)]
    (tmp_path / "l.csv").write_text("\n".join(["id,label", *table]))
    options = {"encoder": run, "labels": tmp_path / "l.csv", "groups": r"s(\d)"}
    result = ferryman.refine(tmp_path / "tiles", out=tmp_path / "run", **options)
    assert any("form only 2 groups" in each for each in result.warnings)


@pytest.mark.parametrize("layout", ["{c}/slide{g}", "Slide_{g}/{c}"])
def test_folders_of_slides_are_neither_classes_nor_a_choice_to_make(layout, run, tmp_path):
    for row, (pixels, label) in enumerate(zip(*pictures(36), strict=True)):
        folder = tmp_path / "tiles" / layout.format(c="abc"[label], g=row // 9)
        folder.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.uint8(pixels * (1 - row // 9 / 5))).save(folder / f"{row}.png")
    result = ferryman.fit(tmp_path / "tiles", encoder=run, out=tmp_path / "model")
    assert result.classes == [*"abc"] and result.groups.n == 4


def test_a_group_that_is_typed_in_two_ways_is_one():
    data = slides(patient="P{g}")
    data["patient"][1::2] = [f" {each.lower()}" for each in data["patient"][1::2]]
    assert found_in(data) == Grouping("patient", 12)


def test_a_named_part_is_kept_although_some_parts_look_alike():
    data = parts() | {"part": np.arange(300) // 5 * 2 + (np.arange(300) % 5 > 2)}
    assert found_in(data) == Grouping("part", 120)


def test_parts_that_are_merely_hard_to_classify_are_not_called_wrong(tmp_path):
    data = parts() | {"part": np.arange(300) // 5}
    own = np.arange(300) // 5
    # A third of two classes' parts show no sign of their class, as with a tiny defect.
    data["embeddings"] += 3 * MEANS[np.where(own % 9 < 3, 0, own % 3)]
    data["embeddings"][own % 9 < 3] += (MEANS[0] - MEANS[own % 3])[own % 9 < 3]
    assert max((each.score for each in ferryman.fit(data, out=tmp_path).suspects), default=0) < 0.6
