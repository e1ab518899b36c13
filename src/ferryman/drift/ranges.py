"""The label-free accuracy with its range, and the novel share.

A range is not a confidence interval. Its constants were set on the benchmarks' tuning sets.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from ferryman.classifiers.adaptation.unsupervised import Adapted, Change
from ferryman.drift.causes import total_variation
from ferryman.drift.findings import Estimate, NovelShare
from ferryman.drift.group_variation import GroupVariation
from ferryman.drift.movement import Movement
from ferryman.drift.performance import Calibration, probability_of
from ferryman.stats.contamination import FRACTIONS
from ferryman.stats.intervals import Z_95
from ferryman.stats.vectors import Affine, softmax

_DRAWS = 20_000
_LEVELS = 0.5, 0.025, 0.975
_DOUBT_PER_WRONG_LABEL = 0.2
_DOUBT_IF_DISPLACED = 0.1  # Relative to the standard deviation of a single prediction.
_NEVER_EXCLUDED = 0.01, 0.1  # Novel fractions. Undoing a displacement also hides a few.
_NEGLIGIBLE = 0.03
_UNCLAIMED = 0.6  # The logit gap of images of new classes, in standard deviations.

_LEAST_GROUP_MISS = 0.07  # A few groups may agree by chance.

_RATIOS = 0.9, 1.25  # Of accuracy to what the discriminant expects, as far as that is believed.
_Z_90 = 1.645
# Half a range after a shift: times a prediction's deviation, and times the committee's spread.
_DOUBT_IF_SHIFTED, _DOUBT_PER_SPREAD, _DOUBT_PER_SPREAD_IF_JUDGED = 0.15, 0.45, 0.25


@dataclass(frozen=True)
class Evidence:
    """What is known of a target. `points` are a sample of it, with their `predicted` classes.

    The error probabilities put its accuracy at `implied`, where the source's is `usual`. At most
    the fraction `far` lies far enough from every class to be novel. The fraction `faulty` has
    a camera fault. The source may be `grouped`, and the points are `judged` if they include a
    judge's features.
    """

    adapted: Adapted
    points: np.ndarray
    predicted: np.ndarray
    calibration: Calibration
    movement: Movement
    implied: float
    usual: float
    has_novel: bool
    far: float
    faulty: float
    grouped: bool
    judged: bool


def expected_by(
    classifier: Affine, adapted: Adapted, points: np.ndarray, predicted: np.ndarray
) -> float:
    """The mean probability that one of the adapted classifiers gives the `predicted` classes."""
    logits = classifier(points) * adapted.sharpness
    return float(probability_of(softmax(logits), predicted).mean())


def within_domain(evidence: Evidence) -> tuple[Estimate, NovelShare]:
    """For a target whose known classes look like the source's, or would if they were moved back.

    The source then measures the accuracy, once it is weighted to the target's class priors. What
    remains in doubt is mostly sampling error, and the novel share.
    """
    adapted, calibration, rng = evidence.adapted, evidence.calibration, np.random.default_rng(0)
    displaced, found = adapted.change is Change.DISPLACED, adapted.comparison.novel
    novel = rng.choice(FRACTIONS, _DRAWS, p=found.posterior).clip(0, evidence.far)
    # What looks like a novel part may yet be a slight shift of the whole.
    novel *= rng.random(_DRAWS) > 0.4 * expit(found.all_moved / 2)
    if displaced and adapted.comparison.n_novel and adapted.comparison.logit_gap < _UNCLAIMED:
        novel *= rng.random(_DRAWS) < 0.3  # Or what a displacement of unit vectors leaves over.
    median, least, most = np.quantile(novel, _LEVELS).tolist()
    fraction = NovelShare(median, least, max(most, _NEVER_EXCLUDED[displaced]))
    if faulty := evidence.faulty > median / 2:  # The fault is what makes the images unusual.
        novel[:] = 0
        fraction = NovelShare(None if median else 0.0, 0.0, fraction.high)

    classifier = adapted.classifier.with_priors(adapted.priors)
    correct = probability_of(softmax(classifier(evidence.points)), evidence.predicted)
    expected, n = float(correct.mean()), len(adapted.points)
    expected = expected * calibration.ratio if displaced else expected + calibration.excess
    weight = _weight_of_implied(evidence, faulty, displaced)
    known = np.full(_DRAWS, (1 - weight) * expected + weight * evidence.implied)
    if not displaced:  # Novel images lower those figures too, so only the source can tell then.
        known[novel > 0] = calibration.accuracy
    if calibration.suspect:
        known[::3] -= calibration.excess
    binomial = (known * (1 - known)).clip(0)
    variance = np.where(novel > 0, binomial, np.mean(correct * (1 - correct))) / n + 1 / n**2
    variance += calibration.error**2 + 2 / calibration.size**2
    variance += displaced * (1 - weight) * _DOUBT_IF_DISPLACED**2 * binomial
    variance += (_DOUBT_PER_WRONG_LABEL * adapted.source.wrong_label_rate) ** 2
    variance += faulty * (0.15 * max(0.0, evidence.usual - evidence.implied)) ** 2
    accuracy = (known + np.sqrt(variance) * rng.normal(size=_DRAWS)).clip(0, 1)
    value, low, high = np.quantile((1 - novel) * accuracy, _LEVELS).tolist()
    return Estimate(value, low, high, "label-free"), fraction


def _weight_of_implied(evidence: Evidence, faulty: bool, displaced: bool) -> float:
    """The error probabilities do best after a camera fault or a small move."""
    if evidence.has_novel or evidence.calibration.memorised:
        return 0.0
    moved = evidence.movement
    mixed = total_variation(moved.priors, evidence.adapted.source.priors)
    weight = (0.9 if displaced else 0.5) * np.interp(moved.shift, (0.05, 0.2), (1, 0))
    return float((1 if faulty else weight) * np.interp(mixed, (0.1, 0.3), (1, 0)))


def for_new_groups(
    evidence: Evidence, variation: GroupVariation, n: int
) -> tuple[Estimate, NovelShare]:
    """For `n` images that differ from the source only as its groups differ from each other.

    The source's held-out groups suggest one figure, and the committee another. Each counts by its
    precision, so the first prevails for a target of many groups.
    """
    # The error probabilities show only a part of how groups differ, so they count half.
    usual = (evidence.usual + evidence.implied) / 2
    variance = max(0.0, variation.accuracy / 2 + variation.miss / 2 - variation.error / 4)
    sampling = Z_95 * math.hypot(_deviation(usual) / math.sqrt(n), evidence.calibration.error)
    doubt = math.hypot(sampling, variation.allowance(variance + _LEAST_GROUP_MISS**2, n, 0.975))
    agreed, half = _by_committee(evidence)
    weight = half**2 / (half**2 + doubt**2)
    value = weight * usual + (1 - weight) * agreed
    return _around(value, min(half, doubt)), _hidden_novelty(evidence)


def after_shift(evidence: Evidence) -> tuple[Estimate, NovelShare]:
    """For a shifted target, whose accuracy no method can know, if it has no new classes."""
    (value, half), implied = _by_committee(evidence), evidence.implied
    if not evidence.adapted.unrelated:
        return _around(value, half), _hidden_novelty(evidence)
    # Classes that have changed beyond recognition fall onto a few, where every classifier agrees.
    # That looks like a target of few classes, so the range covers both.
    low = max(0.0, min(value - half, implied - _DOUBT_IF_SHIFTED * _deviation(implied)))
    high = min(1.0, max(value + half, implied))
    value += evidence.adapted.probability_unrelated * (implied - value)
    return Estimate(value, low, high, "label-free"), NovelShare(None, 0.0, 1.0)


def _by_committee(evidence: Evidence) -> tuple[float, float]:
    """The accuracy by agreement with adapted classifiers, and half its range.

    Each member is right under its own assumption, so the range grows as they disagree.
    """
    adapted, points, predicted = evidence.adapted, evidence.points, evidence.predicted
    ratio = float(np.clip(evidence.calibration.ratio, *_RATIOS))

    def expected(classifier: Affine) -> float:
        return min(1.0, ratio * expected_by(classifier, adapted, points, predicted))

    def agreed(logits: np.ndarray) -> float:
        return float((logits.argmax(axis=1) == predicted).mean())

    blend, in_place = adapted.classifier.with_priors(adapted.priors), adapted.self_trained_in_place
    # These hold if some classes are absent, as they often are from a group.
    uncentred = [agreed(in_place(points)), expected_by(in_place, adapted, points, predicted)]
    answers, per_spread = [evidence.implied], _DOUBT_PER_SPREAD
    if evidence.grouped:
        answers += [*uncentred, agreed(blend(points))]
    elif evidence.judged:
        answers += [*uncentred, agreed(blend(points)), agreed(adapted.mixture.logits(points))]
        per_spread = _DOUBT_PER_SPREAD_IF_JUDGED
    else:  # On the classifier's own features, plain agreement would share its mistakes.
        forms = adapted.unadapted.with_priors(adapted.source.priors), blend, in_place
        answers += [*map(expected, forms), agreed(adapted.mixture.logits(points))]
    value = float(np.mean(uncentred) if evidence.grouped else np.median(answers))
    if evidence.faulty > 0.5:  # The error probabilities do best after a camera fault.
        value = (value + evidence.implied) / 2
        # A fault can also drive every member to the same few classes.
        if (most := _most_if_same_priors(predicted, adapted.source.priors)) < value:
            value, answers, per_spread = (value + most) / 2, [*answers, most], _DOUBT_PER_SPREAD
    sampling = math.hypot(_deviation(value) / math.sqrt(len(points)), evidence.calibration.error)
    unknown = _DOUBT_IF_SHIFTED * _deviation(value) + per_spread * float(np.ptp(answers))
    return value, math.hypot(_Z_90 * sampling, unknown, 1 / len(points))


def _most_if_same_priors(predicted: np.ndarray, priors: np.ndarray) -> float:
    """The highest accuracy of these predictions, if their images are drawn with these priors."""
    n = len(predicted)
    shares = np.bincount(predicted[predicted >= 0], minlength=len(priors)) / n
    return float(np.minimum(shares, priors + np.sqrt(priors * (1 - priors) / n)).sum())


def _hidden_novelty(evidence: Evidence) -> NovelShare:
    """A shift can hide new classes, so only their greatest fraction is known."""
    most = min(evidence.adapted.comparison.novel.quantile(0.975), evidence.far)
    return NovelShare(0.0 if most < _NEGLIGIBLE else None, 0.0, most)


def _around(value: float, half: float) -> Estimate:
    return Estimate(value, max(0.0, value - half), min(1.0, value + half), "label-free")


def _deviation(proportion: float) -> float:
    return math.sqrt(max(0.0, proportion * (1 - proportion)))
