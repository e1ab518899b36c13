"""Corrupted copies of a set of images, generated or read from CIFAR-10-C."""

from pathlib import Path

import numpy as np
from PIL import Image

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, listed, require_choice
from ferryman.core.labels import encode_labels
from ferryman.core.options import names_in
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.decoding import decode_bands
from ferryman.data.images import ImageSet
from ferryman.data.layouts.cifar_c import CIFAR_10_CLASSES
from ferryman.data.loading import published_corruptions
from ferryman.data.parallel import readable
from ferryman.views.corruptions import APPROXIMATE, CORRUPTIONS, SEVERITIES, corrupt

Variant = tuple[str, int, ImageSet]  # Corruption, severity and images.


class Corruptions:
    """Those that the user chose. `published` holds CIFAR-10-C's own, if `path` is that."""

    def __init__(self, kinds: object, severities: object, path: Path | None) -> None:
        self._kinds, self._path = names_in(kinds) or list(CORRUPTIONS), path
        for kind in self._kinds:
            require_choice("--corruptions", kind, CORRUPTIONS)
        for level in names_in(severities):
            require_choice("--severities", level, list(map(str, SEVERITIES)))
        self._levels = list(map(int, names_in(severities))) or list(SEVERITIES)
        self.published = published_corruptions(path) if path else {}
        self.approximate = [k for k in self._kinds if k in APPROXIMATE and not self.published]

    def stored(self, source_classes: list[str], settings: Settings) -> list[Variant]:
        kinds = [kind for kind in self._kinds if kind in self.published]
        if not kinds:
            raise FerrymanError(
                f"{self._path} holds {listed(self.published)}. Choose those with --corruptions."
            )
        if absent := [kind for kind in self._kinds if kind not in kinds]:
            warn(f"{self._path} lacks {listed(absent, 15)}, which are left out.")

        def part(images: ImageSet) -> ImageSet:
            images = images.take(sample_rows(len(images), settings.limit, settings.seed))
            # The set stores only numbers, as a source without CIFAR's names does too.
            named = set(source_classes) & set(CIFAR_10_CLASSES)
            return images if named else images.with_labels(*encode_labels(images.labels))

        return [(k, s, part(self.published[k][s - 1])) for k in kinds for s in self._levels]

    def generated(self, images: ImageSet, side: int | None, settings: Settings) -> list[Variant]:
        images = readable(images, settings.skip_unreadable)
        warn(*images.warnings)
        pairs = ((kind, level) for kind in self._kinds for level in self._levels)
        copies = ((*pair, _corrupted(images, *pair, side, settings.seed)) for pair in pairs)
        return [("clean", 0, images), *copies]


def _corrupted(images: ImageSet, kind: str, severity: int, side: int | None, seed: int) -> ImageSet:
    """Large images are first shrunk to the network's `side`, where noise would not average away."""

    channels = images._composite.channels

    def corrupted(image: Image.Image, row: int) -> np.ndarray:
        if side and (factor := side / min(image.size)) < 1:
            size = round(image.width * factor), round(image.height * factor)
            image = image.resize(size, Image.Resampling.BICUBIC)
        rng = np.random.default_rng([seed, list(CORRUPTIONS).index(kind), severity, row])
        return corrupt(np.asarray(image), kind, severity, rng)

    def fetch(row: int) -> np.ndarray:
        groups = decode_bands(images._to_decode(row), at_least=side).groups
        return np.dstack([corrupted(image, row) for image in groups])[..., :channels]

    copies = ImageSet(f"{images.name} ({kind})", images.samples, fetch)
    return copies.read_with(Composite(n_bands=channels if channels > 3 else None))
