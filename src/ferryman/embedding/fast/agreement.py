"""The sample on which a coarser engine is calibrated and checked, and the check itself."""

from collections.abc import Sequence

import numpy as np

from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images
from ferryman.data.resizing import NetworkInput, Transformed
from ferryman.embedding.network import Arrays

FEWEST, _SAMPLE = 8, 64
# benchmarks/embedding/speed.py shows what errors of this size do to accuracy.
TOLERANCE = 0.2


def samples(
    sets: Sequence[ImageSet], resize: NetworkInput | Transformed, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Resized images of every set: some to calibrate on, and others to check on."""
    rng, found = np.random.default_rng(seed), []
    for images in sets:
        rows = np.sort(rng.permutation(len(images))[: max(FEWEST, _SAMPLE // len(sets))])
        found += [pixels for pixels, _ in map_images(images.take(rows), resize, None, {})]
    if len(found) < FEWEST:
        raise ValueError(f"it takes at least {FEWEST} readable images to check it")
    if len({pixels.shape for pixels in found}) > 1:
        raise ValueError("the images reach the network in different sizes")
    return np.stack(found[::2]), np.stack(found[1::2])


def relative_error(exact: Arrays, coarse: Arrays) -> float:
    """The size of the errors over that of the differences between images, in the worst output."""
    errors = []
    for name in exact.keys() - {"part"}:
        truth, found = (each[name].reshape(len(each[name]), -1) for each in (exact, coarse))
        truth, found = truth.astype(float), found.astype(float)
        if name == "logits":  # Adding the same to every class changes nothing.
            truth, found = (each - each.mean(axis=1, keepdims=True) for each in (truth, found))
        error, spread = np.square(found - truth).mean(axis=0).sum(), truth.var(axis=0, ddof=1).sum()
        errors.append(np.sqrt(error / spread) if spread > 0 and np.isfinite(error) else np.inf)
    return float(max(errors))


def told(error: float) -> str:
    size = f"{error:.1%} of" if error < 10 else "far more than"
    return f"on a sample, its errors were {size} the differences between images"
