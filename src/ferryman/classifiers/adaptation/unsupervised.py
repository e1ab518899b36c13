"""Carry a classifier from a labelled source to an unlabelled target, as far as evidence goes."""

from enum import Enum, auto
from functools import cached_property

import numpy as np

from ferryman.classifiers.adaptation.alignment import dimensions_for
from ferryman.classifiers.adaptation.clues import agreement_clues, move_clues, shape_clues
from ferryman.classifiers.adaptation.displacement import moved_back, rigid_mixture
from ferryman.classifiers.adaptation.familiarity import Familiarity, familiarity
from ferryman.classifiers.adaptation.mixture import Mixture, fit_mixture
from ferryman.classifiers.adaptation.shares import shares_from_logits
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.adaptation.weighing import Composition, Trust, weigh
from ferryman.classifiers.self_training import MOST_CLASSES, Examples, Ridge, self_train
from ferryman.core.samples import sample_rows
from ferryman.stats.duplicates import MOSTLY_DISTINCT, linked_groups
from ferryman.stats.folds import sample_every_class
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import Affine, norms
from ferryman.stats.whitening import Projection, principal_axes

_MOST_TARGET, _MOST_COMPARED, _MOST_SOURCE = 3_000, 1_200, 3_000
_FEWEST_DISTINCT = 10
_MISLEADING_NOVELTY = 0.2
_SELF_TRAINING = (-0.9, 0.0), (0.7, 0.15)  # Its weight, which grows as the classes' variety fades.
_LEFT_BY_NORMALISING = 0.55  # Unit vectors are never displaced quite alike.
_MOST_LEFT_OVER, _PLAINLY_NOVEL = 0.5, -8.0
_UNRELATED = (0.45, "seems"), (0.18, "may be")


class Change(Enum):
    """How the known classes differ from the source's. Their shares may differ in any case."""

    NONE = auto()
    DISPLACED = auto()  # All alike, so that it can be undone.
    SHIFTED = auto()


class Adapted:
    """Several classifiers for a target, each right under its own assumption, and their blend.

    `sample` are the target's rows that were looked at, and `points` those without duplicates.
    """

    def __init__(self, source: SourceModel, target: np.ndarray, seed: int) -> None:
        self.source, model = source, source.discriminant
        self.sample = sample_rows(len(target), _MOST_TARGET, seed)
        looked_at = target[self.sample]
        groups = linked_groups(looked_at, source.duplicate_radius)
        # Both sides must be counted alike, or a crowd that both have would seem new.
        most = (1 if source.duplicate_share else MOSTLY_DISTINCT) * len(groups)
        if not _FEWEST_DISTINCT <= len(np.unique(groups)) < most:
            groups = np.arange(len(groups))
        leaders, members = np.unique(groups, return_inverse=True)
        self.points = looked_at[leaders]
        self.unadapted = model.nearest_of(model.means) * source.inverse_temperature
        move = model.whiten(self.points).mean(axis=0) - source.shares @ model.means
        self.recentred = model.nearest_of(model.means + move) * source.inverse_temperature
        self._compared = sample_rows(len(leaders), _MOST_COMPARED, seed)
        self._members = np.searchsorted(self._compared, members[np.isin(members, self._compared)])
        self.change, self._exact = Change.NONE, self.unadapted
        self._shares = shares_from_logits(
            self.unadapted(self.points), source.held_out, source.shares
        )
        self.familiarity = self._familiarity(self.points, self._shares)
        if not self.familiarity.same_domain:
            self.change = self._kind_of_shift()

    @property
    def shifted(self) -> bool:
        """Whether it changed in a way that cannot be undone."""
        return self.change is Change.SHIFTED

    @cached_property
    def classifier(self) -> Affine:
        """Its logits assume equal shares. With `shares` it gives the most accurate answers."""
        if not self.shifted:
            return self._exact
        unadapted, evenly, mixture = self._weighed[1]
        return self.unadapted * unadapted + self.evenly * evenly + self.mixture.classifier * mixture

    @cached_property
    def shares(self) -> np.ndarray:
        if not self.shifted:
            # Novel images swell the classes that they resemble.
            novel = min(1.0, self.familiarity.unfamiliar.quantile(0.5) / _MISLEADING_NOVELTY)
            return (1 - novel) * self._shares + novel * self.source.shares
        lopsided = self._weighed[1].mixture
        shares = self.source.shares ** (1 - lopsided) * self.mixture.shares**lopsided
        return shares / shares.sum()

    @cached_property
    def evenly(self) -> Affine:
        """For a shifted target in which most classes are well represented."""
        weight = float(np.interp(self._shape["variety"], *_SELF_TRAINING))
        return self.recentred * (1 - weight) + self.self_trained * weight

    @cached_property
    def mixture(self) -> Mixture:
        """For a target that few classes dominate, whose mean is no guide to its displacement."""
        return fit_mixture(self.source, self.points, self.source.discriminant.means)

    @cached_property
    def self_trained(self) -> Affine:
        source, k = self.source, self.source.n_classes
        if k > MOST_CLASSES:
            return self.recentred
        rows = sample_every_class(source.taught[1], _MOST_SOURCE, np.random.default_rng(0))
        labels, sides = source.taught[1][rows], (source.taught[0][rows], self.points)
        axes = principal_axes(
            np.concatenate([s - s.mean(axis=0) for s in sides]), dimensions_for(k)
        )
        before, after = (Projection(s.mean(axis=0), axes).whitened(s) for s in sides)
        start = Ridge(Examples.balanced(before(sides[0]), labels), k)
        points = after(self.points)
        weights = after.axes @ self_train(start, points, NeighbourGraph(points, k))
        length = norms((self.points - after.centre) @ after.axes).mean() or 1.0
        return Affine(weights, -after.centre @ weights) * (start.inverse_temperature / length)

    @property
    def sharpness(self) -> float:
        """A factor on the logits. A shift that flattens the class scores also blurs the classes."""
        if not self.shifted:
            return 1.0
        return float(
            np.exp(-0.1 + 0.1 * self._shape["spread"] + 0.3 * min(0, self._shape["variety"]))
        )

    @property
    def composition(self) -> Composition:
        return self._weighed[0]

    @property
    def unrelated(self) -> str | None:
        """The target "seems" or "may be" unrelated to the source's classes, or neither."""
        chance = self.composition.unrelated if self.shifted else 0.0
        return next((words for least, words in _UNRELATED if chance >= least), None)

    @cached_property
    def clues(self) -> dict[str, float]:
        source, points = self.source, self.points
        classifiers = {
            "unadapted": self.unadapted,
            "recentred": self.recentred,
            "self_trained": self.self_trained,
            "evenly": self.evenly,
        }
        logits = {
            name: each.with_shares(source.shares)(points) for name, each in classifiers.items()
        }
        logits["mixture"] = self.mixture.classifier.with_shares(self.mixture.shares)(points)
        found = self._shape | move_clues(
            source, points, self.unadapted(points), self.mixture.shares
        )
        found |= agreement_clues(source, points, logits)
        found["separation"] = np.arcsinh(self.familiarity.separation)
        return {name: float(value) for name, value in found.items()}

    @cached_property
    def _shape(self) -> dict[str, float]:
        return shape_clues(self.source, self.points, self.unadapted(self.points))

    @cached_property
    def _weighed(self) -> tuple[Composition, Trust]:
        return weigh(self.clues)

    def _kind_of_shift(self) -> Change:
        best = rigid_mixture(self.source, self.points)
        if (points := moved_back(self.source, self.points, best)) is None:
            return Change.SHIFTED
        undone = self._familiarity(points, best.shares, _LEFT_BY_NORMALISING)
        left = undone.unfamiliar
        unclear = left.quantile(0.5) > 0 and left.all_moved > _PLAINLY_NOVEL
        if unclear or not undone.same_domain or left.quantile(0.975) > _MOST_LEFT_OVER:
            return Change.SHIFTED
        self.familiarity, self._exact, self._shares = undone, best.classifier, best.shares
        return Change.DISPLACED

    def _familiarity(
        self, points: np.ndarray, shares: np.ndarray, tolerance: float = 0.0
    ) -> Familiarity:
        return familiarity(self.source, points[self._compared], self._members, shares, tolerance)
