"""What can be said of a target without its labels. All of it is estimated, and none a bound."""

from dataclasses import dataclass

import numpy as np

from ferryman.adaptation.unsupervised import Adapted, graph_inverse_temperature
from ferryman.core.sampling import sample_rows
from ferryman.shift.baselines import confidence_baselines, confidence_transport
from ferryman.shift.findings import Estimate
from ferryman.shift.novelty import Outliers, find_outliers, novelty_scores
from ferryman.shift.side import Side
from ferryman.stats.calibration import calibrated, fit_inverse_temperature
from ferryman.stats.folds import sample_every_class
from ferryman.stats.intervals import wilson

_SAMPLE = 2_500
_UNCERTAINTY_PER_DISAGREEMENT = 0.12  # Set on restyled CIFAR-100 and on Gaussian classes.
_WIDE_DISAGREEMENT = 0.1


@dataclass(frozen=True)
class LabelFreePrediction:
    """One target as the label-free signals see it. Arrays have a row for each of its points."""

    estimate: Estimate
    signals: dict[str, float]
    baselines: dict[str, float]
    probabilities: np.ndarray  # Of each class.
    probability_correct: np.ndarray
    novelty: np.ndarray
    novel_share: float

    @property
    def signals_disagree(self) -> bool:
        return bool(np.ptp(list(self.signals.values())) > _WIDE_DISAGREEMENT)


class LabelFreeEstimator:
    """`scores` are the audited classifier's on the source, held out if that is possible."""

    def __init__(self, source: Side, scores: np.ndarray | None, seed: int) -> None:
        rows = sample_every_class(source.labels, _SAMPLE, np.random.default_rng(seed))
        self._classes, self._seed = source.classes, seed
        self._points, self._true = source.points[rows], source.labels[rows]
        self._labels = np.searchsorted(source.classes, self._true)
        self._graph_scale = graph_inverse_temperature(self._points, self._labels, seed)
        self._scores = None if scores is None else scores[rows]
        self._inverse_temperature = (
            1.0 if scores is None else fit_inverse_temperature(scores[rows], self._true)
        )

    def predict(self, points: np.ndarray, scores: np.ndarray) -> LabelFreePrediction:
        """`scores` are the audited classifier's on the target. No target label gets this far."""
        sample = sample_rows(len(points), _SAMPLE, self._seed)
        outliers = find_outliers(self._points, self._labels, points[sample])
        usual = sample[~outliers.clear]
        adapted = Adapted(self._points, self._labels, points[usual], self._graph_scale)
        recentred, trained = np.zeros((2, *scores.shape))
        recentred[:, self._classes] = adapted.recentred(points)
        trained[:, self._classes] = adapted.self_trained(points)
        trained[usual[:, None], self._classes] = adapted.graph_probabilities
        predicted = scores.argmax(axis=1)
        confidence = calibrated(scores[sample], self._inverse_temperature)

        agreement = float((trained.argmax(axis=1) == predicted)[usual].mean())
        # Uncertainty grows where the classifiers disagree, on single points or on the class shares.
        share_gap = float(
            np.abs(adapted.graph_probabilities.mean(axis=0) - adapted.alignment.shares).sum()
        )
        uncertainty = _UNCERTAINTY_PER_DISAGREEMENT * (1 - agreement + 2 * share_gap)
        signals = {
            "recentred": float(recentred[usual, predicted[usual]].mean()),
            "self_trained": float(trained[usual, predicted[usual]].mean()),
            "transport": confidence_transport(confidence[~outliers.clear], trained[usual].sum(0)),
        }
        known_share = len(usual) / len(sample)  # Clear outliers can only be errors.
        signals = {name: value * known_share for name, value in signals.items()}
        probabilities = (recentred + trained) / 2
        probabilities[sample[outliers.clear]] = 0
        baselines = {}
        if self._scores is not None:
            on_source = calibrated(self._scores, self._inverse_temperature)
            baselines = confidence_baselines(on_source, self._true, confidence)
        return LabelFreePrediction(
            self._estimate(signals, uncertainty, outliers),
            signals,
            baselines,
            probabilities,
            probabilities[np.arange(len(points)), predicted],
            novelty_scores(self._points, points, sample, adapted.alignment, adapted.ridge),
            outliers.share,
        )

    def _estimate(
        self, signals: dict[str, float], uncertainty: float, outliers: Outliers
    ) -> Estimate:
        # Transport rests on the audited classifier's own confidence, so it only gets to dissent.
        value = (signals["recentred"] + signals["self_trained"]) / 2
        low, high = wilson(value, 1 / (1 / len(outliers.clear) + 1 / len(self._points)))
        uncertainty += np.ptp(list(signals.values())) / 2
        perhaps_novel = max(0.0, outliers.share - outliers.clear.mean()) * value
        low = value - np.hypot(value - low, uncertainty) - perhaps_novel
        high = value + np.hypot(high - value, uncertainty)
        return Estimate(value, max(0.0, float(low)), min(1.0, float(high)), "label-free")


def nearest_mean_scores(source: Side, points: np.ndarray | None = None) -> np.ndarray:
    """Minus the squared distance to each source mean, which a source point is left out of."""
    side = source if points is None else Side(points, np.zeros(len(points), int), 1)
    scores = 2 * side.dot(source.means) - np.square(source.means).sum(axis=1)
    scores -= np.einsum("nd,nd->n", side.points, side.points, dtype=float)[:, None]
    if points is None:
        stretch = source.counts / np.maximum(1, source.counts - 1)
        scores[np.arange(len(source)), source.labels] *= stretch[source.labels] ** 2
    scores[:, source.counts == 0] = -np.inf
    return scores
