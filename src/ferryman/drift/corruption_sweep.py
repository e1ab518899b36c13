"""Accuracy and mean shift for each corrupted copy of a set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from ferryman.core.embeddings import Embeddings, check_comparable
from ferryman.core.labels import relabel
from ferryman.core.progress import progress, silenced
from ferryman.core.warnings import warn
from ferryman.data.checks import warn_of_overlap
from ferryman.data.classes import classes_of
from ferryman.data.images import ImageSet
from ferryman.drift import latent
from ferryman.drift.reference import check_predicts_any, points_of
from ferryman.theory.geometry import class_shifts
from ferryman.theory.side import Side


@dataclass(frozen=True)
class Scored:
    accuracy: float
    source_mean_accuracy: float
    mean_shift: float
    latent_mean_shift: float


def swept(
    source: Embeddings,
    variants: Sequence[tuple[str, int, ImageSet]],
    embed: Callable[[ImageSet], list[Embeddings]],
    uses_logits: bool,
    normalize: bool,
    seed: int,
) -> list[Scored]:
    names = classes_of(source, variants[0][2])
    reference = _SweepReference(source, names, uses_logits, normalize, seed)
    scores: list[Scored] = []
    with progress("Sweeping", len(variants)) as report:
        for kind, _, images in variants:
            report(len(scores), kind)
            with silenced():
                (embedded,) = embed(images)
            check_comparable(source, embedded)
            if not scores:
                warn_of_overlap(source, embedded)
            scores.append(reference.score(embedded))
    return scores


class _SweepReference:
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
            target.accuracy(target.best_mean(source)),
            float(np.nanmean(class_shifts(source, target))),
            float(np.nanmean(class_shifts(self._clusters, matched))),
        )

    def _predicted(self, data: Embeddings) -> np.ndarray:
        check_predicts_any(data, self._names, data.name)
        return relabel(np.asarray(data.logits).argmax(axis=1), data.logit_names, self._names)

    def _side(self, data: Embeddings) -> Side:
        labels = relabel(data.labels, data.class_names, self._names)
        return Side(points_of(data, self._normalize), labels, len(self._names))


def rank_correlation(pairs: list[tuple[float, float]]) -> float | None:
    if len(pairs) < 3 or not np.ptp(pairs, axis=0).all():
        warn("The points are too few or too alike for a rank correlation, which is null.")
        return None
    return float(spearmanr(*zip(*pairs, strict=True)).statistic)
