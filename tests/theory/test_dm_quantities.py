"""DM's error bound and its reference figures: slow references, invariances and closed forms."""

from itertools import combinations
from math import sqrt

import numpy as np
import pytest
from scipy.stats import ortho_group

from ferryman.theory.dm import certificate, reference_figures
from ferryman.theory.points import LabelledPoints
from tests.theory import definitions
from tests.theory.definitions import by_class

LABELS = np.repeat([0, 1, 2], [12, 10, 14])
CENTRES = np.eye(4) * [1, -1, 1, -1]
ROTATION = ortho_group.rvs(4, random_state=0)
RENUMBERED = np.array([2, 0, 1])


def draw_views(noise):
    """Three views per image, around the corners of a triangle with a radius of 2."""
    rng = np.random.default_rng(0)
    images = (np.eye(3, 4) - [1 / 3, 1 / 3, 1 / 3, 0])[LABELS] * sqrt(6)
    images += noise * rng.normal(size=images.shape)
    return images[:, None] + noise * rng.normal(size=(len(images), 3, 4))


def draw_points(noise):
    return CENTRES[[3, 0, 2]][LABELS] + noise * np.random.default_rng(0).normal(size=(36, 4))


def assert_same(found, expected):
    assert found.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-7, err_msg=key)


@pytest.mark.parametrize(("noise", "certified"), [(0.003, True), (0.1, False), (1.5, False)])
def test_the_error_bound_equals_its_definition(noise, certified):
    views = draw_views(noise)
    # One image is then unstable.
    epsilon = np.mean(sorted(map(definitions.diameter, views))[-2:])
    expected = definitions.dm_figures(by_class(views, LABELS), epsilon)
    assert expected["u_t"] == pytest.approx(1 / 36) and expected["certified"] == certified
    assert_same(certificate(views, LABELS, epsilon), expected)


def test_the_default_epsilon_gives_the_largest_psi():
    views = draw_views(0.003)
    views[0, 1] *= 0.7
    data = by_class(views, LABELS)
    delta = max(map(definitions.view_delta, data.values()))
    candidates = [
        definitions.dm_figures(data, epsilon, delta=delta)
        for epsilon in map(definitions.diameter, views)
    ]
    best = max(candidates, key=lambda figures: figures["psi"])
    assert best["u_t"] > 0
    assert_same(certificate(views, LABELS), best)


def test_a_sigma_below_one_leaves_outlying_images_out_of_delta():
    views = draw_views(0.003)
    views[0] = views[-1]
    data = by_class(views, LABELS)
    found = certificate(views, LABELS, epsilon=0.05, sigma=0.9)
    # 90% of each class is all but one of its images.
    least = max(
        min(map(definitions.view_delta, combinations(images, len(images) - 1)))
        for images in data.values()
    )
    assert found["view_delta"] == pytest.approx(least) and found["dm_error_bound"] < 1
    assert_same(found, definitions.dm_figures(data, 0.05, 0.9, least))


def test_the_error_bound_ignores_rotation_order_and_scale():
    views = draw_views(0.05)
    before = certificate(views, LABELS)
    after = certificate(3 * views[::-1] @ ROTATION, RENUMBERED[LABELS][::-1])
    powers = {"view_epsilon": 1, "view_delta": 1, "max_mean_inner_product": 2, "certificate_gap": 2}
    assert_same(after, {key: value * 3 ** powers.get(key, 0) for key, value in before.items()})


@pytest.mark.parametrize(("epsilon", "bound"), [(0, 0), (0.25, 0), (0.5, 1)])
def test_closed_form_of_the_error_bound_for_collapsed_orthogonal_classes(epsilon, bound):
    views = 2 * np.eye(3)[LABELS, None].repeat(2, axis=1)
    psi = 1 - epsilon - sqrt(2 * epsilon)
    assert_same(
        certificate(views, LABELS, epsilon),
        {
            "augmented_mean_accuracy": 1,
            "max_mean_inner_product": 0,
            "view_epsilon": epsilon,
            "u_t": 0,
            "view_delta": 0,
            "gamma_min": 1 - epsilon,
            "psi": psi,
            "certified": bound == 0,
            "certificate_gap": -4 * psi,
            "dm_error_bound": bound,
        },
    )


@pytest.mark.parametrize("noise", [0.2, 1])
def test_the_reference_figures_equal_their_definitions(noise):
    points = draw_points(noise)
    expected = definitions.reference_figures(by_class(points, LABELS), CENTRES)
    assert_same(reference_figures(LabelledPoints(points, LABELS, 3), CENTRES), expected)


def test_the_reference_figures_ignore_rotation_and_follow_the_order_of_the_centres():
    points = draw_points(0.2)
    before = reference_figures(LabelledPoints(points, LABELS, 3), CENTRES)
    after = reference_figures(
        LabelledPoints(points @ ROTATION, LABELS, 3), CENTRES[::-1] @ ROTATION
    )
    reversed_parts = {
        "part_mass": before["part_mass"][:, ::-1],
        "best_permutation": [3 - part for part in before["best_permutation"]],
    }
    assert_same(after, before | reversed_parts)


def test_closed_form_of_the_reference_figures_for_classes_that_share_the_parts():
    """The distance to the reference is 0, and yet the classes are not separated."""
    points, labels = np.eye(2)[[1, 1, 1, 0, 0, 0, 0, 1]], np.repeat([0, 1], 4)
    assert_same(
        reference_figures(LabelledPoints(points, labels, 2), np.eye(2)),
        {
            "reference_w1": 0,
            "part_mass": [[1 / 8, 3 / 8], [3 / 8, 1 / 8]],
            "source_max_mean_inner_product": 3 / 8,
            "best_permutation": [1, 0],
            "matched_mass": 3 / 4,
            "class_part_w1": [sqrt(2) / 4] * 2,
        },
    )


def test_more_classes_than_parts_have_no_one_to_one_map():
    found = reference_figures(LabelledPoints(draw_points(0.2), LABELS, 3), CENTRES[:2])
    assert found["best_permutation"] is found["matched_mass"] is found["class_part_w1"] is None
