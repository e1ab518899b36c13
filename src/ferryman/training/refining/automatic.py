"""Refining inside `fit` and `label`: one pass over the images, and a view of some of them.

The whitening reads no label. Labels only choose how much it counts, so others cost no new pass.
"""

import copy
import hashlib
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from ferryman.classifiers.comparison import best_of
from ferryman.core.embeddings import UNREFINED_WIDTH, Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.samples import Samples, sample_rows
from ferryman.core.warnings import collecting
from ferryman.data.checks import check_varied
from ferryman.data.images import ImageSet, concatenate
from ferryman.embedding.cache_file import WHITENING, Batch
from ferryman.embedding.caching import CachedPass, Leading, software
from ferryman.embedding.embedder import Embedder, collect
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import check_storable
from ferryman.training.refining.choice import EncoderChoice
from ferryman.training.refining.fitting import new_refiner
from ferryman.training.refining.refinement import initial_name, refined_origin, unrefined
from ferryman.training.refining.sizes import at_best_size, at_quick_size
from ferryman.training.refining.views import (
    MOST_IMAGES,
    MOST_ROTATED,
    StageReader,
    choose_views,
    require_enough,
)
from ferryman.training.refining.whitening import familiarity, fit_whitening

# Of the network's own output: for images that are new to it, and for those that it knows well.
_OWN_WEIGHTS = (0.8, 2.5)
_DISTINCT = 1.3  # Labels cannot tell apart two weights with a smaller ratio.
_MOST_TIME = 1.8  # Relative to embedding every image once at the encoder's own size.
_FEWEST_VIEWS, _MOST_VIEWS = 50, 500
_PACKAGES = ("training/refining", "views", "stats")


def own_weights(familiar: float) -> list[float]:
    """The weights that labels choose among. The first is kept unless another is clearly better."""
    new, known = _OWN_WEIGHTS
    first = round(new * (known / new) ** familiar, 2)
    return [first, *(each for each in _OWN_WEIGHTS if max(each / first, first / each) > _DISTINCT)]


@dataclass(frozen=True)
class Embedded:
    """The sets as `embedder` gives them."""

    embedder: Embedder
    sets: list[Embeddings]
    choice: EncoderChoice


class Candidates:
    """An encoder, refined on some sets of images, with each of the weights that labels can choose.

    Unless it is `optional`, the original encoder is not among them.
    """

    def __init__(self, given: Embedder, sets: Sequence[ImageSet], optional: bool) -> None:
        self._original, self._optional = at_best_size(given, sets[0]), optional
        self._images, encoder = sets, self._original.network.as_encoder()
        self._size, self._base = encoder.preprocessing.image_size, unrefined(encoder)
        self._reader = StageReader(self._base, given.settings, sets[0]._composite.channels)
        check_storable(self._reader.encoder)
        self._stages = Embedder(self._reader.encoder, given.settings)
        # Only then do the stages begin with all that the original gives.
        self._holds_original = encoder.head is None and encoder.bands is None
        if self._holds_original and self._stages.cache:
            self._stages.leading = Leading(self._original.key, encoder.name, encoder.width)
        own_size = given.network.as_encoder().preprocessing.image_size
        self._cost = (self._size / own_size) ** 2.1  # Attention grows faster than the area.

    def quick_encoder(self) -> Embedder | None:
        """The original at a small size, to work with until `learn` is done, if that takes long."""
        images = self._images[0]
        with collecting(), suppress(FerrymanError):  # The whole pass reports unreadable images.
            (some,) = self._stages.prepare(images.take(sample_rows(len(images), 8, 0)))
            if isinstance(some, CachedPass) and some.is_cached:
                return None
        return at_quick_size(self._original, len(images))

    def learn(self) -> None:
        """Embed the images and fit the whitening, which is all of the slow work."""
        seed, total = self._stages.settings.seed, sum(map(len, self._images))
        share = min(1.0, MOST_IMAGES / total)
        rows = (sample_rows(len(each), math.ceil(share * len(each)), seed) for each in self._images)
        passes = self._stages.prepare(
            *map(ImageSet.take, self._images, rows) if share < 1 else self._images
        )
        sample = concatenate([each.images for each in passes], self._images[0].name)
        require_enough(sample)
        stages = [self._stages.wrap(collect(each), each.images) for each in passes]
        plain, width = np.concatenate([each.embeddings for each in stages]), self._reader.widths[0]
        check_varied(Embeddings(plain[:, :width], sample.samples, name=sample.name))
        digests = [str(each.fingerprint) for each in passes]
        del passes  # They hold the pixels.
        fingerprint = hashlib.sha256("".join(digests).encode()).hexdigest()
        self._views, centre, axes = self._whitening(sample, plain, total, fingerprint)
        # Only DINOv2 is known to do better with the mild weight. ResNet-18 never did.
        is_dinov2 = "dinov2" in self._base.name.lower()
        self._weights = own_weights(familiarity(plain, self._reader.widths) if is_dinov2 else 0)
        self._refiner = new_refiner(centre, axes, plain[:, :width], _OWN_WEIGHTS[0])
        data = {"name": sample.name, "n": len(sample), "fingerprint": fingerprint}
        self._data = sample._composite.written_into(data)
        if share < 1:  # The stages of so many might not fit in memory.
            self._sets = self._embedder(_OWN_WEIGHTS[0]).embed_all(*self._images)
        else:
            self._sets = [
                replace(each, embeddings=self._refiner.applied(each.embeddings)) for each in stages
            ]
        for each in self._sets:
            each.meta[UNREFINED_WIDTH] = width

    @property
    def target(self) -> Embeddings:
        return self._sets[0]

    def best(self, samples: Samples) -> float | None:
        """The weight that the first set's labels and groups favour, or None for the original."""
        if not (known := samples.targets.known).any():
            return self._weights[0]
        weights: list[float | None] = [*self._weights]
        sets = [self._weighted(self.target, each) for each in self._weights]
        if self._optional:
            weights.append(None)
            joined = self._original.network.as_encoder()._joined
            sets.append(self._unrefined()[0] if joined else self.target.unrefined)
        sets = [replace(each, samples=samples) for each in sets]
        return weights[
            best_of(sets, usable_codes(samples.groups, known), self._stages.settings.seed)
        ]

    def embedded(self, weight: float | None) -> Embedded:
        if weight is None:
            reason = "your labels favour the original"
            choice = EncoderChoice(self._original.network.name, self._size, None, reason)
            return Embedded(self._original, self._unrefined(), choice)
        embedder = self._embedder(weight)
        sets = [self._weighted(each, weight) for each in self._sets]
        sets = [replace(each, meta=each.meta | embedder.meta) for each in sets]
        choice = EncoderChoice(self._original.network.name, self._size, self._views, None)
        return Embedded(embedder, sets, choice)

    def _unrefined(self) -> list[Embeddings]:
        if not self._holds_original:
            pairs = zip(self._images, self._sets, strict=True)
            return self._original.embed_all(*(images.with_ids(each.ids) for images, each in pairs))
        found = [
            replace(each.unrefined, meta=each.meta | self._original.meta) for each in self._sets
        ]
        for each in found:
            del each.meta[UNREFINED_WIDTH]
        return found

    def _weighted(self, data: Embeddings, weight: float) -> Embeddings:
        factors = np.full(data.width, _OWN_WEIGHTS[0] / weight, np.float32)
        factors[: self._refiner.own_width] = 1
        return replace(data, embeddings=data.embeddings * factors)

    def _embedder(self, weight: float) -> Embedder:
        refiner, settings = copy.copy(self._refiner), self._stages.settings
        refiner.own_weight = weight
        encoder: Encoder = self._reader.encoder._with_refiner(refiner)
        init = initial_name(self._original.network)
        encoder.name = f"refined {self._original.network.name}"
        encoder.origin = refined_origin(
            self._base, init, self._data, settings.seed, self._views, "whitening", "refined"
        )
        return Embedder(encoder, settings)

    def _whitening(
        self, sample: ImageSet, plain: np.ndarray, total: int, fingerprint: str
    ) -> tuple[str, np.ndarray, np.ndarray]:
        """The name of the views, the centre and the axes."""
        cache, seed = self._stages.cache, self._stages.settings.seed
        job = f"{fingerprint} {seed} {self._cost}".encode()
        key = hashlib.sha256(software(*_PACKAGES) + job).digest()[:16]
        if cache and cache.touch([key]) and (row := cache.get([key]).get(key)):
            arrays = safetensors.numpy.load(row.content)
            return row.layout, arrays["centre"], arrays["axes"]
        name, views = self._some_views(sample, plain, int(total * (_MOST_TIME / self._cost - 1)))
        centre, axes = fit_whitening(views, self._reader.widths, plain)
        if cache:
            content = safetensors.numpy.save({"centre": centre, "axes": np.ascontiguousarray(axes)})
            cache.put(Batch(WHITENING, self._base.name, self._size, name), [(key, "", content)])
        return name, centre, axes

    def _some_views(
        self, sample: ImageSet, plain: np.ndarray, spare: int
    ) -> tuple[str, np.ndarray]:
        """The preset, and (M, 2, width): the plain image and a view, in about `spare` passes."""
        order = np.random.default_rng(self._stages.settings.seed).permutation(len(sample))
        turned = int(np.clip(2 * spare // 3, 2 * _FEWEST_VIEWS, MOST_ROTATED))  # Half are rotated.
        viewed = int(np.clip(spare - turned // 2, _FEWEST_VIEWS, _MOST_VIEWS))
        tried, shown = order[:turned], order[:viewed]
        name = choose_views(None, self._reader.turn_accuracy(sample.take(tried), plain[tried]))
        views = self._reader.one_view(sample.take(shown), name)
        return name, np.stack([plain[shown], views], axis=1)
