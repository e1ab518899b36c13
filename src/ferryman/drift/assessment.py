"""All that can be said of one target without its labels. Every figure is an estimate.

Each prediction gets a probability of being wrong, once the target's movement has been undone. The
monitor's sequential test runs on those. `drift.ranges` turns them into the accuracy and its range,
together with what classifiers that were adapted to the target make of the same predictions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.core.samples import Samples, sample_rows
from ferryman.drift import causes, ranges
from ferryman.drift.broken_feed import broken_frames
from ferryman.drift.camera_faults import camera_faults
from ferryman.drift.causes import Explanation
from ferryman.drift.estimator import Estimator
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.drift.image_statistics import ImageStatistics
from ferryman.drift.movement import Movement, ZScores
from ferryman.drift.performance import (
    FEWEST,
    Calibration,
    ClassScores,
    Performance,
    error_probabilities,
    positions,
    probability_of,
)
from ferryman.stats.duplicates import all_alike, linked_groups
from ferryman.stats.neighbours import NEIGHBOURS, NeighbourGraph, nearest
from ferryman.stats.novelty import distance_to_nearest_mean, outlier_scores
from ferryman.stats.vectors import row_blocks, softmax
from ferryman.stats.whitening import whitening_projection
from ferryman.theory.points import LabelledPoints

NOTICED = 0.8  # Of the loss that a shift causes, the error probabilities show about this much.
_MOST_COUNTED = 3_000
_FEWEST_NOVEL = 5
_MOVED = ZScores(4.5, 6.0, 6.0, 4.0)
_USUAL_FOR_A_GROUP = 3.0
_NOTABLE_NOVELTY = 0.03
_PROPAGATION = 0.7
_NO_ROWS = np.zeros(0, int)


@dataclass(frozen=True)
class Target:
    """A set beside the source. Its `names` are the reference's, and then its own new ones.

    `side.labels` may be -1. `scores` are the audited classifier's, if there is one.
    """

    name: str
    samples: Samples
    names: list[str]
    side: LabelledPoints
    scores: ClassScores | None

    @property
    def ids(self) -> list[str]:
        return self.samples.ids


@dataclass(frozen=True)
class ExpectedErrors:
    """The probability of an error for each distinct image that is not a broken frame.

    `has_novel` says whether some are errors for being novel. `shift` and `z` are the movement's.
    """

    probabilities: np.ndarray
    has_novel: bool = False
    shift: float = 0.0
    z: ZScores = ZScores()  # noqa: RUF009

    def implied_accuracy(self, usual: Performance, shifted: bool) -> float:
        """The accuracy on the source, less the rise of these probabilities above the usual."""
        loss = float(self.probabilities.mean()) - usual.usual_error
        hidden = loss > 0 and shifted and not self.has_novel
        return usual.accuracy - loss / (NOTICED if hidden else 1)


@dataclass(frozen=True)
class PerImage:
    """What is expected of each image, and the `confusion` counts, with one row per true class."""

    classes: np.ndarray  # The likeliest, or -1 for a novel image.
    probability_correct: np.ndarray
    confusion: np.ndarray


@dataclass(frozen=True)
class OutOfDistribution:
    """The `rows` that are out of distribution, the clearest first.

    They stand `apart` from the rest, and may be new classes, or `surely` are.
    """

    rows: np.ndarray
    apart: bool = False
    maybe_novel: bool = False
    surely_novel: bool = False


class Assessment:
    """A reference applied to one target. Each figure is computed when it is first asked for.

    If there is an `obstacle`, only `explanations`, `novel` and the empty `estimate` and `errors`
    can be had. `known_faults` stand in for those that the `statistics` would show. A `judged`
    target's points include the features of a second network.
    """

    def __init__(
        self,
        estimator: Estimator,
        target: Target,
        statistics: ImageStatistics | None,
        known_faults: Sequence[Explanation] = (),
        judged: bool = False,
    ) -> None:
        self._known_faults, self._judged = list(known_faults), judged
        self._estimator, self._model, self.target = estimator, estimator.model, target
        self._points, usual = target.side.points, estimator.appearance
        self._statistics = statistics if usual else None
        both = (usual.statistics, statistics) if usual and statistics else None
        self.broken = broken_frames(self._model, self._points, target.ids, both)
        self.obstacle = None
        if len(self._points) < FEWEST:
            self.obstacle = f"It has fewer than {FEWEST} images"
        elif all_alike(self._points, self._model.duplicate_radius):
            self.obstacle = "Its images are identical or nearly identical"

    @cached_property
    def adapted(self) -> Adapted:
        return Adapted(self._model, self._points, self._estimator.seed)

    @cached_property
    def predicted(self) -> np.ndarray:
        """The classifier's classes, as positions in the model's, with -1 for any other."""
        if (scores := self.target.scores) is None:
            model = self._model
            return ClassScores.from_means(model.means, self._points, model.n_classes).predicted
        return positions(scores.predicted, self._estimator.classes)

    @cached_property
    def errors(self) -> ExpectedErrors:
        if self.obstacle or self.broken.fraction > 0.5:
            return ExpectedErrors(np.zeros(0))
        moved = self._movement
        return ExpectedErrors(self._errors[1], len(self._novel_rows) > 0, moved.shift, moved.z)

    @cached_property
    def is_another_group(self) -> bool:
        """Whether the target differs from the source, but only as the source's own groups do."""
        if self._estimator.variation is None or self.adapted.change is Change.NONE:
            return False
        return not (
            self._faults
            or len(self._novel_rows)
            or np.greater(self._movement.z, _USUAL_FOR_A_GROUP).any()
        )

    @property
    def judge(self) -> str | None:
        """The network whose second opinion the estimate rests on, if any."""
        return None

    @property
    def unrelated(self) -> str | None:
        """Whether the target "seems" or "may be" unrelated to the source's classes, or neither."""
        return None if self.is_another_group else self.adapted.unrelated

    @cached_property
    def calibration(self) -> Calibration:
        adapted, scores, margins = self.adapted, self.target.scores, None
        if scores and adapted.change is Change.NONE:
            margins = scores.margins[adapted.sample]
        return self._estimator.performance.calibration(self._model, adapted.priors, margins)

    @property
    def estimate(self) -> Estimate:
        return Estimate() if self.obstacle else self._figures[0]

    @cached_property
    def novel(self) -> NovelShare:
        if self.obstacle:
            alike = len(self._points) >= FEWEST
            if alike and self._model.detector.is_novel(self._points).mean() > 0.5:
                return NovelShare(1.0, 0.0, 1.0)
            return NovelShare(None, 0.0, 1.0)
        return self._figures[1]

    @cached_property
    def out_of_distribution(self) -> np.ndarray:
        """Each image's score, blended with its neighbours' since novel images come in groups."""
        model, points, adapted = self._model, self._points, self.adapted
        rows, raw, move = (
            adapted.compared,
            adapted.comparison.scores.total,
            np.zeros(1, points.dtype),
        )
        if adapted.change is not Change.NONE:
            move = (adapted.points.mean(axis=0) - adapted.priors @ model.means).astype(points.dtype)
        if adapted.shifted:  # Every image can be told from the source, so that says nothing.
            moved_back = adapted.compare(adapted.points - move, adapted.priors).scores
            terms = moved_back.neighbour_distance, moved_back.logit_gap
            raw = np.mean([(each - each.mean()) / (each.std() or 1) for each in terms], axis=0)
        project = whitening_projection(points[rows], 96)
        near, scores = project(points[rows]).astype(np.float32), np.empty(len(points))
        scores[rows] = NeighbourGraph(near, model.n_classes).smoothed(raw, _PROPAGATION)
        if len(rest := np.setdiff1d(np.arange(len(points)), rows)):
            for block in row_blocks(len(rest), points.shape[1]):
                others = project(points[rest[block]]).astype(np.float32)
                scores[rest[block]] = scores[rows][nearest(others, near, NEIGHBOURS)[1]].mean(
                    axis=1
                )
        if len(rest) and not adapted.shifted:  # A lone outlier has no neighbour to show it.
            usual = model.held_out_distances(np.arange(len(model.points)))
            distances = distance_to_nearest_mean(points, model.means + move)[rest]
            alone = outlier_scores(np.append(usual, distances), np.ones(len(usual)))
            scores[rest] += (1 - _PROPAGATION) * alone[len(usual) :]
        return scores

    @cached_property
    def per_image(self) -> PerImage:
        adapted, points, classes = self.adapted, self._points, self._estimator.classes
        classifier = adapted.classifier.with_priors(adapted.priors) * adapted.sharpness
        given = self.target.scores.predicted if self.target.scores else classes[self.predicted]
        known = np.ones(len(points), bool)
        known[self._most_novel(self.novel.value or 0)] = False
        likeliest, correct = np.empty(len(points), int), np.empty(len(points))
        confusion = np.zeros((len(self.target.names),) * 2, np.float32)
        for block in row_blocks(len(points), max(points.shape[1], len(classes))):
            posterior = softmax(classifier(points[block])) * known[block, None]
            likeliest[block] = classes[posterior.argmax(axis=1)]
            correct[block] = probability_of(posterior, self.predicted[block])
            for answer in np.unique(given[block]):
                confusion[classes, answer] += posterior[given[block] == answer].sum(axis=0)
        return PerImage(np.where(known, likeliest, -1), correct.clip(0, 1), confusion)

    @cached_property
    def explanations(self) -> list[Explanation]:
        """The causes of whatever has changed, the likeliest first."""
        found, ids = [*self.broken.explanations, *self._faults], self.target.ids
        if self.obstacle or self.broken.fraction > 0.5:
            return found
        adapted, novel, (rows, errors, moved) = self.adapted, self.novel, self._errors
        counted = self._is_notable(novel)
        if counted:
            found.append(causes.novel(novel.value, ids, self._most_novel(novel.value or 0)))
        elif (self._group.maybe_novel or self.unrelated == "seems") and not self._faults:
            found.append(causes.novel(None, ids, self._most_novel(0.5)))
        usual, priors = self._model.priors, moved.priors
        mixed = causes.total_variation(priors, usual) > causes.NOTABLE_MIX
        if mixed and (counted or not self._group.maybe_novel):
            names = [self.target.names[label] for label in self._estimator.classes]
            found.append(causes.class_mix(priors, usual, names, ids, self.predicted))
        across, along, *spread = np.greater(moved.z, _MOVED)
        changed = across or any(spread) or (along and causes.total_variation(priors, usual) < 0.03)
        changed |= adapted.change is not Change.NONE and max(moved.z.across, moved.z.scale) > 3
        if changed and not self._faults and not (counted and adapted.change is Change.NONE):
            distance = max(moved.distance, abs(moved.scale - 1), 1 - moved.sharpness)
            worst = rows[np.argsort(-errors, kind="stable")]
            found.append(causes.other(distance, ids, worst, self._statistics is not None))
        return found

    @cached_property
    def _counted(self) -> np.ndarray:
        """One row of each burst of near duplicates, without the broken frames."""
        model, points = self._model, self._points
        rows = np.setdiff1d(np.arange(len(points)), self.broken.rows)
        rows = rows if len(rows) >= FEWEST else np.arange(len(points))
        rows = rows[sample_rows(len(rows), _MOST_COUNTED, 0)]
        groups = linked_groups(points[rows], model.duplicate_radius)
        if (first := groups == np.arange(len(rows))).all():
            return rows
        # A group of alike images that the source has too is not a burst.
        usual = nearest(points[rows], model.points, 2)[0][:, -1] < model.duplicate_radius
        leaders = rows[first | np.isin(groups, groups[usual])]
        return leaders if len(leaders) >= FEWEST else rows

    @cached_property
    def _movement(self) -> Movement:
        return self._estimator.moments.movement(self._points[self._counted])

    @property
    def _from_known_groups(self) -> bool:
        """Whether the source has groups, and much of the target looks like those very groups."""
        return self._estimator.variation is not None and self.adapted.change is Change.NONE

    @property
    def _z(self) -> ZScores:
        return self._movement.z_within_groups if self._from_known_groups else self._movement.z

    @property
    def _group(self) -> OutOfDistribution:
        return self._own_group

    @cached_property
    def _own_group(self) -> OutOfDistribution:
        """New classes differ from a shift in being only a part, which no known class claims."""
        z = self._z
        if z.across <= 1 or self.broken.fraction:
            return OutOfDistribution(_NO_ROWS)
        comparison = self.adapted.raw_comparison
        scores, found, gap = comparison.scores, comparison.novel, comparison.logit_gap
        if (count := comparison.n_novel) < _FEWEST_NOVEL:
            return OutOfDistribution(_NO_ROWS)
        if self._from_known_groups:  # The source's logits are those of new groups, and so flatter.
            gap = max(gap, comparison.logit_gap_to_rest)
        evidence = gap * np.sqrt(min(count, 100))
        surely = found.all_moved < -3 and gap > 0.4 and evidence > 3 and z.across > 1.5
        # New classes resemble some known ones, and so pull the mean along their span.
        like_classes = gap > 1 or (gap > 0.3 and z.along > 0.6 * z.across)
        maybe = (found.all_moved < -1 and gap > 0.3 and evidence > 2.3) or (
            like_classes and found.quantile(0.5) > 0.3 and z.across > 3
        )
        rows = self.adapted.compared[np.argsort(-scores.total, kind="stable")[:count]]
        return OutOfDistribution(
            rows, found.all_moved < -2 and z.across > 2, maybe or surely, surely
        )

    @cached_property
    def _faults(self) -> list[Explanation]:
        usual, statistics = self._estimator.appearance, self._statistics
        if usual is None or statistics is None:
            return self._known_faults
        priors, new_subjects = self._model.priors, False
        if not self.obstacle:
            priors, new_subjects = self._movement.priors, self._own_group.maybe_novel
        sound = statistics.without(self.broken.rows)
        return camera_faults(usual, sound, self.target.ids, priors, new_subjects)

    @cached_property
    def _novel_rows(self) -> np.ndarray:
        group = self._group
        if not group.surely_novel or self._faults:
            return _NO_ROWS
        return group.rows if len(self.adapted.compared) - len(group.rows) >= FEWEST else _NO_ROWS

    @cached_property
    def _errors(self) -> tuple[np.ndarray, np.ndarray, Movement]:
        """The rows that count, their error probabilities, and the movement of the known classes."""
        group, moments, points = self._group, self._estimator.moments, self._points
        if self.is_another_group:  # Nothing was undone for the source's held-out groups either.
            unmoved = replace(
                self._movement, priors=self._model.priors, real=0, scale=1, sharpness=1
            )
            return self._counted, self._undone(unmoved, self._counted), self._movement
        if len(self._novel_rows) or group.apart:
            rest = np.setdiff1d(self.adapted.compared, group.rows)
            if len(self._novel_rows):
                moved = moments.movement(points[rest])
                errors = self._undone(moved, rest)
                if self._from_known_groups:  # They are easier, which must not hide the novel ones.
                    errors += max(0, self._estimator.performance.usual_error - errors.mean())
                errors = np.append(errors.clip(max=1), np.ones(len(group.rows)))
                return np.append(rest, group.rows), errors, moved
            if min(len(rest), len(group.rows)) >= FEWEST:
                # A fault in some images is not a displacement of all, so each part has its own.
                parts = [self._undone(moments.movement(points[r]), r) for r in (rest, group.rows)]
                return np.append(rest, group.rows), np.concatenate(parts), self._movement
        return self._counted, self._undone(self._movement, self._counted), self._movement

    def _undone(self, moved: Movement, rows: np.ndarray) -> np.ndarray:
        """The error probabilities of these rows, were it not for their displacement and scale."""
        model, performance, scores = self._model, self._estimator.performance, self.target.scores
        prior, own = np.log(moved.priors), None
        logits = moved.undone(model.classifier(self._points[rows]), model.classifier(model.means))
        if scores and performance.inverse_temperature:
            own = moved.undone(
                scores.finite(rows, self._estimator.classes), performance.mean_logits
            )
            own = own * performance.inverse_temperature + prior - np.log(model.priors)
        return error_probabilities(self.predicted[rows], logits + prior, own)

    @cached_property
    def _figures(self) -> tuple[Estimate, NovelShare]:
        model, performance = self._model, self._estimator.performance
        adapted, rows = self.adapted, self.adapted.sample
        usual, has_novel = performance.calibration(model, model.priors), len(self._novel_rows) > 0
        moved = adapted.change is not Change.NONE or bool(self._faults)
        implied = ExpectedErrors(self._errors[1], has_novel).implied_accuracy(performance, moved)
        implied += usual.accuracy - performance.accuracy  # Wrong labels lower the measured one.
        # However tight a class is, a point less than halfway to the next one has merely moved.
        halfway = np.median(nearest(model.means, model.means, 1, skip_own=True)[0]) / 2
        far = distance_to_nearest_mean(self._points[rows], model.means) > halfway
        evidence = ranges.Evidence(
            adapted,
            self._points[rows],
            self.predicted[rows],
            self.calibration,
            self._movement,
            float(np.clip(implied, 0, 1)),
            usual.accuracy,
            has_novel,
            float(far.mean()),
            max((each.share or 0.0 for each in self._faults), default=0.0),
            self._estimator.variation is not None,
            self._judged,
        )
        if self.is_another_group and (variation := self._estimator.variation):
            return ranges.for_new_groups(evidence, variation, len(self._points))
        return ranges.after_shift(evidence) if adapted.shifted else ranges.within_domain(evidence)

    def _is_notable(self, novel: NovelShare) -> bool:
        """Whether the novel share is a cause, and is not just what a broken feed amounts to."""
        value = (novel.value or 0) - self.broken.fraction
        if value < _NOTABLE_NOVELTY or (self.broken.fraction and value < self.broken.fraction):
            return False
        sure = novel.low >= _NOTABLE_NOVELTY or (novel.low > 0 and value >= 3 * _NOTABLE_NOVELTY)
        return (sure and self._z.across > 1) or len(self._novel_rows) > 0

    def _most_novel(self, fraction: float) -> np.ndarray:
        if not (count := round(fraction * len(self._points))):
            return _NO_ROWS
        return np.argsort(-self.out_of_distribution, kind="stable")[:count]
