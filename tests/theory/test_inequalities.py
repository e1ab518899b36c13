"""The valid inequalities on random tiny inputs, and sampling against enumeration."""

from itertools import permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import ferryman
from ferryman.theory import geometry, losses
from ferryman.theory.dm import best_permutation, certificate, reference_figures
from ferryman.theory.losses import LOSSES
from ferryman.theory.points import LabelledPoints
from tests.helpers import blobs

seeds = st.integers(0, 2**32 - 1)


def rising(*values):
    return all(np.diff(values) >= -1e-6)


def tiny(rng, means, most=3):
    labels = np.repeat(np.arange(len(means)), rng.integers(1, most + 1, len(means)))
    points = means[labels] + rng.choice([0.05, 0.5]) * rng.normal(size=(len(labels), 3))
    return points.astype(np.float32), labels


@given(seeds, st.integers(2, 3), st.integers(1, 3))
def test_shift(seed, classes, negatives):
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(classes, 3))
    source, target = (
        tiny(rng, means),
        tiny(rng, means + rng.choice([0.1, 1]) * rng.normal(size=means.shape)),
    )
    found = ferryman.audit(source, target, normalize=False, negatives=negatives).targets[0]
    assert rising(
        1 - found.source_mean_accuracy, found.target_error_bound, found.target_error_bound_w1
    )
    assert all(rising(row.margin_drop, row.class_w1) for row in found.classes)
    moved = 2 * found.radius * found.max_class_shift
    assert rising(found.max_mean_inner_product, found.source_max_mean_inner_product + moved)
    for name, loss in LOSSES.items():
        f = getattr(found, name)
        assert rising(
            f["sup_loss_source"], f["un_loss_diff"], f["source_bound"], f["collision_bound"]
        )
        assert rising(f["task_loss"], f["task_bound"])
        assert rising(f["sup_loss_moved_means"], f["lemma_bound"])
        assert rising(abs(f["bias"]), f["bias_sup"], f["bias_bound"])
        assert rising(abs(f["bias"]), f["bias_bound_subgaussian"])
        assert rising(f["sup_loss_target"], f["target_loss_bound"])
        data, rows = LabelledPoints(*source, classes), LabelledPoints(*target, classes).means
        assert rising(
            losses.task_loss(data, rows, loss, negatives, 0)[0],
            f["task_bound"] + f["bias_bound"],
        )
        assert f["un_loss"] == pytest.approx(losses.draw_tuples(data, 1, 0).mean_loss(loss)[0])


@given(seeds)
def test_dm(seed):
    rng = np.random.default_rng(seed)
    points, labels = tiny(rng, np.eye(3))
    points /= np.linalg.norm(points, axis=1, keepdims=True)
    figures = reference_figures(LabelledPoints(points, labels, 3), np.eye(3))
    assert rising(figures["source_max_mean_inner_product"], 2 * max(figures["class_part_w1"]))
    views = points[:, None] + rng.choice([0.002, 0.3]) * rng.normal(size=(len(points), 3, 3))
    found = certificate(views, labels, sigma=rng.choice([0.6, 1]))
    assert rising(1 - found["augmented_mean_accuracy"], found["dm_error_bound"])


@given(seeds)
def test_the_best_permutation_is_the_first_of_its_ties(seed):
    mass = np.random.default_rng(seed).integers(0, 3, (3, 5)).astype(float)
    best = max(permutations(range(5), 3), key=lambda parts: mass[range(3), parts].sum())
    assert best_permutation(mass) == (list(best), mass[range(3), best].sum())


@pytest.mark.parametrize("loss", LOSSES.values(), ids=LOSSES)
def test_sampling_agrees_with_enumeration(loss, monkeypatch):
    points, labels = blobs(24, width=4, shares=[0.4, 0.3, 0.2, 0.1])
    data = LabelledPoints(points / 3, labels, 4)

    def figures():
        tuples = losses.draw_tuples(data, 2, seed=0)
        return (
            tuples.mean_loss(loss),
            tuples.without_collisions(loss),
            losses.task_loss(data, data.means, loss, 2, 0),
        )

    exact = figures()
    monkeypatch.setattr(losses, "_MOST_ENUMERATED_TUPLES", 0)
    monkeypatch.setattr(losses, "_MOST_ENUMERATED_TASKS", 0)
    for (truth, no_error), (value, error) in zip(exact, figures(), strict=True):
        assert no_error == 0 < error < 0.1 * truth
        assert value == pytest.approx(truth, abs=3.5 * error)


def test_a_sampled_w1_is_marked_and_has_its_noise_level(monkeypatch):
    monkeypatch.setattr(geometry, "_MOST_EXACT_POINTS", 50)
    monkeypatch.setattr(geometry, "_SAMPLED_POINTS", 30)
    found = ferryman.audit(blobs(), blobs(seed=1)).targets[0]
    assert {"marginal_w1", "class_w1"} <= set(found.estimated)
    assert found.marginal_w1 == pytest.approx(found.marginal_w1_floor, rel=0.1)
    assert all(row.class_w1 == pytest.approx(row.class_w1_floor, rel=0.1) for row in found.classes)
