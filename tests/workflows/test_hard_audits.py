"""Away from its comfort, an audit may say that it cannot tell. It may not be sure and wrong."""

import csv
import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

import ferryman
from ferryman import FerrymanError
from ferryman.models.stored import read_model
from tests.helpers import classes, ferryman_command

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def blind(source, target, **options):
    """The audit without the target's labels, and the accuracy that they would have shown."""
    result = ferryman.audit(source, target[0], **options)
    return result, result.targets[0], ferryman.audit(source, target, **options).targets[0].accuracy


def covers(estimate, truth):
    return estimate.low <= truth <= estimate.high


def fill_in(label_file, labels, delimiter=","):
    with label_file.open(newline="") as file:
        rows = [row | {"label": labels[int(row["id"])]} for row in csv.DictReader(file)]
    with label_file.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows(rows)
    return label_file


@pytest.mark.parametrize("k", [2, 30, pytest.param(400, marks=pytest.mark.slow)])
def test_without_a_shift_the_range_is_sampling_error(k):
    gap, n = {2: 2.5, 30: 5, 400: 6}[k], max(1000, 4 * k)
    _, found, truth = blind(classes(n, k, gap), classes(1000, k, gap, seed=1))
    error = np.sqrt(truth * (1 - truth) * (1 / n + 1 / 1000))
    assert covers(found.estimate, truth) and found.estimate.high - found.estimate.low < 5 * error
    assert found.verdict.startswith("Accuracy holds") and not found.causes and not found.warnings


def test_clean_batches_pass_a_gate_below_them():
    batches = [classes(100, 5, 3.8, seed=seed)[0] for seed in range(1, 5)]
    result = ferryman.audit(classes(1000, 5, 3.8), *batches, fail_under=0.72)
    assert result.passed and all(found.passed for found in result.targets) and not result.warnings


def test_each_target_has_its_own_gate_and_a_verdict_that_agrees():
    source, clean = classes(1000, 5, 4), classes(400, 5, 4, seed=1)[0]
    noisy = classes(400, 5, 4, seed=2, noise=3)[0]
    result = ferryman.audit(source, clean, noisy, fail_under=0.7)
    assert [found.passed for found in result.targets] == [True, False] and result.passed is False
    assert [found.verdict[:9] for found in result.targets] == ["It passes", "It fails "]
    strict = ferryman.audit(source, clean, fail_under=0.99).targets[0]
    assert strict.passed is False and "holds" not in strict.verdict
    assert ferryman.audit(source, clean).targets[0].passed is None


@pytest.mark.parametrize("share", [0.15, 0.3, 0.5])
def test_the_novel_share_within_a_domain(share):
    shares = [(1 - share) / 5] * 5 + [share / 2] * 2
    target = classes(1000, 7, 5, seed=1, shares=shares)
    _, found, truth = blind(classes(1000, 5, 5), target)
    span, novel = found.intervals["novel_share"], (target[1] >= 5).mean()
    assert found.novel_share == pytest.approx(novel, abs=0.05) and found.causes == ["novel"]
    assert span["low"] <= novel <= span["high"] and covers(found.estimate, truth)


def test_new_class_shares_are_no_novelty():
    target = classes(600, 5, 4, seed=1, shares=[0.8, 0.2, 0, 0, 0])
    _, found, truth = blind(classes(1000, 5, 4), target)
    assert found.causes == ["class-mix"] and found.novel_share < 0.03
    assert covers(found.estimate, truth)


@pytest.mark.parametrize(("k", "n_novel", "gap"), [(2, 5, 8), (5, 1, 6), (10, 10, 6), (5, 3, 15)])
def test_an_unrelated_target_fails_and_is_never_free_of_novelty(k, n_novel, gap):
    target = classes(600, k + n_novel, gap, seed=1, shares=[0] * k + [1 / n_novel] * n_novel)
    result = ferryman.audit(classes(600, k, gap), target[0], fail_under=0.05)
    found = result.targets[0]
    assert result.passed is False and found.unrelated and found.novel_share is None
    assert "unrelated" in found.verdict and "cannot tell" in str(result)


def test_a_shift_that_could_hide_new_classes_prints_no_share():
    points, labels = classes(600, 5, 4, seed=1, noise=1.2)
    points += np.random.default_rng(0).normal(size=(5, 64))[labels] * 0.3
    result, found, truth = blind(classes(1000, 5, 4), (points, labels))
    assert found.novel_share is None and "cannot be told" in result.warnings[0]
    assert found.intervals["novel_share"]["high"] > 0.5 and covers(found.estimate, truth)


@pytest.mark.parametrize("share", [0.3, 1])
def test_blank_frames_are_novel_as_predict_finds(share, tmp_path):
    source, (points, _) = classes(600, 5, 5), classes(400, 5, 5, seed=1)
    points[: int(400 * share)] = np.random.default_rng(5).normal(size=64) * 3
    model = ferryman.fit(source, probe="nearest-mean", out=tmp_path / "model")
    flagged = ferryman.predict(points, model=model, out=tmp_path / "p.csv").n_novel / 400
    found = ferryman.audit(source, points, model=model).targets[0]
    assert found.novel_share == pytest.approx(share, abs=0.04) == flagged
    assert found.causes == ["frozen"]


def test_wrong_source_labels_are_named_and_allowed_for():
    (points, labels), target = classes(1500, 5, 5), classes(800, 5, 5, seed=1)
    wrong = np.where(np.arange(1500) < 150, (labels + 1 + np.arange(1500) // 5 % 4) % 5, labels)
    result, found, truth = blind((points, wrong), target)
    assert (
        re.match("About (9|10|11)% of the labels", result.warnings[0])
        and result.source.accuracy < truth - 0.07
    )
    assert covers(found.estimate, truth) and found.estimate.high - found.estimate.low < 0.12


def test_frames_of_a_video_do_not_flatter_the_source():
    clips, labels = classes(80, 4, 3)
    frames = clips.repeat(15, 0) + np.random.default_rng(0).normal(0, 0.03, (1200, 64))
    result, found, truth = blind((frames, labels.repeat(15)), classes(600, 4, 3, seed=1))
    assert "near duplicates" in result.warnings[0] and "falls" not in found.verdict
    assert result.source.accuracy == pytest.approx(truth, abs=0.1) and covers(found.estimate, truth)


@pytest.fixture
def overfitted(tmp_path):
    source = classes(150, 5, 2.5, width=200)
    model = ferryman.fit(source, probe="linear", out=tmp_path / "model")
    return source, classes(600, 5, 2.5, width=200, seed=1), model


def test_a_source_that_the_model_was_fitted_on_is_recognised(overfitted):
    (points, labels), target, model = overfitted
    again = (
        points[::-1] * (1 + np.random.default_rng(0).normal(0, 1e-5, points.shape)),
        labels[::-1],
    )
    result, found, truth = blind(again, target, model=model)
    assert result.source.accuracy == pytest.approx(model.cross_validation["linear"])
    assert result.source.cross_validated and "falls" not in found.verdict
    assert covers(found.estimate, truth)
    assert not ferryman.audit(target, points, model=model).source.cross_validated


@pytest.mark.parametrize("kind", ["released", "scikit-learn"])
def test_so_is_one_that_a_model_without_a_record_has_learnt_by_heart(overfitted, kind):
    source, target, model = overfitted
    (model.out / "fitted_on.safetensors").unlink()
    model = model if kind == "released" else LogisticRegression().fit(*source)
    result, found, truth = blind(source, target, model=model)
    assert "trained on" in " ".join(result.warnings) and "falls" not in found.verdict
    assert result.source.accuracy > truth + 0.3 and covers(found.estimate, truth)


@pytest.mark.parametrize("recorded", [True, False])
def test_labels_that_the_model_was_fitted_on_measure_nothing(recorded, tmp_path):
    source, (points, labels) = (classes(800, 5, 3, width=128, seed=seed) for seed in (0, 1))
    few = points, np.where(np.arange(800) < 50, labels, -1)
    model = ferryman.fit(few, probe="linear", out=tmp_path / "model")
    if not recorded:
        (model.out / "fitted_on.safetensors").unlink()
    truth = ferryman.audit(source, (points[50:], labels[50:]), model=model).targets[0].accuracy
    found = ferryman.audit(source, few, model=model).targets[0]
    assert found.estimate.method == "label-free" and abs(found.estimate.accuracy - truth) < 0.08
    assert ("fitted on" if recorded else "used in training") in found.warnings[0]


def test_the_other_labels_still_measure_and_a_sample_avoids_the_fitted_ones(tmp_path):
    source, (points, labels) = classes(300, 5, 3), classes(300, 5, 3, seed=1)
    model = ferryman.fit((points[:100], labels[:100]), probe="linear", out=tmp_path / "model")
    rest = ferryman.audit(source, (points[100:], labels[100:]), model=model).targets[0]
    found = ferryman.audit(source, (points, labels), model=model).targets[0]
    assert found.estimate == rest.estimate and "100 labels are left out" in found.warnings[0]
    assert (
        min(map(int, ferryman.select(points, budget=60, purpose="audit", model=model).ids)) >= 100
    )
    with pytest.raises(FerrymanError, match="fitted on all but 200"):
        ferryman.select(points, budget=201, purpose="audit", model=model)


def test_labels_chosen_for_training_are_no_random_sample(tmp_path):
    source, (points, labels) = classes(600, 5, 3), classes(600, 5, 3, seed=1)
    ferryman.select(points, budget=30, out=tmp_path / "todo.csv")
    assert (tmp_path / "todo.csv").read_text().startswith("id,label\n")
    renamed = shutil.move(fill_in(tmp_path / "todo.csv", labels), tmp_path / "done.csv")
    found = ferryman.audit(source, points, target_labels=renamed).targets[0]
    assert found.estimate.method == "label-free" and "chosen for training" in found.warnings[0]
    (tmp_path / "random.csv").write_text("id,label\n" + "".join(f"{i},\n" for i in range(60)))
    sample = fill_in(tmp_path / "random.csv", labels)
    assert ferryman.audit(source, points, target_labels=sample).targets[0].n_labelled == 60


def test_labels_from_one_end_of_a_sorted_folder_are_no_random_sample():
    points, labels = classes(600, 5, 3, seed=1)
    first = np.where((labels == 0) & (np.arange(600) < 250), labels, -1)
    found = ferryman.audit(classes(600, 5, 3), (points, first)).targets[0]
    assert found.estimate.method == "label-free" and "random sample" in found.warnings[0]


@pytest.mark.parametrize("delimiter", [",", ";"])
def test_an_audit_honours_the_design_of_its_sample(tmp_path, delimiter):
    source, (points, labels) = classes(1000, 5, 4.2), classes(2000, 5, 4.2, seed=1)
    label_file = tmp_path / "sample.csv"
    ferryman.select(points, budget=9, purpose="audit", source=source, out=label_file)
    chosen = ferryman.select(points, budget=400, purpose="audit", source=source, out=label_file)
    assert len(set(chosen.ids)) == 400 and sum(chosen.sampling_weights) == pytest.approx(
        2000, rel=0.05
    )
    whole = ferryman.audit(source, (points, labels)).targets[0]
    rows = list(map(int, chosen.ids))
    unweighted = ferryman.audit(source, (points[rows], labels[rows])).targets[0].accuracy
    found = ferryman.audit(
        source, points, target_labels=fill_in(label_file, labels, delimiter)
    ).targets[0]
    assert found.estimate.method == "prediction-powered" and covers(found.estimate, whole.accuracy)
    assert abs(found.accuracy - whole.accuracy) < 0.02 < whole.accuracy - unweighted
    label_file.write_text("id,label,sampling_weight\n3,1,many\n")
    with pytest.raises(FerrymanError, match=r"line 2.*'many'"):
        ferryman.audit(source, points, target_labels=label_file)


def test_select_for_an_audit_on_the_command_line(tmp_path):
    np.savez(tmp_path / "t.npz", embeddings=classes(200, 3, 4, seed=1)[0])
    ferryman.fit(classes(90, 3, 4), out=tmp_path / "model")
    start = "select", "t.npz", "--budget", 20, "--out", "s.csv", "--model", "model"
    assert "Add --for audit" in ferryman_command(*start, cwd=tmp_path).stderr
    assert "--target-labels" in ferryman_command(*start, "--for", "audit", cwd=tmp_path).stdout
    assert len((tmp_path / "s.csv").read_text().splitlines()) == 21


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(10, 40),
    m=st.sampled_from([10, 13, 120]),
    k=st.integers(2, 9),
    width=st.sampled_from([1, 2, 3, 8, 50]),
    noise=st.sampled_from([0, 1e-3, 1]),
    move=st.sampled_from([0, 1, 30]),
    labelled=st.sampled_from([0, 1, 9]),
)
def test_any_small_input_gives_figures_in_order(
    tmp_path_factory, n, m, k, width, noise, move, labelled
):
    source, (points, labels) = (
        classes(n, k, 5, width, noise=noise),
        classes(m, k, 5, width, 1, noise),
    )
    result = ferryman.audit(source, (points + move, np.where(np.arange(m) < labelled, labels, -1)))
    json.dumps(result.to_dict(), allow_nan=False)
    estimate = result.targets[0].estimate
    assert estimate.accuracy is None or 0 <= estimate.low <= estimate.accuracy <= estimate.high <= 1
    model = ferryman.fit(points + move, source=source, out=tmp_path_factory.mktemp("model"))
    assert np.isfinite(read_model(model).classifier.logits(points)).all()
