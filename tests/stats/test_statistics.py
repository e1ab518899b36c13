from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.spatial.distance import cdist, pdist
from scipy.stats import binomtest, wasserstein_distance

from ferryman.classifiers.adaptation.priors import priors_from_mean
from ferryman.classifiers.self_training import Examples, Ridge
from ferryman.drift.baselines import confidence_baselines
from ferryman.drift.drift_test import drift_test
from ferryman.stats import vectors
from ferryman.stats.calibration import calibration_error, fit_inverse_temperature
from ferryman.stats.intervals import prediction_powered, wilson
from ferryman.stats.neighbours import nearest
from ferryman.stats.transport import drop, least_cost, optimal_plan, w1
from ferryman.theory.geometry import hull_residuals
from tests.helpers import blobs


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_w1_against_every_matching_and_a_translation(rng):
    a, b = rng.normal(size=(2, 5, 3))
    assert w1(a, b) == pytest.approx(
        min(cdist(a, b)[range(5), p].mean() for p in permutations(range(5)))
    )
    assert w1(a, a + np.array([3, 4, 0])) == pytest.approx(5)
    assert w1(a, a[::-1]) == 0


@pytest.mark.parametrize("shape", [(150, 150, 40), (70, 301, 8), (203, 90, 2), (1, 80, 3)])
@pytest.mark.parametrize("kind", ["normal", "tied", "identical", "outlier", "tiny", "two heaps"])
def test_the_shortlist_loses_nothing(rng, shape, kind):
    a, b = (rng.normal(size=(count, shape[2])) for count in shape[:2])
    a, b = {
        "normal": (a, b + 1),
        "tied": (a.round().clip(0, 1), b.round().clip(0, 1)),
        "identical": (0 * a, 0 * b),
        "outlier": (np.vstack([a, 1e6 + a[:1]]), b),
        "tiny": (1e-9 * a, 1e-9 * b),
        "two heaps": (a + 500 * (a[:, :1] > 1), b + 500 * (b[:, :1] > -1)),
    }[kind]
    cost = cdist(a, b)
    scaled = cost / (cost.max() or 1)
    slow = (optimal_plan(scaled) * cost).sum()
    assert least_cost(cost)[0] == pytest.approx(slow, rel=1e-8, abs=0)


def test_w1_of_many_points_on_a_line_and_under_a_translation(rng):
    a, b = rng.normal(size=(300, 1)), rng.exponential(size=(190, 1))
    assert w1(a, b) == pytest.approx(wasserstein_distance(a[:, 0], b[:, 0]))
    a = rng.normal(size=(300, 2))
    assert w1(a, a[::-1] + np.array([3, 4])) == pytest.approx(5)
    assert w1(a, a[::-1]) == 0


def test_the_two_drops_add_up_to_w1_and_differ_by_the_means(rng):
    a, b = rng.normal(size=7), 2 * rng.normal(size=11)
    assert drop(a, b) + drop(b, a) == pytest.approx(wasserstein_distance(a, b))
    assert drop(a, b) - drop(b, a) == pytest.approx(a.mean() - b.mean())


def test_hull_residuals(rng):
    corners, point = rng.normal(size=(4, 6)), rng.normal(size=6)
    simplex = {"bounds": [(0, 1)] * 4, "constraints": {"type": "eq", "fun": lambda w: w.sum() - 1}}
    slow = minimize(
        lambda w: np.linalg.norm(w @ corners - point), np.full(4, 0.25), tol=1e-12, **simplex
    )
    found = hull_residuals(np.stack([point, corners.mean(axis=0)]) + 9, corners + 9)
    assert found == pytest.approx([slow.fun, 0], abs=1e-6)


def test_neighbours_across_blocks(rng, monkeypatch):
    monkeypatch.setattr(vectors, "_BLOCK_NUMBERS", 100)
    points = rng.normal(size=(30, 4))
    distances, found = nearest(points, points, 3, skip_own=True)
    assert (found == cdist(points, points).argsort(axis=1)[:, 1:4]).all()
    np.testing.assert_allclose(distances, np.sort(cdist(points, points))[:, 1:4])


def test_held_out_ridge_scores_equal_a_refit(rng):
    points, labels = rng.normal(size=(12, 4)), np.arange(12) % 3
    ridge, rest = Ridge(Examples.balanced(points, labels), 3), points[1:]
    refit = np.linalg.solve(
        rest.T @ rest / 12 + ridge.penalty, rest.T @ (np.eye(3)[labels[1:]] - 1 / 3) / 12
    )
    np.testing.assert_allclose(ridge.held_out_scores[0], points[0] @ refit)


def test_class_shares_are_recovered_when_nothing_else_moved():
    shares = [0.55, 0.25, 0.15, 0.05]
    assert priors_from_mean(*blobs(2000), blobs(2000, seed=1, shares=shares)[0]) == pytest.approx(
        shares, abs=0.03
    )


def test_calibration(rng):
    scores = rng.normal(size=(5000, 4))
    labels = (3 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    assert fit_inverse_temperature(scores, labels) == pytest.approx(3, rel=0.05)
    assert fit_inverse_temperature(scores / 100, labels) == pytest.approx(
        100 * fit_inverse_temperature(scores, labels)
    )
    assert calibration_error(
        np.array([0.95, 0.95, 0.55, 0.55]), np.array([1, 1, 0, 0])
    ) == pytest.approx(0.3)


@pytest.mark.parametrize("hits", [0, 17, 50])
def test_wilson(hits):
    assert wilson(hits / 50, 50) == pytest.approx(
        tuple(binomtest(hits, 50).proportion_ci(method="wilson")), abs=1e-6
    )


@pytest.mark.parametrize("guesses", ["good", "useless", "backwards"])
@pytest.mark.parametrize("skew", [0.3, 6])
def test_prediction_powered_intervals_cover_whatever_the_guesses(rng, guesses, skew):
    chance = rng.beta(0.3 * skew, 0.2, 2000)
    correct = rng.random(2000) < chance
    expected = {"good": chance, "useless": rng.random(2000), "backwards": 1 - chance}[guesses]
    samples = [np.split(rng.permutation(2000), [50]) for _ in range(500)]
    _, low, high = np.array(
        [prediction_powered(correct[a], expected[a], expected[b]) for a, b in samples]
    ).T
    alone = np.mean([np.diff(wilson(correct[a].mean(), 50)) for a, _ in samples])
    assert ((low <= correct.mean()) & (correct.mean() <= high)).mean() > 0.92
    assert (high - low).mean() < alone * (0.8 if (guesses, skew) == ("good", 0.3) else 1.03)


def test_drift(rng):
    a, b = rng.normal(size=(20, 3)), 3 + rng.normal(size=(25, 3))
    found = drift_test(a, b, seed=0)
    assert found.p_value == 1 / 1000
    assert found.effect == pytest.approx(
        1 - (pdist(a).mean() + pdist(b).mean()) / 2 / cdist(a, b).mean()
    )
    alarms = [drift_test(*rng.normal(size=(2, 15, 3)), seed).p_value < 0.05 for seed in range(300)]
    assert 0.02 < np.mean(alarms) < 0.09
    assert drift_test(np.ones((5, 2)), np.ones((5, 2)), 0).p_value == 1


def test_confidence_baselines_by_hand():
    source = np.array([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7], [0.4, 0.6]])
    target = np.array([[0.95, 0.05], [0.55, 0.45]])
    assert confidence_baselines(source, np.array([0, 1, 1, 0]), target) == pytest.approx(
        {
            "average_confidence": 0.75,
            "difference_of_confidences": 0.75,
            "atc": 0.5,
            "confidence_transport": 0.7,
        }
    )


@pytest.mark.parametrize(("size", "k"), [(403, 1), (400, 5), (1207, 12)])
def test_neighbours_in_a_large_bank_with_ties(rng, size, k):
    bank = rng.normal(size=(size, 3)).round(1)
    everything = cdist(bank, bank) + np.diag(np.full(size, np.inf))
    distances, found = nearest(bank, bank, k, skip_own=True)
    assert distances == pytest.approx(np.sort(everything)[:, :k], abs=1e-6)
    assert distances == pytest.approx(np.take_along_axis(everything, found, axis=1), abs=1e-6)
    assert all(len(set(row)) == k for row in found)
