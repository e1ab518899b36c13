"""All that adaptation needs of a labelled source, as plain arrays that can be stored."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ferryman.classifiers.base import Labelled
from ferryman.classifiers.discriminant import Discriminant, Whitened
from ferryman.core.samples import sample_rows
from ferryman.stats.calibration import (
    fit_inverse_temperature,
    true_class_probabilities,
    wrong_label_rate,
)
from ferryman.stats.duplicates import MOSTLY_DISTINCT, duplicate_groups, duplicate_radius
from ferryman.stats.folds import sample_every_class
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.vectors import (
    Affine,
    class_means,
    fresh_point_factor,
    squared_distances,
)

_MOST_FITTED, _MOST_HELD_OUT, _MOST_EXAMPLES, _MOST_FRAMES = 20_000, 2_500, 3_000, 1_500
_MOST_REFITTED = 6_000


class SourceModel(Whitened):
    """A calibrated linear discriminant, with samples of the source that it was fitted on.

    `labels` run from 0 without gaps. Near duplicates count once, and labels that are probably
    wrong are not fitted. With `groups`, a point is held out with its whole group.

    Monitors store the attributes that are declared below, by these names.
    """

    priors: np.ndarray  # The class proportions.
    counts: np.ndarray  # How many images of each class were fitted.
    means: np.ndarray
    centre: np.ndarray
    axes: np.ndarray
    weights: np.ndarray  # Those of `classifier`.
    offsets: np.ndarray
    inverse_temperature: float
    rows: np.ndarray  # A sample of distinct images, with their points and labels.
    points: np.ndarray
    labels: np.ndarray
    held_out: np.ndarray  # The logits that each of them would get if it had not been fitted.
    examples: np.ndarray  # A sample of the fitted points that has every class.
    example_labels: np.ndarray
    frames: np.ndarray  # A sample that includes near duplicates.
    frame_labels: np.ndarray
    wrong_label_rate: float
    duplicate_radius: float
    duplicate_fraction: float
    novelty_centres: np.ndarray  # Those of `detector`.
    novelty_radius: float

    def __init__(
        self, points: np.ndarray, labels: np.ndarray, seed: int, groups: np.ndarray | None = None
    ) -> None:
        rng = np.random.default_rng(seed)
        used = sample_every_class(labels, _MOST_FITTED, rng)
        self.duplicate_radius = duplicate_radius(points[used], labels[used])
        self.distinct = fitted = _distinct_rows(points, labels, used)
        self.duplicate_fraction = 1 - len(fitted) / len(used)
        self.priors = np.bincount(labels[fitted]) / len(fitted)
        self.rows = fitted[sample_rows(len(fitted), _MOST_HELD_OUT, rng)]
        self.points, self.labels = points[self.rows], labels[self.rows]
        discriminant = self._fit(points, labels, fitted)
        if self.wrong_label_rate:
            fitted = self._trusted_rows(discriminant, points, labels)
            discriminant = self._fit(points, labels, fitted)
        if groups is not None:
            self._hold_out_groups(discriminant, Labelled(points, labels, groups), fitted)

        own_groups = None if groups is None else groups[fitted]
        detector = NoveltyDetector.around(points[fitted], labels[fitted], own_groups)
        self.novelty_centres, self.novelty_radius = detector.class_centres, detector.radius
        rows = fitted[sample_every_class(labels[fitted], _MOST_EXAMPLES, np.random.default_rng(0))]
        self.examples, self.example_labels = points[rows], labels[rows]
        rows = used if self.duplicate_fraction else self.rows
        rows = rows[sample_rows(len(rows), _MOST_FRAMES, 0)]
        self.frames, self.frame_labels = points[rows], labels[rows]

    def arrays(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SourceModel.__annotations__}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> "SourceModel":
        model = cls.__new__(cls)
        vars(model).update({name: arrays[name] for name in SourceModel.__annotations__})
        return model

    @property
    def n_classes(self) -> int:
        return len(self.means)

    @property
    def classifier(self) -> Affine:
        """The discriminant's calibrated logits, for equal class priors."""
        return Affine(self.weights, self.offsets)

    @property
    def detector(self) -> NoveltyDetector:
        return NoveltyDetector(self.novelty_centres, self.novelty_radius)

    @property
    def whitened_means(self) -> np.ndarray:
        return self.whiten(self.means)

    def with_means(self, whitened_means: np.ndarray) -> Affine:
        """The calibrated logits for classes that have moved to these means."""
        return self.nearest_of(whitened_means) * self.inverse_temperature

    def held_out_distances(self, rows: np.ndarray) -> np.ndarray:
        """How far these rows of `points` would lie from the nearest class mean if they were new."""
        points, labels = self.points[rows], self.labels[rows]
        squares = squared_distances(points, self.means.astype(points.dtype))
        squares[np.arange(len(rows)), labels] *= fresh_point_factor(self.counts[labels])
        return np.sqrt(squares.min(axis=1))

    def true_classes(self) -> np.ndarray:
        """For each of `points`, the probability of each class given its possibly wrong label."""
        return self._given_labels(self.held_out, self.labels)

    def _fit(self, points: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> Discriminant:
        discriminant = Discriminant(points[rows], labels[rows])
        self.counts = np.bincount(labels[rows])
        self.means = class_means(points[rows], labels[rows], len(self.counts))
        whitened, seen = discriminant.whiten(self.points), np.isin(self.rows, rows)
        self.centre, self.axes = discriminant.centre, discriminant.axes
        scores = discriminant.scores(whitened)
        scores[seen] = discriminant.held_out_scores(whitened[seen], self.labels[seen])
        # A class's only image cannot be held out.
        fair = self.counts[self.labels] > 1
        fair |= not fair.any()
        self.wrong_label_rate, self.inverse_temperature = wrong_label_rate(
            scores[fair], self.labels[fair], self.priors
        )
        self.held_out = scores * self.inverse_temperature
        classifier = self.with_means(self.whitened_means)
        self.weights, self.offsets = classifier.weights, classifier.offsets
        return discriminant

    def _hold_out_groups(
        self, discriminant: Discriminant, data: Labelled, fitted: np.ndarray
    ) -> None:
        """Calibrate for new groups. Wrong labels were judged before, since a shift mimics them."""
        rows = np.union1d(self.rows, fitted[sample_rows(len(fitted), _MOST_REFITTED, 0)])
        part = data.take(rows)
        scores = discriminant.group_held_out_scores(
            part.points, part.labels, np.asarray(part.groups), np.isin(rows, fitted)
        )[np.searchsorted(rows, self.rows)]
        if not (scored := ~np.isnan(scores[:, 0])).any():
            return
        labels, before = self.labels[scored], self.inverse_temperature
        factor = fit_inverse_temperature(scores[scored], labels, weights=1 / self.priors[labels])
        self.held_out = np.where(scored[:, None], scores, self.held_out / before) * factor
        self.inverse_temperature = factor
        self.weights, self.offsets = self.weights * factor / before, self.offsets * factor / before

    def _trusted_rows(
        self, discriminant: Discriminant, points: np.ndarray, labels: np.ndarray
    ) -> np.ndarray:
        """The distinct rows whose labels are probably right. A class keeps at least two."""

        def probability_right(rows: np.ndarray) -> np.ndarray:
            own = labels[rows]
            scores = discriminant.held_out_scores(discriminant.whiten(points[rows]), own)
            posterior = self._given_labels(scores * self.inverse_temperature, own)
            return posterior[np.arange(len(rows)), own]

        rows = self.distinct
        blocks = np.array_split(rows, 1 + len(rows) // _MOST_HELD_OUT)
        kept = np.concatenate([probability_right(block) for block in blocks]) > 0.5
        left = np.bincount(labels[rows], kept, self.n_classes)
        return rows[kept | (left < 2)[labels[rows]]]

    def _given_labels(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        logits = logits + np.log(self.priors).astype(np.float32)
        return true_class_probabilities(logits, labels, self.wrong_label_rate)


def _distinct_rows(points: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One of `rows` for each group of near duplicates, or all if there are few duplicates."""
    n_classes, groups = labels.max() + 1, rows[duplicate_groups(points[rows], labels[rows])]
    leaders = np.unique(groups)
    # One large group in a class, such as tiles of open sea, is simply how that class looks.
    largest = np.zeros(n_classes)
    np.maximum.at(largest, labels[leaders], np.bincount(groups)[leaders] - 1)
    many = 2 * n_classes <= len(leaders) < MOSTLY_DISTINCT * (len(rows) - largest.sum())
    return leaders if many else rows
