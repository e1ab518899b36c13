import json

import numpy as np
import pytest

import ferryman
from ferryman import FerrymanError
from tests.helpers import blobs, pictures

SOURCE = blobs(800, noise=2)
SKEWED = [0.55, 0.25, 0.14, 0.06]


def audited(target, source=SOURCE, **options):
    result = ferryman.audit(source, target, **options)
    json.dumps(result.to_dict(), allow_nan=False)
    return result.targets[0]


def numbers(value):
    if isinstance(value, dict):
        return numbers(list(value.values()))
    if isinstance(value, list):
        return [number for item in value for number in numbers(item)]
    return [value] if isinstance(value, int | float) else []


@pytest.mark.parametrize(
    "change", [{}, {"shift": 1.0}, {"shares": SKEWED}, {"shift": 0.7, "shares": SKEWED}]
)
def test_the_estimate_is_near_the_truth_and_never_reads_the_labels(change):
    points, labels = blobs(800, seed=1, noise=2, **change)
    blind, labelled = audited(points), audited((points, labels))
    assert blind.estimate == labelled.label_free_estimate
    assert blind.estimate.low < labelled.accuracy < blind.estimate.high
    # A shift and new shares together are partly confounded.
    slack = 0.1 if len(change) == 2 else 0.05
    assert blind.estimate.accuracy == pytest.approx(labelled.accuracy, abs=slack)
    assert blind.accuracy is blind.target_error_bound is blind.hinge["bias"] is None
    assert "mean_shift" in blind.estimated and blind.mean_shift == pytest.approx(
        labelled.mean_shift, abs=0.05
    )
    assert blind.novel_share < 0.04 and (blind.drift.p_value < 0.05) == bool(change)


def test_without_shift_the_mean_shift_is_at_its_floor():
    found = audited(blobs(seed=1, noise=2))
    assert found.mean_shift == pytest.approx(found.mean_shift_floor, rel=0.15)
    assert all(
        span["low"] <= getattr(found, name) <= span["high"]
        for name, span in found.intervals.items()
    )


def test_a_few_labels_correct_an_estimate_that_is_wrong():
    points, labels = blobs(800, seed=1, noise=2)
    swapped = np.where(np.arange(800) < 50, (labels + 1) % 4, -1)
    found = audited((points, swapped), fail_under=0.5)
    assert found.estimate.method == "prediction-powered"
    assert found.estimate.high < 0.25 < 0.7 < found.label_free_estimate.accuracy


def test_a_novel_class_is_found_with_and_without_labels():
    source, (points, labels) = blobs(noise=0.5), blobs(500, classes=5, seed=1, noise=0.5)
    blind, labelled = audited(points, source), audited((points, labels), source)
    assert blind.novel_share == pytest.approx(0.2, abs=0.04) and labelled.novel_share == 0.2
    assert blind.estimate.accuracy == pytest.approx(0.8, abs=0.04)
    assert (labels[np.argsort(-blind.novelty)[:80]] == 4).mean() > 0.95
    new = labelled.classes[4]
    assert new.status == "novel" and new.novel_bias["hinge"] == pytest.approx(
        2 * new.hull_residual, rel=1e-5
    )
    assert blind.novel_groups[0].hull_residual == pytest.approx(new.hull_residual, rel=0.1)


@pytest.mark.parametrize("labelled", [True, False])
def test_renaming_classes_changes_no_figure_and_a_seed_fixes_all(labelled):
    (x, y), (u, v) = blobs(noise=2), blobs(seed=1, shift=0.5, noise=2)
    results = []
    for names in map(np.array, (["a", "b", "c", "d"], ["a", "b", "c", "d"], ["z", "m", "a", "q"])):
        found = ferryman.audit((x, names[y]), (u, names[v]) if labelled else u).to_dict()[
            "targets"
        ][0]
        found["classes"].sort(key=lambda row, names=names: list(names).index(row["name"]))
        results.append(found | {"confusions": []})
    assert results[0] == results[1]
    np.testing.assert_allclose(numbers(results[0]), numbers(results[2]), atol=1e-5)


def test_the_users_logits_and_models_are_audited(tmp_path):
    def with_logits(points, labels):
        always_b = np.tile([1.0, 0, 0, 0], (len(labels), 1))
        return {
            "embeddings": points,
            "labels": labels,
            "class_names": list("bacd"),
            "logits": always_b,
        }

    target = blobs(seed=1, noise=2, shares=SKEWED)
    found = audited(with_logits(*target), with_logits(*SOURCE))
    assert (
        found.accuracy
        == (target[1] == 0).mean()
        == pytest.approx(found.label_free_estimate.accuracy, abs=0.1)
    )
    model = ferryman.fit(SOURCE, probe="mean", out=tmp_path / "model")
    found = audited(target, model=model, normalize=False)
    assert found.accuracy == found.source_mean_accuracy != found.nearest_source_mean_accuracy


def test_latent_classes_recover_the_shift():
    source, target = blobs(noise=0.4), blobs(seed=1, noise=0.4, shift=0.2)
    result = ferryman.audit(source[0], target[0], fail_under=0.1)
    assert (result.source.latent, len(result.source.classes), result.passed) == ("kmeans", 4, False)
    assert result.targets[0].mean_shift == pytest.approx(
        audited(target, source).mean_shift, rel=0.02
    )


def test_each_image_as_its_own_class():
    views = np.random.default_rng(0).normal(size=(20, 3, 2))
    source, target = (
        {"embeddings": v[:, 0], "views": v} for v in (views, views + np.array([3, 4]))
    )
    assert audited(target, source, latent="images", normalize=False).mean_shift == pytest.approx(5)


def test_a_dm_run_gets_the_dm_table(run, photos, other_photos):
    result = ferryman.audit(photos, other_photos, encoder=run)
    assert np.sum(result.source.dm["part_mass"], axis=1) == pytest.approx([1 / 3] * 3)
    assert (
        result.targets[0].dm["certified"] is False and result.targets[0].dm["certificate_gap"] > 0
    )


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        (SOURCE, blobs(width=5), "24 dimensions.*5"),
        (SOURCE, (SOURCE[0], SOURCE[1] + 10), "share no class"),
        (SOURCE, np.zeros((20, 24)), "all zeros"),
        (SOURCE, np.full((20, 24), np.inf), "infinite"),
        (blobs(classes=1), SOURCE[0], "single class"),
        ((np.ones((20, 24)), np.arange(20) % 2), SOURCE, "all identical"),
        (
            *({"embeddings": SOURCE[0], "meta": {"fingerprint": f}} for f in "ab"),
            "different encoders",
        ),
    ],
)
def test_refusals(source, target, message):
    with pytest.raises(FerrymanError, match=message):
        ferryman.audit(source, target)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("target", "reason"), [(SOURCE[0][:1], "fewer than"), (np.ones((30, 24)), "identical")]
)
def test_what_cannot_be_estimated_is_null_with_its_reason(target, reason, tmp_path):
    result = ferryman.audit(SOURCE, target, fail_under=0, out=tmp_path)
    found = result.targets[0]
    assert (
        found.estimate.accuracy is None and reason in " ".join(found.warnings) and not result.passed
    )
    assert "no accuracy can be given" in found.verdict.lower()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_classes_of_one_image_and_missing_ones(tmp_path):
    points, labels = blobs(61, classes=3)
    result = ferryman.audit(
        (points, np.append(labels[:60], 3)), (points[:1], labels[:1]), blobs(seed=1), out=tmp_path
    )
    assert [row.status for row in result.targets[0].classes] == ["shared", *["missing"] * 3]
    assert result.targets[0].hinge["bias"] is None and "single image of '3'" in result.warnings[0]


def test_sweep_generates_corruptions_or_reads_them(run, photos, other_photos, tmp_path):
    result = ferryman.sweep(photos, other_photos, encoder=run, out=tmp_path)
    assert len(result.points) == 76 and result.approximate == ["motion_blur", "snow", "frost"]
    assert result.rank_correlation < 0 and (tmp_path / "sweep.png").exists()
    pixels, labels = pictures(seed=2)
    np.save(tmp_path / "contrast.npy", np.concatenate([pixels // level for level in range(1, 6)]))
    np.save(tmp_path / "labels.npy", np.tile(labels, 5))
    stored = ferryman.sweep(pictures(), tmp_path, encoder=run)
    shifts = [point.mean_shift for point in stored.points]
    assert len(shifts) == 5 and shifts == sorted(shifts) and not stored.approximate


def test_a_tight_class_that_moved_a_little_is_not_novel():
    points, labels = blobs(seed=1, noise=0.02)
    found = audited(points + 0.2 * (labels == 1)[:, None], blobs(noise=0.02), normalize=False)
    assert found.novel_share == 0 and found.estimate.accuracy > 0.95
    assert max(found.classes, key=lambda row: row.class_shift).name == "1"


def test_a_proportion_has_one_interval_even_when_every_answer_is_right():
    found = audited(blobs(24, seed=1, noise=0.1), blobs(noise=0.1))
    wilsons = pytest.approx({"low": 24 / (24 + 1.959964**2), "high": 1})
    assert found.accuracy == 1 and found.intervals["accuracy"] == wilsons
    assert {"low": found.estimate.low, "high": found.estimate.high} == wilsons
    assert found.intervals["source_mean_accuracy"] == wilsons
