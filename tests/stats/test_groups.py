"""The statistics of grouped images, against slow references, invariances and closed forms."""

import numpy as np
import pytest
from scipy import stats

from ferryman.drift.drift_test import drift_test
from ferryman.stats.dependence import between_group_variance, dependence, means_without_own_group
from ferryman.stats.duplicates import similar_groups
from ferryman.stats.folds import stratified_folds
from ferryman.stats.intervals import Proportion, wilson
from ferryman.stats.quantification import Confusion
from ferryman.stats.risk_control import labels_factor, risk_coverage_curve, widest_selection


def clustered(rng, n_groups, size, width, spread):
    groups = np.arange(n_groups).repeat(size)
    offsets = spread * rng.normal(size=(n_groups, width))
    return offsets[groups] + rng.normal(size=(len(groups), width)), groups


def test_the_correlation_is_the_groups_part_of_the_variance_whatever_the_classes_do():
    rng = np.random.default_rng(0)
    points, groups = clustered(rng, 100, 12, 20, spread=0.5)
    classes = rng.integers(3, size=len(groups))
    found = dependence(points, classes, groups)
    assert found.correlation == pytest.approx(0.25 / 1.25, abs=0.02)
    assert between_group_variance(points, groups) == pytest.approx(20 * 0.25, rel=0.1)
    moved = 7 * points + 50 * rng.normal(size=(3, 20))[classes]
    assert dependence(moved, 5 - classes, 200 - groups).correlation == pytest.approx(
        found.correlation
    )


@pytest.mark.parametrize(("n", "n_classes", "n_groups"), [(40, 8, 5), (300, 3, 60), (300, 2, 3)])
def test_its_standard_error_is_that_of_shuffled_groups(n, n_classes, n_groups):
    rng, classes = np.random.default_rng(0), np.arange(n) % n_classes
    points = rng.normal(size=(n, 30)) * np.geomspace(3, 0.3, 30)
    found = [dependence(points, classes, rng.integers(n_groups, size=n)) for _ in range(150)]
    scores = [each.correlation / each.error for each in found]
    assert abs(np.mean(scores)) < 0.3 and 0.6 < np.std(scores) < 1.25


def test_means_without_the_own_group_match_a_loop():
    rng = np.random.default_rng(0)
    points, labels, groups = rng.normal(size=(30, 4)), np.arange(30) % 3, np.arange(30) % 4
    groups[labels == 2] = 9
    found = means_without_own_group(points, labels, groups)
    for row in np.flatnonzero(labels < 2):
        others = (labels == labels[row]) & (groups != groups[row])
        assert found[row] == pytest.approx(points[others].mean(axis=0))
    assert np.isnan(found[labels == 2]).all()


@pytest.mark.parametrize("seed", range(8))
def test_no_group_is_on_both_sides_and_every_held_out_class_is_trained_on(seed):
    rng = np.random.default_rng(seed)
    groups, labels = rng.integers(3 + 5 * seed, size=200), rng.integers(4, size=200)
    labels[np.flatnonzero(groups == 0)[:3]] = 4
    folds = stratified_folds(labels, 5, np.random.default_rng(0), groups=groups)
    for train, held in folds:
        assert not {*groups[train]} & {*groups[held]} and {*labels[held]} <= {*labels[train]}
    tested = np.sort(np.concatenate([held for _, held in folds]))
    assert tested.tolist() == np.flatnonzero(labels < 4).tolist()
    renamed = stratified_folds(9 - labels, 5, np.random.default_rng(0), groups=groups)
    assert [held.tolist() for _, held in renamed] == [held.tolist() for _, held in folds]


def test_an_interval_without_groups_is_wilsons_and_copies_do_not_narrow_it():
    right = np.arange(200) < 150
    assert Proportion.of(right).interval() == pytest.approx(wilson(0.75, 200))
    copies = Proportion.of(right.repeat(10), groups=np.arange(200).repeat(10))
    assert copies.interval() == pytest.approx(wilson(0.75, 200), abs=0.005)


@pytest.mark.parametrize(("n_groups", "size"), [(5, 100), (40, 5)])
def test_the_interval_holds_the_accuracy_of_all_groups(n_groups, size):
    rng, groups = np.random.default_rng(0), np.arange(n_groups).repeat(size)
    draws = [rng.random(len(groups)) < rng.beta(4, 1, n_groups)[groups] for _ in range(300)]

    def coverage(**more):
        ends = [Proportion.of(each, **more).interval() for each in draws]
        return np.mean([low <= 0.8 <= high for low, high in ends])

    assert coverage(groups=groups) >= 0.93 > coverage()


@pytest.mark.parametrize("n_groups", [None, 60])
def test_the_error_outside_review_is_rarely_above_the_rate(n_groups):
    rng, errors, coverages = np.random.default_rng(0), [], []
    for _ in range(40):
        groups = None if n_groups is None else np.arange(900) % n_groups
        hardness = 1 if groups is None else rng.uniform(0, 2, n_groups)[groups]
        confidence = rng.uniform(0.5, 1, 900)
        wrong = rng.random(900) < (1 - confidence) * hardness
        found = widest_selection(risk_coverage_curve(confidence, wrong, groups), 0.15)
        # Above a threshold t, the true error is (1 - t) / 2.
        errors.append((1 - found.threshold) / 2 if found else 0)
        coverages.append(found.coverage if found else 0)
    assert np.mean(np.array(errors) <= 0.15) >= 0.9 and np.mean(coverages) > 0.25


def test_the_labels_that_it_asks_for_are_enough_and_no_number_helps_a_poor_classifier():
    def curve(n, every):
        return risk_coverage_curve(np.linspace(1, 0.5, n), np.arange(n) % every == every - 1, None)

    assert widest_selection(curve(30, 1000), 0.02) is None
    factor = labels_factor(curve(30, 1000), 0.02)
    assert widest_selection(curve(round(30 * factor) + 1, 1000), 0.02)
    assert not widest_selection(curve(round(20 * factor), 1000), 0.02)
    assert labels_factor(curve(300, 3), 0.02) is None


def test_class_shares_undo_the_known_errors():
    rng, rates = np.random.default_rng(0), np.array([[0.9, 0.1], [0.3, 0.7]])
    confusion = Confusion(10_000 * rates, 0.0)
    value, low, high = confusion.class_shares(np.array([4_200, 5_800]), rng)
    assert value[0] == pytest.approx((0.42 - 0.3) / (0.9 - 0.3), abs=0.002)
    assert low[0] < 0.2 < high[0] < low[0] + 0.06
    varied = Confusion(10_000 * rates, 0.1).class_shares(np.array([4_200, 5_800]), rng)
    assert varied[2, 0] - varied[1, 0] > 0.3
    perfect = Confusion(10_000 * np.eye(2), 0.0).class_shares(np.array([30, 70]), rng)
    assert perfect[1:, 0] == pytest.approx(stats.beta(30.5, 70.5).interval(0.95), abs=0.025)


def test_new_groups_alone_are_no_drift_but_a_shift_is():
    rng, alarms = np.random.default_rng(0), []
    for seed in range(20):
        (first, own), (second, theirs) = (clustered(rng, 8, 10, 6, spread=1) for _ in range(2))
        sides = (None, second), ((own, theirs), second), ((own, theirs), second + 2)
        alarms.append([drift_test(first, side, seed, g).p_value < 0.05 for g, side in sides])
    by_image, by_group, shifted = np.mean(alarms, axis=0)
    assert by_image > 0.8 and by_group <= 0.15 and shifted == 1


@pytest.mark.parametrize("width", [2, 4, 8, 64])
def test_independent_points_are_not_joined_in_any_number_of_dimensions(width):
    rng, labels = np.random.default_rng(0), np.arange(600) % 30
    points = 5 * rng.normal(size=(30, width))[labels] + rng.normal(size=(600, width))
    assert similar_groups(points, labels) is None


def test_a_copy_of_a_training_image_in_another_group_is_not_tested():
    rng, labels, groups = np.random.default_rng(0), np.arange(120) % 2, np.arange(120) // 20
    points = rng.normal(size=(120, 30))
    points[100:110] = points[:10]
    tested = np.concatenate(
        [held for _, held in stratified_folds(labels, 5, rng, None, points, groups)]
    )
    assert sorted(tested) == [*range(10, 100), *range(110, 120)]
