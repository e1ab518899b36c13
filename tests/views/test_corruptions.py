import colorsys

import numpy as np
import pytest
from sklearn.datasets import load_sample_image

from ferryman.views.corruptions import CORRUPTIONS, corrupt

PHOTO = load_sample_image("china.jpg")[100:356:8, 100:356:8]


def changed(image, name, severity, seed=0):
    return corrupt(image, name, severity, np.random.default_rng(seed))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_any_shape_is_kept_and_a_seed_fixes_the_result(name):
    for image in (PHOTO, PHOTO[:5, :9], np.tile(PHOTO, (2, 3, 1))):
        result = changed(image, name, 5)
        assert (result.shape, result.dtype) == (image.shape, np.uint8)
        assert (result == changed(image, name, 5)).all()
    assert (changed(PHOTO, name, 5) != PHOTO).any()


@pytest.mark.parametrize("name", sorted(set(CORRUPTIONS) - {"elastic_transform"}))
def test_the_last_severity_does_more_than_the_first(name):
    mild, severe = (
        np.mean(
            [np.abs(changed(PHOTO, name, level, seed) - PHOTO.astype(int)) for seed in range(4)]
        )
        for level in (1, 5)
    )
    assert severe > mild


def test_closed_forms():
    grey = np.full((64, 64, 3), 128, np.uint8)
    assert changed(grey, "gaussian_noise", 3).std() == pytest.approx(0.08 * 255, rel=0.03)
    assert (changed(grey, "impulse_noise", 5) != 128).mean() == pytest.approx(0.07, abs=0.01)
    assert changed(PHOTO, "contrast", 2)[..., 0].std() == pytest.approx(
        PHOTO[..., 0].std() / 2, rel=0.02
    )
    hue, saturation, value = colorsys.rgb_to_hsv(100 / 255, 50 / 255, 20 / 255)
    expected = np.array(colorsys.hsv_to_rgb(hue, saturation, value + 0.3)) * 255
    assert changed(np.uint8([[[100, 50, 20]]]), "brightness", 5)[0, 0] == pytest.approx(
        expected, abs=1
    )
