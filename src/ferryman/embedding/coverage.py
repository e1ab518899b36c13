"""How much of an image a network never sees."""

from bisect import bisect_left
from collections import Counter

import numpy as np

from ferryman.core.preprocessing import Preprocessing
from ferryman.core.samples import sample_rows
from ferryman.data.decoding import decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import Transformed
from ferryman.embedding.network import Network

_MOST_IMAGES, _MOST_PROBED = 100, 8


def unseen_share(network: Network, images: ImageSet) -> float | None:
    """Return the mean fraction of an image that is cropped away, or None if none is readable."""
    resize, wanted = network.resize, network.preprocessing
    if resize.whole:
        return 0.0
    some = images.take(sample_rows(len(images), _MOST_IMAGES, 0))
    sizes = [*map_images(some, lambda raw: decode_bands(raw, 1).size, None, {})]
    if not sizes:
        return None
    if wanted is not None:
        return 1 - float(np.mean([_kept(wanted, *size) for size in sizes]))
    counts = Counter(sizes[row] for row in sample_rows(len(sizes), _MOST_PROBED, 0))
    kept = [_kept_by(resize, *size) for size in counts]  # type: ignore[arg-type]
    return 1 - float(np.average(kept, weights=[*counts.values()]))


def _kept(wanted: Preprocessing, width: int, height: int) -> float:
    return float(np.prod([min(1, wanted.image_size / n) for n in wanted.scaled(width, height)]))


def _kept_by(resize: Transformed, width: int, height: int) -> float:
    """Return the fraction that a transform keeps, by finding margins that have no effect."""
    black = np.zeros((height, width, 3), np.uint8)
    usual = resize(black)[0]

    def margin(axis: int, from_end: bool) -> int:
        def shows(length: int) -> bool:
            painted = black.copy()
            lines = painted.swapaxes(0, axis)
            (lines[::-1] if from_end else lines)[: length + 1] = 255
            return not np.array_equal(resize(painted)[0], usual)

        return bisect_left(range(black.shape[axis]), True, key=shows)

    fractions = [1 - (margin(a, False) + margin(a, True)) / black.shape[a] for a in (0, 1)]
    return float(np.prod(np.clip(fractions, 0, 1)))
