"""Each operation against torchvision, at fixed parameters that differ from image to image."""

from itertools import permutations

import numpy as np
import pytest
import torch
from torchvision.transforms.v2 import functional as tv

from ferryman.views import operations

ADJUST = (tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue)


@pytest.fixture
def images():
    return torch.rand(24, 3, 12, 12, generator=torch.Generator().manual_seed(0))


@pytest.fixture(params=[0, 1000], ids=["picked rows", "dense"])
def _either_product(request, monkeypatch):
    monkeypatch.setattr(operations, "_LONGEST_DENSE_ON_CPU", request.param)


@pytest.mark.usefixtures("_either_product")
@pytest.mark.parametrize("size", [7, 20, 45])
def test_resized_crop_and_flip(size):
    pixels = torch.randint(256, (3, 30, 40, 3), generator=torch.Generator().manual_seed(0)).byte()
    boxes, flips = (
        np.array([[0, 0, 30, 40], [3, 5, 20, 11], [22, 1, 8, 39]]),
        np.array([0, 1, 1]) > 0,
    )
    ours = operations.resized_crop(pixels, boxes / [30, 40, 30, 40], flips, size)
    for view, image, box, flip in zip(ours, pixels, boxes.tolist(), flips, strict=True):
        expected = tv.resized_crop(image.permute(2, 0, 1) / 255, *box, [size, size], antialias=True)
        torch.testing.assert_close(view, expected.flip(-1) if flip else expected, atol=1e-4, rtol=0)


def test_jitter_in_every_order(images):
    orders = np.array(list(permutations(range(4))))
    factors = np.random.default_rng(0).uniform([0.3, 0.3, 0.3, -0.5], [1.7, 1.7, 1.7, 0.5], (24, 4))
    ours = images.clone()
    operations.jitter_(ours, factors, orders)
    for view, image, order, own in zip(ours, images, orders, factors, strict=True):
        for kind in order:
            image = ADJUST[kind](image, float(own[kind]))
        torch.testing.assert_close(view, image, atol=1e-4, rtol=0)


def test_greyscale_and_solarisation(images):
    torch.testing.assert_close(operations.greyscale(images), tv.rgb_to_grayscale(images, 3))
    torch.testing.assert_close(operations.solarise_(images.clone()), tv.solarize(images, 0.5))


@pytest.mark.usefixtures("_either_product")
def test_blur(images):
    sigmas = np.linspace(0.1, 2, len(images))
    for view, image, sigma in zip(
        operations.gaussian_blur(images, sigmas, 6), images, sigmas, strict=True
    ):
        torch.testing.assert_close(view, tv.gaussian_blur(image, [13, 13], [float(sigma)] * 2))
