"""What can be said of a target without its labels. All of it is estimated, and none a bound."""

from dataclasses import dataclass

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.core.samples import sample_rows
from ferryman.drift.anchor import Anchor, Outcomes, anchor
from ferryman.drift.answers import Answers
from ferryman.drift.baselines import confidence_baselines, confidence_transport
from ferryman.drift.held_out import Judged
from ferryman.drift.novelty import find_outliers, novelty_scores
from ferryman.drift.reading import Reading, chance_of
from ferryman.drift.same_domain import read_same_domain
from ferryman.drift.shifted_domain import expected_by, read_shifted
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.vectors import row_blocks
from ferryman.theory.side import Side

FEWEST_TO_ESTIMATE = 10
_MOST_SCORES = 2_500_000  # For the baselines, whose transport is slow.


@dataclass(frozen=True)
class LabelFreePrediction:
    """One target as the label-free signals see it. Arrays have a row for each of its points."""

    reading: Reading
    signals: dict[str, float]
    baselines: dict[str, float]
    classes: np.ndarray  # The likeliest, or -1 for a novel point.
    probability_correct: np.ndarray
    novelty: np.ndarray
    confusion: np.ndarray  # Expected counts, with a row for each true class.
    warnings: list[str]
    source_accuracy: float | None  # On unseen source images, if the classifier memorised these.


class LabelFreeEstimator:
    """`judged` are the audited classifier's answers on the source, if there are any."""

    def __init__(self, model: SourceModel, source: Side, judged: Judged | None, seed: int) -> None:
        self._model, self._classes, self._judged, self._seed = model, source.classes, judged, seed
        self._most = max(500, _MOST_SCORES // source.n_classes)
        self._outcomes, self._inverse_temperature = None, 1.0
        if judged is not None:
            rows = model.rows[sample_rows(len(model.rows), self._most, seed)]
            scores, self._true = judged.answers.scores(rows), source.labels[rows]
            self._inverse_temperature = fit_inverse_temperature(scores, self._true)
            self._on_source = calibrated(scores, self._inverse_temperature)
            places = np.flatnonzero(judged.predicted[model.rows] >= 0)
            if len(places) >= FEWEST_TO_ESTIMATE:
                rows = model.rows[places]
                predicted = self._positions(judged.predicted[rows])
                self._outcomes = Outcomes(
                    places, predicted, judged.answers.margins[rows], judged.fair
                )

    def predict(self, points: np.ndarray, answers: Answers) -> LabelFreePrediction:
        """`answers` are the audited classifier's on the target. No target label gets this far."""
        adapted = Adapted(self._model, points, self._seed)
        sample, predicted = adapted.sample, self._positions(answers.predicted)
        unchanged = adapted.change is Change.NONE
        found = anchor(adapted, self._outcomes, answers.margins[sample] if unchanged else None)
        reading = self._read(adapted, points[sample], predicted[sample], found)
        novelty = novelty_scores(adapted, points)
        most_novel = np.argsort(-novelty, kind="stable")
        novel = most_novel[: round((reading.novel.value or 0) * len(points))]
        classes, correct, confusion = self._each_point(reading, points, answers, novel)

        some = sample[sample_rows(len(sample), self._most, self._seed)]
        confidence = calibrated(answers.scores(some), self._inverse_temperature)
        signals = {
            name: expected_by(getattr(adapted, name), adapted, points[sample], predicted[sample])
            for name in ("unadapted", "recentred", "self_trained")
        }
        signals["transport"] = confidence_transport(confidence, confusion.sum(axis=1) + 1e-9)
        baselines = {}
        if self._judged is not None:
            baselines = confidence_baselines(self._on_source, self._true, confidence)
        usual = found.accuracy if found.memorised else None
        if found.memorised and unchanged:  # Then this target is as good as unseen source images.
            usual = (reading.estimate.accuracy or 0) / (1 - (reading.novel.value or 0))
        return LabelFreePrediction(
            reading, signals, baselines, classes, correct, novelty, confusion, found.warnings, usual
        )

    def _read(
        self, adapted: Adapted, points: np.ndarray, predicted: np.ndarray, found: Anchor
    ) -> Reading:
        outliers = find_outliers(self._model.points, self._model.means, points)
        if adapted.shifted:
            return read_shifted(adapted, points, predicted, found, outliers)
        return read_same_domain(adapted, points, predicted, found, float(outliers.away.mean()))

    def _each_point(
        self, reading: Reading, points: np.ndarray, answers: Answers, novel: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Its likeliest class and its chance of being right, and the expected confusions."""
        known = ~np.isin(np.arange(len(points)), novel)
        classes, correct = np.empty(len(points), int), np.empty(len(points))
        confusion = np.zeros((answers.n_classes,) * 2, np.float32)
        for block in row_blocks(len(points), max(points.shape[1], len(self._classes))):
            chances, given = (
                reading.judge(points[block]) * known[block, None],
                answers.predicted[block],
            )
            classes[block] = self._classes[chances.argmax(axis=1)]
            correct[block] = chance_of(chances, self._positions(given))
            for answer in np.unique(given):
                confusion[self._classes, answer] += chances[given == answer].sum(axis=0)
        return np.where(known, classes, -1), correct.clip(0, 1), confusion

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        """Among the source's classes, with -1 for any other."""
        return np.where(np.isin(labels, self._classes), np.searchsorted(self._classes, labels), -1)
