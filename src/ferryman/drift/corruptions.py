"""Corrupted copies of a set, generated or read from CIFAR-10-C, and the accuracy on each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image
from scipy.stats import spearmanr

from ferryman.core.addresses import Place
from ferryman.core.composite import Composite
from ferryman.core.embeddings import Embeddings, check_comparable
from ferryman.core.errors import FerrymanError, listed, require_choice
from ferryman.core.labels import encode_labels, relabel
from ferryman.core.options import names_in
from ferryman.core.progress import progress, silenced
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.decoding import decode_bands
from ferryman.data.duplicates import warn_of_overlap
from ferryman.data.images import ImageSet
from ferryman.data.layouts.published import CIFAR_10_CLASSES
from ferryman.data.loading import published_corruptions
from ferryman.data.parallel import readable
from ferryman.drift import latent
from ferryman.drift.reference import check_predicts_any, points_of
from ferryman.theory.geometry import class_shifts
from ferryman.theory.points import LabelledPoints
from ferryman.views.corruptions import APPROXIMATE, CORRUPTIONS, SEVERITIES, corrupt

Variant = tuple[str, int, ImageSet]  # Corruption, severity and images.


class Corruptions:
    """The chosen corruptions. `published` holds those of CIFAR-10-C, if `path` is that set."""

    def __init__(self, kinds: object, severities: object, path: Place | None) -> None:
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
                f"{self._path} holds only the corruptions {listed(self.published)}. Choose among "
                "those with --corruptions."
            )
        if absent := [kind for kind in self._kinds if kind not in kinds]:
            warn(f"Corruptions that {self._path} lacks are left out: {listed(absent, 15)}.")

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


@dataclass(frozen=True)
class Scored:
    accuracy: float
    source_mean_accuracy: float
    mean_shift: float
    latent_mean_shift: float


def score_variants(
    source: Embeddings,
    variants: Sequence[Variant],
    embed: Callable[[ImageSet], list[Embeddings]],
    uses_logits: bool,
    normalize: bool,
    seed: int,
) -> list[Scored]:
    names = classes_of(source, variants[0][2])
    scorer = _Scorer(source, names, uses_logits, normalize, seed)
    scores: list[Scored] = []
    with progress("Sweeping", len(variants)) as report:
        for kind, _, images in variants:
            report(len(scores), kind)
            with silenced():
                (embedded,) = embed(images)
            check_comparable(source, embedded)
            if not scores:
                warn_of_overlap(source, embedded)
            scores.append(scorer.score(embedded))
    return scores


class _Scorer:
    """With `uses_logits`, `accuracy` is that of a set's logits, and else the nearest mean's."""

    def __init__(
        self, source: Embeddings, names: list[str], uses_logits: bool, normalize: bool, seed: int
    ) -> None:
        self._names, self._uses_logits, self._normalize = names, uses_logits, normalize
        self._source, self._seed = self._side(source), seed
        self._clusters = latent.clustered(self._source.points, len(self._source.classes), seed)

    def score(self, data: Embeddings) -> Scored:
        source, target = self._source, self._side(data)
        matched = latent.matched_clusters(self._clusters, target.points, self._seed)
        predicted = self._predicted(data) if self._uses_logits else target.nearest_mean(source)
        return Scored(
            target.accuracy(predicted),
            target.accuracy(target.largest_dot_product(source)),
            float(np.nanmean(class_shifts(source, target))),
            float(np.nanmean(class_shifts(self._clusters, matched))),
        )

    def _predicted(self, data: Embeddings) -> np.ndarray:
        check_predicts_any(data, self._names, data.name)
        return relabel(np.asarray(data.logits).argmax(axis=1), data.logit_names, self._names)

    def _side(self, data: Embeddings) -> LabelledPoints:
        labels = relabel(data.labels, data.class_names, self._names)
        return LabelledPoints(points_of(data, self._normalize), labels, len(self._names))


def rank_correlation(pairs: list[tuple[float, float]]) -> float | None:
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        warn("The results are too few or too alike for a rank correlation, so it is null.")
        return None
    return float(spearmanr(*zip(*pairs, strict=True)).statistic)
