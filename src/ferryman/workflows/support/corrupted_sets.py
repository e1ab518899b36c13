"""Corrupted copies of a set of images, generated or read from CIFAR-10-C."""

from collections.abc import Iterator

import numpy as np
from PIL import Image

from ferryman.core.sampling import sample_rows
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet
from ferryman.views.corruptions import CORRUPTIONS, corrupt

Variant = tuple[str, int, ImageSet]  # Corruption, severity and images.


def stored_variants(
    published: dict[str, list[ImageSet]],
    kinds: list[str],
    levels: list[int],
    limit: int | None,
    seed: int,
) -> Iterator[Variant]:
    for kind in (kind for kind in kinds if kind in published):
        for level in levels:
            images = published[kind][level - 1]
            yield kind, level, images.take(sample_rows(len(images), limit, seed))


def corrupted(images: ImageSet, kind: str, severity: int, side: int, seed: int) -> ImageSet:
    """Large images are first shrunk to the encoder's size, where noise would not average away."""

    def fetch(row: int) -> np.ndarray:
        image = decode(images.raw(row), at_least=side)
        if (factor := side / min(image.size)) < 1:
            size = round(image.width * factor), round(image.height * factor)
            image = image.resize(size, Image.Resampling.BICUBIC)
        rng = np.random.default_rng([seed, list(CORRUPTIONS).index(kind), severity, row])
        return corrupt(np.asarray(image), kind, severity, rng)

    return ImageSet(f"{images.name} ({kind})", images.ids, images.labels, images.class_names, fetch)
