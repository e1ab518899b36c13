"""Accuracy on a shifted target, which no method can know. The range spans what may be the case.

Its constants were set on the benchmark's tuning part, most by the pinball loss of the range's ends.
"""

import math

import numpy as np

from ferryman.classifiers.adaptation.unsupervised import Adapted
from ferryman.drift.anchor import Anchor
from ferryman.drift.findings import Estimate
from ferryman.drift.novelty import Outliers
from ferryman.drift.reading import DRAWS, NovelShare, Reading, chance_of
from ferryman.stats.vectors import Affine, softmax

_TAIL = 0.07
_RATIOS = 0.9, 1.25  # Of accuracy to what the judge expects, as far as the source is believed.
_FREEDOM = 4  # Of Student's t, since large misses are not rare.
_LOPSIDED_WEIGHT = (0.2, 0.7), (0.0, 1.0)
_UNRELATED_WEIGHT = (0.35, 0.65), (0.0, 1.0)
_MOST_HIDDEN_NOVELTY = 0.45
_CLEAR_GROUP, _NEGLIGIBLE = 0.05, 0.03


def expected_by(
    classifier: Affine, adapted: Adapted, points: np.ndarray, predicted: np.ndarray
) -> float:
    """How probable one of Ferryman's own classifiers finds the audited one's answers."""
    logits = classifier.with_shares(adapted.source.shares)(points) * adapted.sharpness
    return float(chance_of(softmax(logits), predicted).mean())


def read_shifted(
    adapted: Adapted,
    points: np.ndarray,
    predicted: np.ndarray,
    anchor: Anchor,
    outliers: Outliers,
) -> Reading:
    flagged = float(adapted.source.detector.is_novel(points).mean())
    clear = float(outliers.clear.mean()) * (outliers.clear.mean() >= _CLEAR_GROUP)
    usual = ~outliers.clear if 0 < clear < 1 else np.ones(len(points), bool)
    estimate = _estimate(adapted, points[usual], predicted[usual], anchor, clear)
    most = min(adapted.familiarity.unfamiliar.quantile(0.975), float(outliers.away.mean()))
    novel, warnings = NovelShare(clear, clear / 2, max(most, clear)), []
    if adapted.unrelated:
        novel = NovelShare(None, 0.0, 1.0)
        warnings.append(
            f"It {adapted.unrelated} unrelated to the source's classes, or changed beyond "
            f"recognition. {flagged:.0%} of its images lie beyond every source class."
        )
    elif not clear and most >= _NEGLIGIBLE:
        novel = NovelShare(None, 0.0, most)
        warnings.append(
            "It is shifted, and new classes cannot be told from that, so novel_share is null. If "
            f"there are many, the estimate is too high. {flagged:.0%} of its images lie beyond "
            "every source class."
        )
    found = {
        "class-mix": adapted.composition.lopsided > 0.5,
        "novel": adapted.unrelated == "seems" or clear > 0,
        "other": True,
    }
    judge = adapted.classifier.with_shares(adapted.shares) * adapted.sharpness
    causes = [cause for cause, present in found.items() if present]
    return Reading(
        estimate,
        novel,
        lambda some: softmax(judge(some)),
        causes,
        warnings,
        adapted.unrelated,
    )


def _estimate(
    adapted: Adapted, points: np.ndarray, predicted: np.ndarray, anchor: Anchor, clear: float
) -> Estimate:
    """Each composition of the target has its own accuracy and doubt, and is drawn by its chance."""
    rng, chances, mixture = np.random.default_rng(0), adapted.composition, adapted.mixture
    ratio = float(np.clip(anchor.ratio, *_RATIOS))
    even, unadapted = (
        min(1.0, ratio * expected_by(each, adapted, points, predicted))
        for each in (adapted.evenly, adapted.unadapted)
    )
    agrees = mixture.classifier.with_shares(mixture.shares)(points).argmax(axis=1) == predicted
    lopsided = 0.8 * float(agrees.mean()) + 0.2 * unadapted
    discord, noise = 1 - adapted.clues["self_training_agrees"], rng.standard_t(_FREEDOM, DRAWS)

    relative = np.hypot(0.07 + 0.15 * discord, len(adapted.points) ** -0.5)
    doubt = math.hypot(relative * _deviation(even), 0.22 * (even - unadapted), 0.015)
    hidden = rng.uniform(0, _MOST_HIDDEN_NOVELTY, DRAWS) * (
        rng.random(DRAWS) < 0.1 + 0.25 * discord
    )
    if_even = (even + doubt * noise) * (1 - hidden)
    doubt = 0.23 * _deviation(lopsided) + 0.21 * abs(lopsided - even) + 0.015
    draws = np.choose(rng.choice(3, DRAWS, p=chances), [if_even, lopsided + doubt * noise, 0])
    low, high = np.quantile(draws.clip(0, 1), [_TAIL, 1 - _TAIL])

    weight = np.interp(chances.lopsided / (1 - chances.unrelated + 1e-9), *_LOPSIDED_WEIGHT)
    value = (1 - weight) * even + weight * lopsided
    high = max(high, value)
    value *= 1 - np.interp(chances.unrelated, *_UNRELATED_WEIGHT)
    # Clear outliers are probably errors, but may be known classes that moved further.
    return Estimate(
        float(value * (1 - clear)),
        float(min(low, value) * (1 - clear)),
        float(high * (1 - clear / 2)),
        "label-free",
    )


def _deviation(share: float) -> float:
    return float(np.sqrt(max(0.0, share * (1 - share))))
