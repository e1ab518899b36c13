"""Adapt a classifier from a labelled source to an unlabelled target, as far as evidence allows."""

from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np

from ferryman.classifiers.adaptation import shift_model
from ferryman.classifiers.adaptation.alignment import dimensions_for
from ferryman.classifiers.adaptation.mixture import Mixture, fit_mixture, moved_back, rigid_mixture
from ferryman.classifiers.adaptation.priors import priors_from_logits
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.self_training import MOST_CLASSES, Examples, Ridge, self_train
from ferryman.core.samples import sample_rows
from ferryman.stats.contamination import Contamination, contamination
from ferryman.stats.duplicates import MOSTLY_DISTINCT, effective_size, linked_groups
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.novelty import SetScores, distance_to_nearest_mean, set_scores
from ferryman.stats.vectors import Affine, norms
from ferryman.stats.whitening import Projection, principal_axes

_MOST_TARGET, _MOST_TARGET_COMPARED, _MOST_SOURCE_COMPARED = 3_000, 1_200, 1_500
_FEWEST_DISTINCT = 10
_REPEATED = 0.05  # Of the target, for one frame.
_MISLEADING_NOVELTY, _MOST_NOVEL = 0.2, 0.65
_EVIDENCE_OF_SHIFT = (0.0, 0.25, 0.55), (3.5, 1.0, -2.0)  # Novel fractions, and log Bayes factors.
_SELF_TRAINING = (-0.9, 0.0), (0.7, 0.15)  # Its weight, which grows as the classes' variety fades.
_LEFT_BY_NORMALISING = 0.55  # Unit vectors are never displaced quite alike.
_MOST_LEFT_OVER, _PLAINLY_NOVEL = 0.5, -8.0
_UNRELATED = (0.45, "seems"), (0.18, "may be")


class Change(Enum):
    """How the known classes differ from the source's. Their priors may differ in any case."""

    NONE = auto()
    DISPLACED = auto()  # All alike, so that it can be undone.
    SHIFTED = auto()


@dataclass(frozen=True)
class Comparison:
    """A target's out-of-distribution scores, and the fraction of it that is out of distribution.

    New classes put a part of the target out of distribution, and a shift nearly all of it.
    """

    scores: SetScores
    novel: Contamination

    @property
    def n_novel(self) -> int:
        return round(self.novel.quantile(0.5) * len(self.scores.total))

    @property
    def logit_gap(self) -> float:
        """How much less than usual any class claims the part that can be told from the source."""
        rows = np.argsort(-self.scores.two_sample)[: self.n_novel]
        return float(self.scores.logit_gap[rows].mean()) if len(rows) else 0.0

    @property
    def logit_gap_to_rest(self) -> float:
        """The same, measured from the rest of the target instead of the source."""
        rest = np.argsort(-self.scores.two_sample)[self.n_novel :]
        return self.logit_gap - float(self.scores.logit_gap[rest].mean()) if len(rest) else 0.0

    @property
    def same_domain(self) -> bool:
        fraction = self.novel.quantile(0.5)
        # The larger the novel part, the less evidence it takes to call it a shift.
        enough = float(np.interp(fraction, *_EVIDENCE_OF_SHIFT))
        return fraction <= _MOST_NOVEL and self.novel.all_moved < enough


@dataclass(frozen=True)
class _Diagnosis:
    """The kind of change, and the classifier and priors that are exact unless it is a shift."""

    change: Change
    comparison: Comparison
    classifier: Affine
    priors: np.ndarray


class Adapted:
    """Several classifiers for a target, each right under its own assumption, and their blend.

    `sample` are the target's rows that are used, and `points` are those without near duplicates.
    `compared` are the target's rows that a `Comparison` has scores for.
    """

    def __init__(self, source: SourceModel, target: np.ndarray, seed: int) -> None:
        self.source, self.sample = source, sample_rows(len(target), _MOST_TARGET, seed)
        groups = linked_groups(target[self.sample], source.duplicate_radius)
        # Both sides must be counted alike, or a large group that both have would seem new.
        most = (1 if source.duplicate_fraction else MOSTLY_DISTINCT) * len(groups)
        if not _FEWEST_DISTINCT <= len(np.unique(groups)) < most:
            groups = np.arange(len(groups))
        leaders, members = np.unique(groups, return_inverse=True)
        self.points = target[self.sample[leaders]]
        self._compared = sample_rows(len(leaders), _MOST_TARGET_COMPARED, seed)
        self.compared = self.sample[leaders[self._compared]]
        self._members = np.searchsorted(self._compared, members[np.isin(members, self._compared)])
        self.unadapted = source.classifier
        self._unmoved_priors = priors_from_logits(
            self.unadapted(self.points), source.held_out, source.priors
        )

    @property
    def change(self) -> Change:
        return self._diagnosis.change

    @property
    def shifted(self) -> bool:
        """Whether the target changed in a way that cannot be undone."""
        return self.change is Change.SHIFTED

    @cached_property
    def raw_comparison(self) -> Comparison:
        """The comparison of the source with the target as it is."""
        return self.compare(self.points, self._unmoved_priors)

    @property
    def comparison(self) -> Comparison:
        """The comparison after a displacement has been undone, if there is one."""
        return self._diagnosis.comparison

    @cached_property
    def classifier(self) -> Affine:
        """The blend. It assumes equal priors, and is most accurate with the target's."""
        if not self.shifted:
            return self._diagnosis.classifier
        unadapted, balanced, mixture = self._predicted[1]
        return (
            self.unadapted * unadapted
            + self.balanced * balanced
            + self.mixture.classifier * mixture
        )

    @cached_property
    def priors(self) -> np.ndarray:
        """The target's estimated class priors."""
        if not self.shifted:
            # Novel images inflate the classes that they resemble.
            novel = min(1.0, self.comparison.novel.quantile(0.5) / _MISLEADING_NOVELTY)
            return (1 - novel) * self._diagnosis.priors + novel * self.source.priors
        weight = self._predicted[1].mixture
        priors = self.source.priors ** (1 - weight) * self.mixture.priors**weight
        return priors / priors.sum()

    @cached_property
    def recentred(self) -> Affine:
        """The classifier for a target whose classes all moved as its mean did."""
        source, means = self.source, self.source.whitened_means
        move = source.whiten(self.points).mean(axis=0) - source.priors @ means
        return source.with_means(means + move)

    @cached_property
    def self_trained(self) -> Affine:
        """Self-trained with each side centred on its own mean, so most classes must be present."""
        if self.source.n_classes > MOST_CLASSES:
            return self.recentred
        sides = self.source.examples, self.points
        return self._self_trained(
            *(Projection(s.mean(axis=0), self._axes).whitened(s) for s in sides)
        )

    @cached_property
    def self_trained_in_place(self) -> Affine:
        """Self-trained without any centring of the target, so that classes may be absent."""
        source = self.source
        if source.n_classes > MOST_CLASSES:
            return self.unadapted
        pooled = np.concatenate([source.examples, self.points])
        both = Projection(source.means.mean(axis=0), self._axes).whitened(pooled)
        return self._self_trained(both, both)

    @cached_property
    def balanced(self) -> Affine:
        """The classifier for a shifted target in which most classes are well represented."""
        weight = float(np.interp(self._shape["variety"], *_SELF_TRAINING))
        return self.recentred * (1 - weight) + self.self_trained * weight

    @cached_property
    def mixture(self) -> Mixture:
        """The fit for a target that few classes dominate, whose mean does not show its move."""
        return fit_mixture(self.source, self.points, self.source.whitened_means)

    @property
    def sharpness(self) -> float:
        """A factor on the logits. A shift that flattens them also makes the classes overlap."""
        if not self.shifted:
            return 1.0
        shape = self._shape
        return float(np.exp(-0.1 + 0.1 * shape["spread"] + 0.3 * min(0, shape["variety"])))

    @property
    def probability_unrelated(self) -> float:
        return self._predicted[0].unrelated if self.shifted else 0.0

    @property
    def unrelated(self) -> str | None:
        """Whether the target "seems" or "may be" unrelated to the source's classes, or neither."""
        return next((w for least, w in _UNRELATED if self.probability_unrelated >= least), None)

    @cached_property
    def features(self) -> dict[str, float]:
        """The input of the shift model."""
        source, points = self.source, self.points
        logits = {
            name: getattr(self, name).with_priors(source.priors)(points)
            for name in ("unadapted", "recentred", "self_trained", "balanced")
        }
        logits["mixture"] = self.mixture.logits(points)
        found = self._shape | shift_model.move_features(
            source, points, self.unadapted(points), self.mixture.priors
        )
        found |= shift_model.agreement_features(source, points, logits)
        found["separation"] = np.arcsinh(self.raw_comparison.scores.two_sample.mean())
        return {name: float(value) for name, value in found.items()}

    def compare(self, points: np.ndarray, priors: np.ndarray, tolerance: float = 0.0) -> Comparison:
        """Compare the source with `points`, which are `self.points` or a moved copy of them.

        The source is weighted to the target's `priors`, so that new priors are not a change.
        """
        source, target, members = self.source, points[self._compared], self._members
        rows = sample_rows(len(source.points), _MOST_SOURCE_COMPARED, 0)
        weights = (priors / source.priors)[source.labels[rows]]
        distances = distance_to_nearest_mean(target, source.means.astype(target.dtype))
        scores = set_scores(
            np.concatenate([source.points[rows], target]),
            np.concatenate([source.held_out[rows], source.classifier(target)]),
            np.concatenate([source.held_out_distances(rows), distances]),
            weights,
        )
        # A frame that fills much of the target has been scored alone, so its flag decides.
        counts = np.bincount(members, minlength=len(target))
        flagged = source.detector.is_novel(target)
        ranks = np.where(flagged & (counts >= max(5, _REPEATED * len(members))), 1, scores.ranks)
        if source.duplicate_fraction:  # The source's repeats count once, so ordinary ones here do.
            members = np.repeat(np.arange(len(target)), np.where(flagged, counts, 1))
        size = 1 / (1 / len(target) + 1 / effective_size(weights))
        return Comparison(scores, contamination(ranks[members], size, tolerance))

    def _self_trained(self, before: Projection, after: Projection) -> Affine:
        source = self.source
        examples = Examples.balanced(before(source.examples), source.example_labels)
        start = Ridge(examples, source.n_classes)
        weights = after.axes @ self_train(start, after(self.points), self._graph)
        length = norms((self.points - after.centre) @ after.axes).mean() or 1.0
        return Affine(weights, -after.centre @ weights) * (start.inverse_temperature / length)

    @cached_property
    def _axes(self) -> np.ndarray:
        sides = self.source.examples, self.points
        pooled = np.concatenate([side - side.mean(axis=0) for side in sides])
        return principal_axes(pooled, dimensions_for(self.source.n_classes))

    @cached_property
    def _graph(self) -> NeighbourGraph:
        project = Projection(self.points.mean(axis=0), self._axes).whitened(self.points)
        return NeighbourGraph(project(self.points), self.source.n_classes)

    @cached_property
    def _diagnosis(self) -> _Diagnosis:
        unmoved = self.raw_comparison, self.unadapted, self._unmoved_priors
        if self.raw_comparison.same_domain:
            return _Diagnosis(Change.NONE, *unmoved)
        best = rigid_mixture(self.source, self.points)
        if (points := moved_back(self.source, self.points, best)) is None:
            return _Diagnosis(Change.SHIFTED, *unmoved)
        undone = self.compare(points, best.priors, _LEFT_BY_NORMALISING)
        left = undone.novel
        unclear = left.quantile(0.5) > 0 and left.all_moved > _PLAINLY_NOVEL
        if unclear or not undone.same_domain or left.quantile(0.975) > _MOST_LEFT_OVER:
            return _Diagnosis(Change.SHIFTED, *unmoved)
        return _Diagnosis(Change.DISPLACED, undone, best.classifier, best.priors)

    @cached_property
    def _shape(self) -> dict[str, float]:
        return shift_model.shape_features(self.source, self.points, self.unadapted(self.points))

    @cached_property
    def _predicted(self) -> tuple[shift_model.Composition, shift_model.Blend]:
        return shift_model.predict_shift(self.features)
