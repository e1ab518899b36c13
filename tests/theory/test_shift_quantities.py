"""The shift paper's quantities as an audit reports them: references, invariances, closed forms."""

from math import exp, log, log2, sqrt

import numpy as np
import pytest
from scipy.stats import ortho_group

import ferryman
from ferryman.theory import geometry
from ferryman.theory.points import LabelledPoints
from tests.theory import definitions
from tests.theory.definitions import by_class

# The number of points per class in the source and the target, and the number of negatives.
CASES = {
    "unequal classes": ((2, 3, 4), (4, 2, 3), 2),
    "three negatives": ((1, 2, 2, 3), (3, 2, 1, 2), 3),
    "two classes": ((5, 3), (2, 6), 1),
    "a novel class": ((3, 2, 2), (2, 3, 4, 2), 2),
    "a missing class": ((3, 2, 4), (3, 4), 2),
}


def draw(case):
    """Classes that overlap enough for errors and losses, but not so much that bounds are 1."""
    *sizes, _ = CASES[case]
    rng = np.random.default_rng(list(CASES).index(case))
    centres, sets = 0.3 + np.eye(4) * [1.6, 1, 0.8, 1.3], []
    for counts in sizes:
        labels = np.repeat(np.arange(len(counts)), counts)
        points = centres[labels] + 0.25 * rng.normal(size=(len(labels), 4))
        sets.append((points.astype(np.float32), labels))
        centres = centres + 0.15 * rng.normal(size=centres.shape)
    return sets


def audited(source, target, negatives=2):
    """Every number of an audit in one dictionary, under a key such as "hinge bias"."""
    result = ferryman.audit(source, target, normalize=False, negatives=negatives)
    found = result.to_dict()["targets"][0]
    for loss in definitions.LOSSES:
        found |= prefixed(loss, found[loss] or {})
    for row in found["classes"]:
        found |= prefixed(row["name"], row | prefixed("novel_bias", row["novel_bias"] or {}))
    return found


def prefixed(prefix, figures):
    return {f"{prefix} {key}": value for key, value in figures.items()}


def by_definition(source, target, negatives=2):
    source, target = by_class(*source), by_class(*target)
    expected = definitions.scalar_figures(source, target, negatives)
    for key, values in definitions.class_figures(source, target).items():
        expected |= {f"{c} {key}": values.get(c) for c in source | target}
    for loss, (_, lipschitz) in definitions.LOSSES.items():
        for c in target.keys() - source.keys():
            reach = 2 * expected["radius"] * expected[f"{c} hull_residual"]
            expected[f"{c} novel_bias {loss}"] = lipschitz * reach
        if source.keys() <= target.keys():
            expected |= prefixed(loss, definitions.loss_figures(source, target, loss, negatives))
    return expected


def assert_has(found, expected):
    assert {key: found[key] for key in expected} == pytest.approx(expected, abs=1e-5)


@pytest.fixture(scope="module")
def original():
    """A source, a target, and the papers' quantities in their audit."""
    source, target = draw("a novel class")
    found = audited(source, target)
    return source, target, {key: found[key] for key in by_definition(source, target)}


@pytest.mark.parametrize("case", CASES)
def test_every_quantity_equals_its_definition(case):
    source, target = draw(case)
    expected = by_definition(source, target, CASES[case][2])
    assert 0 < expected["target_error_bound"] < 1
    assert_has(audited(source, target, CASES[case][2]), expected)


def test_a_rotation_changes_only_the_l1_distance(original):
    *sets, before = original
    rotation = ortho_group.rvs(4, random_state=0)
    after = audited(*((points @ rotation, labels) for points, labels in sets))
    assert after["epsilon_1_l1"] != pytest.approx(before["epsilon_1_l1"])
    assert_has(after, {key: value for key, value in before.items() if key != "epsilon_1_l1"})


def test_the_order_of_classes_points_and_axes_changes_nothing(original):
    *sets, before = original
    after = audited(*((points[::-1, ::-1], 3 - labels[::-1]) for points, labels in sets))
    renamed = {f"{3 - int(k[0])}{k[1:]}" if k[0].isdigit() else k: v for k, v in before.items()}
    assert_has(after, renamed)


def test_repeating_every_point_changes_only_the_noise_levels(original):
    *sets, before = original
    after = audited(*((points.repeat(2, axis=0), labels.repeat(2)) for points, labels in sets))
    assert after["mean_shift_floor"] < before["mean_shift_floor"]
    assert_has(after, {key: value for key, value in before.items() if "floor" not in key})


@pytest.mark.parametrize("loss", definitions.LOSSES)
def test_closed_forms_for_collapsed_orthogonal_classes_that_shrink(loss):
    """Three equal classes lie at r times the axes in the source, and at t times in the target."""
    r, t, labels = 0.75, 0.5, np.arange(6) % 3
    found = audited((r * np.eye(3)[labels], labels), (t * np.eye(3)[labels], labels))
    shift = r - t
    lengths = "mean_shift", "max_class_shift", "epsilon_1", "epsilon_1_l1", "marginal_w1"
    assert_has(found, dict.fromkeys([*lengths, "0 class_shift", "0 class_w1"], shift))
    assert_has(
        found,
        {
            "radius": r,
            "tau": 1 / 3,
            "tau_k": 5 / 9,
            "tau_0": 1 / 9,
            "0 margin_drop": shift / sqrt(2),
            "0 hull_residual": shift / sqrt(3),  # The distance to the plane x + y + z = r.
            "target_error_bound": shift / r,
            "target_error_bound_w1": sqrt(2) * shift / r,
        },
    )

    def value(*margins):
        return 1 - min(margins) if loss == "hinge" else log2(1 + sum(exp(-v) for v in margins))

    lipschitz, slope = (1, 1) if loss == "hinge" else (1 / log(2), 1 / log(2) / (1 + exp(r * t)))
    one, two = value(r * r), value(r * r, r * r)
    same_as_one = "un_loss_diff", "sup_loss_source", "source_bound", "collision_bound"
    expected = dict.fromkeys(same_as_one, one) | {
        "un_loss_same": 1,
        "un_loss": (1 + 2 * one) / 3,
        "un_loss_k": (value(0, 0) + 4 * value(0, r * r) + 4 * two) / 9,
        "un_loss_diff_k": (one + two) / 2,
        "task_loss": (one + two) / 2,
        "task_bound": one + two,
        "sup_loss_moved_means": value(r * t),
        "sup_loss_target": value(r * t),
        "sup_loss_target_refit": value(t * t),
        "target_loss_bound": one + lipschitz * r * shift,
        "bias": -slope * r * shift,
        "lemma_bound": one + slope * r * shift,
        "bias_sup": slope * r * shift * sqrt(1.5),
        "bias_bound": 2 * lipschitz * r * shift,
        "bias_bound_subgaussian": 1.78 * lipschitz * r * shift / sqrt(log(2)),
    }
    assert_has(found, prefixed(loss, expected))


def test_closed_forms_for_two_pairs_and_a_novel_class():
    source = np.array([[4, 3], [4, -3], [-4, 3], [-4, -3]]), [0, 0, 1, 1]
    target = np.array([[4, 3], [4, -3], [1, 3], [1, -3], [0, 12]]), [0, 0, 1, 1, 2]
    assert_has(
        audited(source, target),
        {
            "intra_class_deviation": 3 * 5,
            "mean_shift_floor": sqrt(18),
            "epsilon_2": 1 / 5,
            "source_max_mean_inner_product": -16,
            "max_mean_inner_product": 4,
            "1 hull_residual": 0,
            "2 hull_residual": 12,
            "2 novel_bias hinge": 2 * 12 * 12,
            "source_accuracy": 1,
            "source_mean_accuracy": 2 / 5,
            "nearest_source_mean_accuracy": 2 / 5,
            "target_mean_accuracy": 2 / 5,
            "target_error_bound": 3 / 5,  # The bound is tight here.
        },
    )


def test_with_very_many_classes_only_novel_and_much_moved_ones_get_a_hull_residual(monkeypatch):
    monkeypatch.setattr(geometry, "_MOST_HULL_RESIDUALS", 100)
    labels = np.arange(110)
    source = LabelledPoints(np.c_[labels, np.zeros(110)][1:], labels[1:], 110)
    target = LabelledPoints(np.c_[labels, labels], labels, 110)
    residuals = geometry.class_hull_residuals(source, target)
    assert np.isnan(residuals[1:11]).all()
    assert residuals[[0, *labels[11:]]] == pytest.approx([1, *labels[11:]])
