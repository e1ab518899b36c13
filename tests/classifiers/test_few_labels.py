"""`FewLabelClassifier`, and the self-trained ridge regression that `fit` and `label` share."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import rel_entr, softmax
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import Normalizer
from sklearn.utils.estimator_checks import check_estimator

import ferryman
from ferryman.classifiers.adaptation.priors import priors_from_scores
from ferryman.classifiers.self_training import matched
from ferryman.classifiers.semi_supervised import (
    DiscriminantClassifier,
    SelfTrainingRidge,
    WhitenedSpace,
)
from ferryman.labelling.active.pool import Pool
from ferryman.probes import FewLabelClassifier
from ferryman.stats.calibration import true_class_probabilities
from ferryman.stats.whitening import inverse_sqrt, locality_metric
from tests.helpers import classes

POINTS, TRUTH = classes(800, 4, 4)
FEW, TEST = np.where(np.arange(800) < 12, TRUTH, -1), classes(1000, 4, 4, seed=1)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", [SelfTrainingRidge(), DiscriminantClassifier()], ids=repr)
def test_its_parts_pass_scikit_learns_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


def test_unlabelled_rows_help():
    alone = FewLabelClassifier().fit(POINTS[:12], TRUTH[:12]).score(*TEST)
    found = FewLabelClassifier().fit(POINTS, FEW)
    assert found.method_ == "self-trained" and found.score(*TEST) > alone + 0.05
    assert found.classes_.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("blank", [-1, None, "-1"])
def test_names_can_have_gaps_too(blank):
    names = np.array(["ant", "bee", "cat", "dog", blank], str if blank == "-1" else object)
    numbered = FewLabelClassifier().fit(POINTS, FEW).predict(TEST[0])
    assert (FewLabelClassifier().fit(POINTS, names[FEW]).predict(TEST[0]) == names[numbered]).all()


def test_beside_1_alone_minus_1_is_a_class():
    found = FewLabelClassifier().fit(POINTS[:100], np.where(TRUTH[:100] < 2, -1, 1))
    assert found.classes_.tolist() == [-1, 1]


@pytest.mark.parametrize("labels", [FEW, np.full(800, -1)], ids=["few labels", "no label"])
def test_it_is_what_fit_builds(labels, tmp_path):
    source = classes(300, 4, 4, seed=2)
    result = ferryman.fit((POINTS, labels), source=source, out=tmp_path)
    found = FewLabelClassifier().fit(POINTS, labels, source)
    assert (found.method_, found.cv_scores_) == (result.method, result.cross_validation)
    stored = ferryman.load_model(result).predict(TEST[0]).probabilities
    np.testing.assert_allclose(found.predict_proba(TEST[0]), stored, atol=1e-4)


def test_the_labelling_page_and_fit_find_the_same_classifier():
    page = Pool(POINTS, seed=0).fit({row: str(TRUTH[row]) for row in range(12)})
    fitted = FewLabelClassifier().fit(POINTS, FEW)
    assert (page.function.predict(TEST[0]) == fitted.predict(TEST[0])).all()


def test_a_dominant_class_is_not_cut_in_half():
    points, truth = classes(1500, 2, 5, shares=[0.93, 0.07])
    labels = np.full(len(truth), -1)
    for label in (0, 1):
        labels[np.flatnonzero(truth == label)[:15]] = label
    right = SelfTrainingRidge().fit(points, labels).predict(points) == truth
    assert right[truth == 0].mean() > 0.9 and right[truth == 1].mean() > 0.8


def test_nor_is_it_with_four_labels_per_class():
    found = []
    for seed in range(6):
        points, truth = classes(600, 2, 5, seed=seed, shares=[0.88, 0.12])
        labels = np.full(len(truth), -1)
        for label in (0, 1):
            labels[np.flatnonzero(truth == label)[:4]] = label
        right = SelfTrainingRidge().fit(points, labels).predict(points) == truth
        found.append([right[truth == label].mean() for label in (0, 1)])
    assert (np.mean(found, axis=0) > 0.85).all()


def test_matching_the_masses_keeps_a_class_from_swallowing_others(monkeypatch):
    def accuracy(seed):
        points, truth = classes(600, 4, 3, seed=seed)
        labels = np.where(np.arange(600) < 16, truth, -1)
        return SelfTrainingRidge().fit(points, labels).score(points, truth)

    with_masses = np.mean([*map(accuracy, range(8))])
    monkeypatch.setattr(WhitenedSpace, "_masses", lambda *_: None)
    assert with_masses > np.mean([*map(accuracy, range(8))]) + 0.05


@pytest.mark.parametrize("strength", [0, 0.5, 0.85])
def test_matching_is_unbalanced_entropic_transport(strength):
    rng, masses = np.random.default_rng(0), np.array([0.6, 0.3, 0.1])
    given = rng.dirichlet([1, 1, 1], 12)

    def cost(logits):
        plan = softmax(logits.reshape(given.shape), axis=1)
        penalty = strength / (1 - strength) * rel_entr(plan.mean(axis=0), masses).sum()
        return rel_entr(plan, given).sum() / len(plan) + penalty

    best = minimize(cost, np.log(given).ravel(), tol=1e-10).x.reshape(given.shape)
    np.testing.assert_allclose(matched(given, masses, strength), softmax(best, axis=1), atol=2e-3)
    np.testing.assert_allclose(matched(given, masses, 1).mean(axis=0), masses, atol=1e-3)


def test_the_masses_are_exact_without_noise_and_equal_with_much():
    labels, masses = np.arange(30) % 3, np.array([0.7, 0.2, 0.1])
    scores, noise = np.eye(3)[labels] - 1 / 3, np.random.default_rng(0).normal(size=(15, 3))
    np.testing.assert_allclose(
        priors_from_scores(scores, labels, masses - 1 / 3), masses, atol=1e-6
    )
    noisy = scores + 50 * np.vstack([noise, -noise])
    np.testing.assert_allclose(priors_from_scores(noisy, labels, masses - 1 / 3), 1 / 3, atol=0.01)


def test_with_many_labels_logistic_regression_comes_first():
    tried = (FewLabelClassifier().fit(POINTS[:n], TRUTH[:n]).cv_scores_ for n in (396, 400))
    assert [next(iter(each)) for each in tried] == ["ridge", "linear"]


def test_it_works_in_a_pipeline():
    pipeline = make_pipeline(Normalizer(), FewLabelClassifier())
    assert cross_val_score(pipeline, POINTS[:120], TRUTH[:120], cv=2).min() > 0.65


def test_the_inverse_square_root_whitens():
    root = np.random.default_rng(0).normal(size=(6, 6))
    covariance = root @ root.T
    shrunk = 0.7 * covariance + (0.3 * np.trace(covariance) / 6 + 0.1) * np.eye(6)
    found = inverse_sqrt(covariance, 0.3, ridge=0.1)
    np.testing.assert_allclose(found @ shrunk @ found, np.eye(6), atol=1e-9)
    np.testing.assert_allclose(found, found.T, atol=1e-12)


def test_the_locality_metric_favours_the_axis_that_parts_clusters():
    rng = np.random.default_rng(0)
    points = np.c_[rng.choice([-1, 1], 500) + rng.normal(0, 0.05, 500), rng.normal(size=(500, 20))]
    lengths = np.linalg.norm(locality_metric(points, 1), axis=1)
    assert lengths[0] > 1.1 * lengths[1:].max()
    np.testing.assert_array_equal(locality_metric(points, 0), np.eye(21))


def test_the_posterior_of_a_label_follows_bayes_rule():
    prior = np.array([[0.7, 0.2, 0.1]])
    joint = prior * [0.1 / 2, 0.9, 0.1 / 2]
    found = true_class_probabilities(np.log(prior), np.array([1]), wrong=0.1)
    np.testing.assert_allclose(found, joint / joint.sum())
