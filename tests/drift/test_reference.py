"""One reference serves `audit` and `monitor`, and is the same after it has been stored."""

import json

import numpy as np
import pytest
import safetensors.numpy

import ferryman
from ferryman.core.embeddings import from_arrays
from ferryman.core.formats import array_bytes
from ferryman.drift.movement import SourceMoments
from ferryman.drift.reference import Reference
from tests.helpers import classes, pictures

SOURCE = classes(500, 5, 4.5)
MOVES = np.random.default_rng(0).normal(size=(5, 64))


def shifted(n):
    points, labels = classes(n, 5, 4.5, seed=1, noise=1.2)
    return points + 0.3 * MOVES[labels]


TARGETS = {
    "unchanged": lambda: classes(100, 5, 4.5, seed=1)[0],
    "one class": lambda: classes(100, 5, 4.5, seed=1, shares=np.eye(5)[0])[0],
    "new class": lambda: classes(300, 6, 4.5, seed=1, shares=[0.14] * 5 + [0.3])[0],
    "displaced": lambda: classes(200, 5, 4.5, seed=1)[0] + 0.5 * MOVES[0],
    "shifted": lambda: shifted(200),
    "frozen": lambda: classes(100, 5, 4.5, seed=1)[0][[0] * 30 + [*range(30, 100)]],
}


def embedded(points, labels=None):
    return from_arrays({"embeddings": points, "labels": labels}, "data")


def assert_agree(source, batch, folder, **options):
    audited = ferryman.audit(source, batch, **options).targets[0]
    added = ferryman.monitor.add(ferryman.monitor.start(source, out=folder, **options).out, batch)
    assert vars(added.estimate) == pytest.approx(vars(audited.estimate), abs=1e-6)
    assert added.novel_share == audited.novel_share
    assert added.intervals["novel_share"] == pytest.approx(audited.intervals["novel_share"])
    assert added.causes == audited.causes
    return added


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("classifier", ["nearest mean", "model"])
def test_audit_and_monitor_say_the_same_of_the_same_embeddings(target, classifier, tmp_path):
    model = None
    if classifier == "model":
        model = ferryman.fit(classes(200, 5, 4.5, seed=2), probe="linear", out=tmp_path / "m").out
    found = assert_agree(SOURCE, TARGETS[target](), tmp_path / "watch", model=model)
    assert bool(found.causes) == (target != "unchanged")


def test_and_of_the_same_images(run, tmp_path):
    found = assert_agree(pictures(90), pictures(60, seed=1)[0] // 3, tmp_path, encoder=run)
    assert found.causes[0] == "dark"


def test_a_stored_reference_assesses_as_the_fitted_one_does():
    fitted, target = Reference(embedded(*SOURCE), uses_logits=False), embedded(shifted(1300))
    document, arrays = fitted.to_stored()
    stored = Reference.from_stored(
        json.loads(json.dumps(document)), safetensors.numpy.load(array_bytes(arrays))
    )
    before, after = fitted.assess(target), stored.assess(target)
    assert vars(after.estimate) == pytest.approx(vars(before.estimate), abs=1e-6)
    np.testing.assert_allclose(after.errors.probabilities, before.errors.probabilities, atol=1e-5)
    np.testing.assert_allclose(after.out_of_distribution, before.out_of_distribution, atol=1e-3)


def test_in_a_large_target_every_image_of_a_new_class_and_a_lone_outlier_score_high():
    points, labels = classes(4000, 6, 7, seed=1, shares=[0.18] * 5 + [0.1])
    reference = Reference(embedded(*classes(500, 5, 7)), uses_logits=False)
    lone = np.setdiff1d(
        np.flatnonzero(labels < 5), reference.assess(embedded(points)).adapted.compared
    )[0]
    points[lone] = MOVES[0]
    scores = reference.assess(embedded(points)).out_of_distribution
    usual = np.quantile(scores[labels < 5], 0.99)
    assert (scores[labels == 5] > usual).mean() > 0.95 and scores[lone] > usual


def test_a_movement_is_measured_as_it_was_made():
    source = Reference(embedded(*classes(2000, 5, 4.5)), uses_logits=False, normalize=False)
    model = source.estimator.model
    moments, (points, _) = SourceMoments(model), classes(2000, 5, 4.5, seed=1)
    assert max(moments.movement(points).z) < 3
    step = np.linalg.svd(model.means)[2][-1] * 4
    centre = points.mean(axis=0)
    moved = moments.movement(centre + 1.5 * (points - centre) + step)
    # The spread across the span of five means has 60 dimensions of variance 1.
    assert (moved.scale, moved.shift) == pytest.approx((1.5, 16 / 60), rel=0.05)
    mixed = moments.movement(classes(2000, 5, 4.5, seed=1, shares=[0.6, 0.4, 0, 0, 0])[0])
    assert mixed.priors == pytest.approx([0.6, 0.4, 0, 0, 0], abs=0.04) and mixed.z.across < 3
