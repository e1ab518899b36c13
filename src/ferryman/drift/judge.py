"""A second opinion from another network, whose mistakes are not those of the classifier.

The judge's features are joined to the classifier's own, for a sample of each set. It is consulted
only if those own features show a change, so an unchanged target costs no second pass.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.core.groups import usable_codes
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import collecting
from ferryman.data.images import ImageSet
from ferryman.drift.assessment import Assessment, OutOfDistribution, Target
from ferryman.drift.estimator import Estimator
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.drift.image_statistics import ImageStatistics
from ferryman.drift.performance import Source
from ferryman.stats.folds import sample_every_class
from ferryman.stats.vectors import normalised
from ferryman.theory.points import LabelledPoints

if TYPE_CHECKING:
    from ferryman.embedding.embedder import Embedder

Features = Callable[[np.ndarray], np.ndarray]  # The judge's, for some rows of a set.
_MOST_SOURCE, _PER_CLASS, _MOST_TARGET = 1_200, 10, 600


@dataclass(frozen=True)
class Audited:
    """The source, its images if any, and the `meta` of its embeddings.

    Those are `independent` if the user gave an encoder besides a classifier that takes images.
    """

    source: Source
    images: ImageSet | None
    meta: Mapping[str, Any]
    independent: bool


@dataclass(frozen=True)
class Judge:
    """`fit` gives the estimator for the joined features, or None if the network cannot be had."""

    name: str
    embedder: "Embedder"
    fit: Callable[[], Estimator | None]

    @cached_property
    def estimator(self) -> Estimator | None:
        return self.fit()


JudgeChoice = Callable[[Audited], Judge | None]


def fit_on_joined(source: Source, features: Features, seed: int) -> Estimator:
    side = source.side
    labels = np.searchsorted(side.classes, side.labels)
    most = max(_MOST_SOURCE, _PER_CLASS * len(side.classes))
    rows = np.sort(sample_every_class(labels, most, np.random.default_rng(seed)))
    points = _joined(side.points[rows], features(rows))
    groups = usable_codes(source.samples.take(rows).groups)
    return Estimator.measure(
        SourceModel(points, labels[rows], seed, groups),
        LabelledPoints(points, side.labels[rows], side.n_classes),
        source.predictions.take(rows) if source.predictions else None,
        groups,
        None,
        seed,
    )


def features_of(images: ImageSet, embedder: "Embedder") -> Features:
    def features(rows: np.ndarray) -> np.ndarray:
        with collecting():  # What there is to say of these images has been said.
            return embedder.embed_all(images.take(rows))[0].embeddings

    return features


def _joined(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.hstack([normalised(own), normalised(other)]) / np.float32(np.sqrt(2))


class JudgedAssessment(Assessment):
    """An assessment that takes the judge's figures after a shift, and its novel images."""

    def __init__(
        self,
        estimator: Estimator,
        target: Target,
        statistics: ImageStatistics | None,
        judge: Judge,
        features: Features,
    ) -> None:
        super().__init__(estimator, target, statistics)
        self._judge, self._features = judge, features
        self._rows = sample_rows(len(target.side), _MOST_TARGET, estimator.seed)

    @property
    def judge(self) -> str | None:
        return self._judge.name if self._overrules else None

    @property
    def unrelated(self) -> str | None:
        return self._second.unrelated if self._second and self._overrules else super().unrelated

    @cached_property
    def _second(self) -> Assessment | None:
        if self.obstacle or self.broken.fraction:
            return None
        if not (self.adapted.shifted or self.adapted.raw_comparison.n_novel):
            return None
        if (estimator := self._judge.estimator) is None:
            return None
        target, rows = self.target, self._rows
        points = _joined(target.side.points[rows], self._features(rows))
        part = replace(
            target,
            samples=target.samples.take(rows),
            side=LabelledPoints(points, target.side.labels[rows], target.side.n_classes),
            scores=target.scores.take(rows) if target.scores else None,
        )
        second = Assessment(estimator, part, None, self._faults, judged=True)
        return None if second.obstacle else second

    @cached_property
    def _finds_more_novelty(self) -> bool:
        """Only if the judge saw the whole target are its novel images all of them."""
        if len(self._rows) < len(self.target.side) or self._own_group.surely_novel:
            return False
        return self._second is not None and self._second._group.surely_novel

    @property
    def _overrules(self) -> bool:
        return self._second is not None and (self.adapted.shifted or self._finds_more_novelty)

    @property
    def _group(self) -> OutOfDistribution:
        return self._second._group if self._second and self._finds_more_novelty else self._own_group

    @cached_property
    def _figures(self) -> tuple[Estimate, NovelShare]:
        return self._second._figures if self._second and self._overrules else super()._figures
