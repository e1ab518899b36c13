"""What a labelled source teaches before any target is seen."""

import numpy as np

from ferryman.classifiers.discriminant import Discriminant
from ferryman.core.samples import sample_rows
from ferryman.stats.calibration import wrong_label_share
from ferryman.stats.duplicates import MOSTLY_DISTINCT, duplicate_groups, duplicate_radius
from ferryman.stats.folds import sample_every_class
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.vectors import class_means, softmax

_MOST_FITTED, _MOST_HELD_OUT = 20_000, 2_500


class SourceModel:
    """A calibrated discriminant, with what it says of source points that it has not seen.

    `labels` run from 0 without gaps. Near duplicates count once, and labels that are probably
    wrong teach nothing. `rows` are the source's rows that `points`, `labels` and `held_out` cover,
    and `taught` holds the points and labels that it learnt from.
    """

    def __init__(self, points: np.ndarray, labels: np.ndarray, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self.n_classes = int(labels.max()) + 1
        self.distinct = used = sample_every_class(labels, _MOST_FITTED, rng)
        self.duplicate_radius = duplicate_radius(points[used], labels[used])
        groups = used[duplicate_groups(points[used], labels[used])]
        leaders, self.duplicate_share = np.unique(groups), 0.0
        # One crowd in a class, such as tiles of open sea, is how that class looks.
        crowds = np.zeros(self.n_classes)
        np.maximum.at(crowds, labels[leaders], np.bincount(groups)[leaders] - 1)
        if 2 * self.n_classes <= len(leaders) < MOSTLY_DISTINCT * (len(used) - crowds.sum()):
            self.distinct, self.duplicate_share = leaders, 1 - len(leaders) / len(used)
        self._given = points, labels, used
        self.shares = np.bincount(labels[self.distinct]) / len(self.distinct)
        self.rows = self.distinct[sample_rows(len(self.distinct), _MOST_HELD_OUT, rng)]
        self.points, self.labels = points[self.rows], labels[self.rows]
        self._fit(points, labels, self.distinct)
        if self.wrong_share:
            self._fit(points, labels, self._trusted(points, labels))
        self.means = class_means(*self.taught, self.n_classes)
        self.detector = NoveltyDetector.around(*self.taught)

    def logits(self, points: np.ndarray) -> np.ndarray:
        """Calibrated, for equal shares."""
        return self.discriminant.scores(self.discriminant.whiten(points)) * self.inverse_temperature

    def frames(self, most: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Some points with their labels, near duplicates and all."""
        points, labels, used = self._given
        rows = used if self.duplicate_share else self.rows
        rows = rows[sample_rows(len(rows), most, seed)]
        return points[rows], labels[rows]

    def true_classes(self) -> np.ndarray:
        """For each of `rows` the probability of each class, given its label too."""
        return self._given_labels(self.held_out, self.labels)

    def _fit(self, points: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> None:
        self.taught = points[rows], labels[rows]
        self.discriminant = Discriminant(*self.taught)
        whitened, seen = self.discriminant.whiten(self.points), np.isin(self.rows, rows)
        scores = self.discriminant.scores(whitened)
        scores[seen] = self.discriminant.held_out_scores(whitened[seen], self.labels[seen])
        # A class's only image cannot be held out.
        fair = self.discriminant.counts[self.labels] > 1
        fair |= not fair.any()
        self.wrong_share, self.inverse_temperature = wrong_label_share(
            scores[fair], self.labels[fair], self.shares
        )
        self.held_out = scores * self.inverse_temperature

    def _trusted(self, points: np.ndarray, labels: np.ndarray) -> np.ndarray:
        def belief(rows: np.ndarray) -> np.ndarray:
            model, own = self.discriminant, labels[rows]
            logits = model.held_out_scores(model.whiten(points[rows]), own)
            chances = self._given_labels(logits * self.inverse_temperature, own)
            return chances[np.arange(len(rows)), own]

        rows = self.distinct
        blocks = np.array_split(rows, 1 + len(rows) // _MOST_HELD_OUT)
        kept = np.concatenate([belief(block) for block in blocks]) > 0.5
        left = np.bincount(labels[rows], kept, self.n_classes)
        return rows[kept | (left < 2)[labels[rows]]]

    def _given_labels(self, logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
        own = np.arange(self.n_classes) == labels[:, None]
        if not self.wrong_share:
            return own.astype(np.float32)
        odds = np.log((1 - self.wrong_share) * (self.n_classes - 1) / self.wrong_share)
        return softmax(logits + np.log(self.shares).astype(np.float32) + np.float32(odds) * own)
