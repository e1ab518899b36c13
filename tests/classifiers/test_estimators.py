import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.utils.estimator_checks import check_estimator

from ferryman import probes
from tests.helpers import blobs

TRAIN, TEST = blobs(noise=3), blobs(seed=1, noise=3)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", probes.__all__)
def test_scikit_learns_checks(name):
    results = check_estimator(getattr(probes, name)(), on_fail=None)
    assert not [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (probes.KNNClassifier(), KNeighborsClassifier(5)),
        (probes.NearestMeanClassifier(), NearestCentroid()),
    ],
)
def test_agreement_with_scikit_learn(ours, theirs):
    assert (ours.fit(*TRAIN).predict(TEST[0]) == theirs.fit(*TRAIN).predict(TEST[0])).all()


@pytest.mark.parametrize("classes", [2, 4])
def test_the_linear_probe_is_logistic_regression_at_any_scale(classes):
    points, labels = blobs(classes=classes, noise=3)
    ours = probes.LinearProbe().fit(1000 * points + 5, labels)
    theirs = LogisticRegression(C=ours.C_ / points.var(axis=0).mean(), tol=1e-8, max_iter=2000).fit(
        points, labels
    )
    np.testing.assert_allclose(
        ours.predict_proba(1000 * TEST[0] + 5), theirs.predict_proba(TEST[0]), atol=0.01
    )


def test_noisier_labels_get_a_stronger_penalty():
    assert (
        probes.LinearProbe().fit(*blobs(noise=20)).C_ < probes.LinearProbe().fit(*blobs(noise=1)).C_
    )


def test_the_dot_product_and_the_nearest_mean_differ():
    points, labels = [[4, 0], [0, 1]], ["far", "near"]
    assert probes.MeanClassifier().fit(points, labels).predict([[1, 2]]) == ["far"]
    assert probes.NearestMeanClassifier().fit(points, labels).predict([[1, 2]]) == ["near"]
