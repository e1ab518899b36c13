"""Streams of Gaussian classes, whose true accuracy is known."""

import numpy as np
import pytest

import ferryman
from ferryman import monitor
from tests.helpers import classes

K, GAP = 6, 4.0
MEANS = np.array([classes(6000, K, GAP)[0][c::K].mean(axis=0) for c in range(K)])
SPAN = np.linalg.svd(MEANS - MEANS.mean(axis=0))[2]


def drawn(seed, n=100, shares=(1 / K,) * K, **options):
    return classes(n, K, GAP, seed=seed, shares=shares, **options)


@pytest.fixture(params=["nearest mean", "model", "model of the reference"])
def watch(request, tmp_path):
    reference, model = drawn(0, 900), None
    if request.param != "nearest mean":
        training = reference if request.param == "model of the reference" else drawn(1, 900)
        model = ferryman.fit(training, out=tmp_path / "model").out
    return monitor.start(reference, model=model, out=tmp_path / "watch").out


def stream(watch, batches):
    return [monitor.add(watch, points) for points in batches]


def normal(count, start=10):
    return [drawn(seed)[0] for seed in range(start, start + count)]


def test_normal_days_are_quiet(watch):
    results = stream(watch, normal(50))
    assert not any(each.alert for each in results)
    assert sum(bool(each.causes) for each in results) <= 2
    usual = monitor.show(watch).reference_accuracy
    assert np.mean([each.estimate.accuracy for each in results]) == pytest.approx(usual, abs=0.025)


@pytest.mark.parametrize("n", [10, 30, 3000])
@pytest.mark.slow
def test_so_are_small_and_large_batches(watch, n):
    results = stream(watch, [drawn(seed, n)[0] for seed in range(10, 50 if n < 100 else 16)])
    assert not any(each.alert for each in results)


@pytest.mark.parametrize(("length", "most"), [(1.5, 0), (6, 1)])
def test_harmless_drift_is_shown_but_is_no_alert(watch, length, most):
    # Under a displacement as long as a class is wide, an unlucky batch may ring once.
    results = stream(watch, [points + length * SPAN[-1] for points in normal(25)])
    assert sum(each.alert for each in results) <= most
    assert np.mean([each.causes == ["other"] for each in results]) > 0.8


@pytest.mark.parametrize(
    "change",
    [
        lambda seed: drawn(seed, noise=1.55)[0],
        lambda seed: drawn(seed)[0] + 0.6 * (MEANS[0] - MEANS[1]) + SPAN[-1],
        lambda seed: drawn(seed)[0] + 0.6 * (MEANS[0] - MEANS[1]),
    ],
    ids=["noise", "displaced", "displaced along the means"],
)
def test_a_sudden_loss_is_caught_at_once_and_the_alert_ends_with_it(watch, change):
    results = stream(watch, [*normal(8), change(100), change(101), *normal(3, 200)])
    assert [each.alert for each in results] == [False] * 8 + [True] * 2 + [False] * 3
    assert results[8].causes and results[8].estimate.accuracy < results[0].estimate.accuracy - 0.05


def test_a_slow_decline_is_caught_by_the_batches_together(watch):
    # Each step costs about a point.
    declining = [drawn(100 + t, noise=1 + 0.028 * t)[0] for t in range(1, 14)]
    alerts = [each.alert for each in stream(watch, [*normal(10), *declining])]
    assert 12 <= alerts.index(True) < 22


def test_one_class_alone_is_named_and_is_no_alert(watch):
    batches = [drawn(seed, shares=np.eye(K)[2])[0] for seed in range(10, 16)]
    for result in stream(watch, batches):
        assert result.causes == ["class-mix"] and "'2'" in result.explanations[0].sentence
        assert result.class_shares["2"] > 0.75 and not result.alert


def test_new_classes(watch):
    points = drawn(10)[0]
    points[:30] = drawn(11, 30)[0] - MEANS[drawn(11, 30)[1]] + MEANS.mean(axis=0) + 6 * SPAN[-1]
    monitor.add(watch, drawn(12, shares=np.eye(K)[2])[0])  # Another change must not mask them.
    result = monitor.add(watch, points)
    assert result.alert and result.causes[0] == "novel"
    assert result.novel_share == pytest.approx(0.3, abs=0.08)
    assert all(int(row) < 30 for row in result.explanations[0].examples)


@pytest.mark.parametrize("count", [20, 100])
def test_a_frozen_camera_always_is_an_alert(watch, count):
    points = drawn(10)[0]
    points[:count] = points[0] + 0.01 * np.random.default_rng(0).normal(size=(count, 64))
    for day in ("2026-01-01", "2026-01-02"):
        result = monitor.add(watch, points, date=day)
        assert result.alert and result.new and result.causes[0] == "frozen"
        assert result.explanations[0].share == count / 100
        assert (result.estimate.accuracy is None) == (count == 100)
    assert not monitor.add(watch, points, date=day).new


def test_bursts_like_the_references_are_not_frozen(tmp_path):
    def video(seed, scenes):
        points, labels = drawn(seed, scenes)
        jitter = 0.02 * np.random.default_rng(seed).normal(size=(10 * scenes, 64))
        return np.repeat(points, 10, axis=0) + jitter, np.repeat(labels, 10)

    watch = monitor.start(video(0, 200), out=tmp_path / "watch").out
    assert not any(each.alert for each in stream(watch, [video(s, 12)[0] for s in range(1, 15)]))


def test_labels_reveal_what_images_cannot_and_correct_later_batches(watch):
    batches = [drawn(seed) for seed in range(10, 14)]
    assert not any(each.alert for each in stream(watch, [points for points, _ in batches]))
    points, labels = batches[1]
    result = monitor.add(watch, points, labels=np.where(labels < 3, (labels + 1) % 3, labels))
    assert result.alert and not result.new and result.estimate.method == "labels"
    first, _, *later = monitor.show(watch).batches
    assert not first.alert and first.estimate.accuracy > 0.8
    for each in [*later, monitor.add(watch, drawn(20)[0])]:
        assert each.alert and each.estimate.accuracy == pytest.approx(0.45, abs=0.15)
    assert not monitor.add(watch, drawn(21)).alert
    assert monitor.add(watch, drawn(22)[0]).estimate.accuracy > 0.8


def test_labels_withdraw_a_false_alert(watch):
    def halfway(seed):
        """Every image is nearer the boundaries, but stays on its side."""
        points, labels = drawn(seed, noise=0.35)
        noise = np.random.default_rng(seed).normal(size=(100, 64 - K)) @ SPAN[K:]
        return MEANS.mean(axis=0) + 0.35 * (points - MEANS.mean(axis=0)) + noise, labels

    assert monitor.add(watch, halfway(10)[0]).alert
    assert not monitor.add(watch, halfway(10)).alert
    assert monitor.show(watch).batches[0].alerted
    later = monitor.add(watch, halfway(11)[0])
    assert not later.alert and later.estimate.accuracy > 0.85


def test_normal_days_with_labels_are_quiet(watch):
    assert not any(monitor.add(watch, drawn(seed)).alert for seed in range(10, 40))


def test_labels_of_only_the_doubtful_images_are_not_taken_for_a_sample(watch):
    points, labels = drawn(10, 400)
    wrong = np.linalg.norm(points[:, None] - MEANS, axis=2).argmin(axis=1) != labels
    result = monitor.add(watch, points, labels=np.where(wrong, labels, -1))
    assert not result.alert and result.estimate.method == "label-free"
    assert "random sample" in result.warnings[0]


@pytest.mark.parametrize("seed", range(4))
def test_a_class_of_nearly_equal_images_is_neither_frozen_nor_novel(seed, tmp_path):
    """Such as tiles of open sea."""

    def with_sea(seed, n):
        points, labels = drawn(seed, n)
        sea = (labels == 0) & (np.arange(n) % 5 > 0)
        points[sea] = MEANS[0] + 0.05 * (points[sea] - MEANS[0])
        return points, labels

    reference, (target, _) = with_sea(seed, 900), with_sea(seed + 10, 500)
    assert ferryman.audit(reference, target).targets[0].causes == []
    watch = monitor.start(reference, out=tmp_path).out
    assert not any(each.alert for each in stream(watch, np.split(target, 5)))
