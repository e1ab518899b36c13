"""What can be said of a target without its labels. All of it is estimated, and none a bound."""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.adaptation.source_model import SourceModel
from ferryman.adaptation.unsupervised import Adapted, Change
from ferryman.core.sampling import sample_rows
from ferryman.shift.anchor import Outcomes, anchor
from ferryman.shift.answers import Answers
from ferryman.shift.baselines import confidence_baselines, confidence_transport
from ferryman.shift.held_out import Judged
from ferryman.shift.novelty import find_outliers, novelty_scores
from ferryman.shift.reading import Reading, chance_of
from ferryman.shift.same_domain import read_same_domain
from ferryman.shift.shifted_domain import expected_by, read_shifted
from ferryman.shift.side import Side
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.vectors import row_blocks

FEWEST_TO_ESTIMATE = 10
_WORTH_A_WARNING = 0.08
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
        reading = self._read(adapted, points[sample], predicted[sample], answers.margins[sample])
        novelty = novelty_scores(adapted, points)
        known = np.ones(len(points))
        known[
            np.argsort(-novelty, kind="stable")[: round((reading.novel.value or 0) * len(points))]
        ] = 0

        classes, correct = np.empty(len(points), int), np.empty(len(points))
        confusion = np.zeros((answers.n_classes,) * 2, np.float32)
        for block in row_blocks(len(points), max(points.shape[1], len(self._classes))):
            chances = reading.judge(points[block]) * known[block, None].astype(np.float32)
            classes[block] = self._classes[chances.argmax(axis=1)]
            correct[block] = chance_of(chances, predicted[block])
            for answer in np.unique(answers.predicted[block]):
                confusion[self._classes, answer] += chances[answers.predicted[block] == answer].sum(
                    0
                )
        classes[known == 0] = -1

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
        return LabelFreePrediction(
            reading, signals, baselines, classes, correct.clip(0, 1), novelty, confusion
        )

    def _read(
        self, adapted: Adapted, points: np.ndarray, predicted: np.ndarray, margins: np.ndarray
    ) -> Reading:
        model, unchanged = self._model, adapted.change is Change.NONE
        outliers = find_outliers(model.points, model.means, points)
        found = anchor(adapted, self._outcomes, margins if unchanged else None)
        if adapted.shifted:
            flagged = float(model.detector.is_novel(points).mean())
            reading = read_shifted(adapted, points, predicted, found, outliers, flagged)
        else:
            most = float(outliers.away.mean())
            reading = read_same_domain(adapted, points, predicted, found, most)
        if found.suspect and found.excess > _WORTH_A_WARNING:
            reading.warnings.append(
                "The classifier does better on the source than its features explain. If it was "
                "trained on those images, its accuracy there is too high, and so is the estimate."
            )
        if not found.memorised:
            return reading
        warning = (
            "The classifier seems to have been trained on the source's images, since it does far "
            "better there than its features allow. Its accuracy there is not used."
        )
        # On an unchanged target, its own estimate is the best guess for unseen source images.
        own = (reading.estimate.accuracy or 0) / (1 - (reading.novel.value or 0))
        usual = own if unchanged else found.accuracy
        return replace(reading, warnings=[*reading.warnings, warning], source_accuracy=usual)

    def _positions(self, labels: np.ndarray) -> np.ndarray:
        """Among the source's classes, with -1 for any other."""
        return np.where(np.isin(labels, self._classes), np.searchsorted(self._classes, labels), -1)
