"""scikit-learn's digits, which need no download, and a shifted copy of some."""

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

from ferryman.core.labels import encode_labels
from ferryman.data.images import ImageSet
from ferryman.data.memory import from_memory

_SOURCE_IMAGES = 1_100


def digit_sets(seed: int) -> tuple[ImageSet, ImageSet, ImageSet]:
    """The source, other digits, and those tilted and faded."""
    digits = load_digits()
    pixels = ndimage.zoom(digits.images / 16, (1, 2, 2), order=1)
    known, other = np.split(np.random.default_rng(seed).permutation(len(pixels)), [_SOURCE_IMAGES])
    shifted = 0.1 + 0.7 * ndimage.rotate(pixels[other], 18, axes=(1, 2), reshape=False, order=1)

    def named(name: str, images: np.ndarray, rows: np.ndarray) -> ImageSet:
        return from_memory(images, name).with_labels(*encode_labels(digits.target[rows]))

    return (
        named("digits", pixels[known], known),
        named("other digits", pixels[other], other),
        named("shifted digits", shifted, other),
    )
