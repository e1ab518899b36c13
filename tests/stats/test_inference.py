"""The statistics behind the estimates, against slow references and known answers."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import ndtr
from scipy.stats import ttest_1samp

from ferryman.classifiers.adaptation.priors import priors_from_logits
from ferryman.classifiers.discriminant import Discriminant
from ferryman.stats.calibration import wrong_label_rate
from ferryman.stats.contamination import contamination, weighted_ranks
from ferryman.stats.duplicates import duplicate_groups, linked_groups
from ferryman.stats.folds import stratified_folds
from ferryman.stats.intervals import bootstrap_interval, mean_interval, prediction_powered
from ferryman.stats.novelty import two_sample_scores
from ferryman.stats.sampling_design import draw_for_accuracy, looks_random
from ferryman.stats.vectors import class_means, normalised
from tests.helpers import classes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_held_out_discriminant_scores_equal_a_refit():
    points, labels = classes(30, 3, 4, width=6)
    points[:, 0] *= 5
    model = Discriminant(points, labels)
    found = model.held_out_scores(model.whiten(points), labels)
    for row in range(5):
        rest, theirs = np.delete(points, row, 0), np.delete(labels, row)
        means = class_means(rest, theirs, 3)
        covariance = (rest - means[theirs]).T @ (rest - means[theirs]) / 27
        precision = np.linalg.inv(covariance + model.penalty * np.eye(6))
        slow = cdist(points[[row]], means, "mahalanobis", VI=precision)[0] ** 2 / -2
        slow[labels[row]] *= (1 + 1 / 10) / (1 + 1 / 9)  # As if its mean were of ten points.
        np.testing.assert_allclose(found[row], slow, rtol=1e-3)


def test_the_discriminant_ignores_rotation_and_scale_and_is_affine(rng):
    points, labels = classes(90, 3, 4, width=6)
    turned = 7 * points @ np.linalg.qr(rng.normal(size=(6, 6)))[0] + 3
    first, second = Discriminant(points, labels), Discriminant(turned, labels)
    scores = first.scores(first.whiten(points))
    np.testing.assert_allclose(second.scores(second.whiten(turned)), scores, atol=1e-3)
    assert np.ptp(first.nearest_of(first.means)(points) - scores, axis=1).max() < 1e-3


def test_two_sample_scores_equal_a_refit(rng):
    points, weights = normalised(rng.normal(size=(14, 4))), rng.uniform(0.5, 2, 8)
    kernel, sides = np.exp(2 * (points @ points.T - 1)), np.repeat([-1.0, 1], [8, 6])
    penalties = 3 / (7 * np.append(weights / weights.sum(), np.full(6, 1 / 6)))
    found = two_sample_scores((points @ points.T).astype(np.float32), weights)
    for row in (0, 13):
        rest = np.delete(np.arange(14), row)
        system = kernel[np.ix_(rest, rest)] + np.diag(penalties[rest])
        slow = kernel[row, rest] @ np.linalg.solve(system, sides[rest])
        assert found[row] == pytest.approx(slow, abs=1e-5)


@pytest.mark.parametrize(("share", "gap"), [(0, 2), (0.1, 4), (0.3, 1.5), (0.5, 2)])
def test_contamination_counts_the_points_that_hide_among_the_others(rng, share, gap):
    found = contamination(
        ndtr(rng.normal(size=5000) + gap * (np.arange(5000) < 5000 * share)), 5000
    )
    assert found.quantile(0.5) == pytest.approx(share, abs=0.03) and found.all_moved < 0


def test_a_small_change_of_all_points_is_no_contamination(rng):
    ranks = ndtr(rng.normal(0.5, 1, 3000))
    assert contamination(ranks, 3000).all_moved > 5
    assert contamination(ranks, 3000, tolerance=0.6).quantile(0.9) == 0


def test_weighted_ranks_by_hand():
    found = weighted_ranks(np.array([3, 1, 2]), np.array([2.0, 1, 1]), np.array([0, 2, 2.5, 9]))
    assert found.tolist() == [0, 0.375, 0.5, 1]


@pytest.mark.parametrize("share", [0, 0.1, 0.25])
def test_the_share_of_wrong_labels(rng, share):
    scores = rng.normal(size=(4000, 5))
    labels = (6 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    labels = (labels + rng.integers(1, 5, 4000) * (rng.random(4000) < share)) % 5
    found, factor = wrong_label_rate(scores, labels, np.full(5, 0.2))
    assert found == pytest.approx(share, abs=0.02) and factor == pytest.approx(6, rel=0.2)


def test_priors_move_only_as_far_as_the_predictions_do(rng):
    def logits(shares):
        return 2 * (2 * np.eye(3)[rng.choice(3, 3000, p=shares)] + rng.normal(size=(3000, 3)))

    even = np.full(3, 1 / 3)
    assert priors_from_logits(logits(even), logits(even), even) is even
    found = priors_from_logits(logits([0.7, 0.3, 0]), logits(even), even)
    assert found == pytest.approx([0.7, 0.3, 0], abs=0.03)


def test_groups_follow_chains_and_stay_in_one_fold(rng):
    assert linked_groups(np.array([[0.0], [5], [1], [2], [9]]), 1.5).tolist() == [0, 1, 0, 0, 4]
    points, labels = classes(40, 4, 4)
    assert (duplicate_groups(points, labels) == np.arange(40)).all()
    origin = rng.integers(40, size=600)
    copies = points[origin] + rng.normal(0, 0.05, (600, 64))
    folds = stratified_folds(labels[origin], 5, rng, points=copies)
    assert sorted(np.concatenate([held for _, held in folds])) == list(range(600))
    assert all(not set(origin[train]) & set(origin[held]) for train, held in folds)


@pytest.mark.parametrize("budget", [20, 55, 60])
def test_each_row_is_drawn_as_often_as_its_weight_says(rng, budget):
    expected, total = rng.beta(0.5, 0.2, 60), np.zeros(60)
    for seed in range(2000):
        rows, weights = draw_for_accuracy(expected, budget, seed)
        assert len(set(rows)) == budget
        total[rows] += weights
    np.testing.assert_allclose(total / 2000, 1, atol=0.15)


@pytest.mark.parametrize("guesses", ["good", "overconfident", "useless"])
def test_a_designed_sample_covers_and_is_not_taken_for_a_biased_one(rng, guesses):
    chance = rng.beta(0.8, 0.25, 2000)
    correct = (rng.random(2000) < chance).astype(float)
    expected = {"good": chance, "overconfident": (chance > 0.5) * 0.998 + 0.001}.get(
        guesses, rng.permutation(chance)
    )
    samples = [draw_for_accuracy(expected, 50, seed) for seed in range(500)]
    _, low, high = np.transpose(
        [prediction_powered(correct[r], expected[r], np.delete(expected, r), w) for r, w in samples]
    )
    assert ((low <= correct.mean()) & (correct.mean() <= high)).mean() > 0.92
    predicted = rng.integers(30, size=2000)
    assert np.mean([looks_random(*sample, [chance], predicted) for sample in samples]) > 0.99
    assert not looks_random(np.argsort(chance)[-900::18], np.ones(50), [chance], predicted)


@pytest.mark.parametrize("ways", [1, 2, 4, 6])
def test_features_that_vary_in_few_ways_are_no_duplicates(rng, ways):
    points, labels = classes(1500, 3, 3, width=ways)
    points = points @ rng.normal(size=(ways, 64))
    assert len(np.unique(duplicate_groups(points, labels))) > 0.85 * 1500
    assert (
        len(np.unique(duplicate_groups(points[:300].repeat(5, 0), labels[:300].repeat(5)))) <= 300
    )


def test_the_interval_of_a_mean_is_students(rng):
    values = rng.normal(size=7)
    assert mean_interval(values) == pytest.approx(ttest_1samp(values, 0).confidence_interval())
    assert mean_interval(np.array([1.0, 3]), 2**0.5 / 2) == pytest.approx((-4.353, 8.353), abs=1e-3)


def test_a_bootstrap_interval_ignores_the_bias_of_resampling():
    resampled = np.linspace(-1, 1, 2001)
    assert bootstrap_interval(3, resampled + 10) == pytest.approx((2.05, 3.95))
    assert bootstrap_interval(0.5, resampled, most=1) == (0, 1)
