"""Near duplicates: copies are found, and chance neighbours are not."""

import numpy as np
import pytest

from ferryman.stats.duplicates import duplicate_groups, near_duplicate_groups, originals_in
from tests.helpers import classes


def varying_in(dimensions, n, rng):
    return 1 + rng.normal(size=(n, dimensions)) @ np.eye(dimensions, 64)


@pytest.mark.parametrize("n", [100, 2000])
@pytest.mark.parametrize("dimensions", [3, 5, 8, 16, 64])
def test_distinct_images_rarely_pass_for_copies_in_any_dimension(dimensions, n):
    rng = np.random.default_rng(0)
    bank, others = varying_in(dimensions, n, rng), varying_in(dimensions, 2000, rng)
    assert (originals_in(others, bank) >= 0).mean() < 0.015
    assert sum(len(rows) - 1 for rows in near_duplicate_groups(bank)) <= 0.02 * n
    assert (originals_in(bank + rng.normal(0, 0.001, bank.shape), bank) >= 0).all()


@pytest.mark.parametrize("size", [10, 30, 50, 70])
def test_copies_are_found_wherever_their_class_ends(size):
    rng = np.random.default_rng(0)
    bank = np.repeat(rng.normal(0, 1.5, (30, 64)), size, axis=0) + rng.normal(size=(30 * size, 64))
    assert (originals_in(bank + rng.normal(0, 0.3, bank.shape), bank) == range(len(bank))).all()


@pytest.mark.parametrize("frames", [5, 30])
def test_the_frames_of_a_slow_pan_are_one_group(frames):
    starts, headings = np.random.default_rng(0).normal(size=(2, 40, 1, 64))
    points = starts + np.linspace(0, 0.2, frames)[:, None] * headings
    groups = near_duplicate_groups(points.reshape(-1, 64))
    assert sorted(map(list, groups)) == np.arange(40 * frames).reshape(40, -1).tolist()


@pytest.mark.parametrize("n", [1, 2, 3, 4, 7])
def test_a_copy_is_found_among_very_few(n):
    points = np.random.default_rng(0).normal(size=(n + 1, 64))
    assert originals_in(points, points[:n]).tolist() == [*range(n), -1]


@pytest.mark.parametrize(("frames", "jitter"), [(2, 0.28), (100, 0.05)], ids=["copies", "bursts"])
def test_folds_keep_copies_and_long_bursts_together(frames, jitter):
    """Such copies are too far apart for the classes' radius, and such bursts too long without."""
    scenes, labels = classes(1200 // frames, 3, 4)
    noise = np.random.default_rng(0).normal(0, jitter, (1200, 64))
    points, labels = scenes.repeat(frames, 0) + noise, labels.repeat(frames)
    expected = np.arange(1200).reshape(-1, frames)
    assert (duplicate_groups(points, labels) == expected[:, 0].repeat(frames)).all()
