"""How a batch's embeddings moved as a whole: new class shares, a displacement and a scale."""

from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp

from ferryman.classifiers.adaptation.shares import shares_from_logits
from ferryman.monitoring.gauge import Gauge
from ferryman.stats.duplicates import effective_size
from ferryman.stats.vectors import class_means, norms, squared_distances

_MOST_PAIRED = 400
_ALONG_PER_ACROSS = 3.0  # A camera's faults move the mean at most about this far along the span.
_MERGING, _DISPLACED = 0.65, 40.0
_SCALES = 0.3, 3.0
_SCALE_NOISE = 0.02  # What a reference's own sampling leaves in the logarithm of the scale.


@dataclass(frozen=True)
class Movement:
    """`trust` is the part of the mean's move that exceeds chance, and `distance` its length.

    `across` is its squared length across the span of the class means. Both are relative to the
    classes' own spread. `surprises` are in standard errors: across and along the span, in scale,
    and in how far the classes stand apart. `sharpness` is a factor on logits for that last change.
    """

    shares: np.ndarray
    trust: float
    distance: float
    scale: float
    sharpness: float
    across: float
    surprises: tuple[float, float, float, float]


def movement(gauge: Gauge, points: np.ndarray) -> Movement:
    """New shares move the mean only along the span of the class means, and a fault every way."""
    n, span, mean = len(points), gauge.span, points.mean(axis=0)
    logits = gauge.judge(points)
    mixed = shares_from_logits(logits, gauge.held_out, gauge.shares)
    inside = points @ span
    outside = points - inside @ span.T

    def off_span(vectors: np.ndarray) -> np.ndarray:
        return vectors - vectors @ span @ span.T

    unsure = float(np.square(mixed) @ (gauge.spreads / gauge.counts))
    across, across_error = _squared_move(outside - off_span(mixed @ gauge.means), unsure)
    usual = gauge.points @ span
    along, along_error = _squared_move(
        inside - gauge.shares @ gauge.means @ span, usual.var(axis=0).sum() / gauge.counts.sum()
    )
    shares = gauge.shares
    if mixed is not shares:
        explicable = _ALONG_PER_ACROSS * max(across, 0)
        weight = max(along, 0) ** 3 / (max(along, 0) ** 3 + explicable**3 + 1e-30)
        weight *= _fits_better_mixed(gauge, points, mixed)
        shares = shares + weight * (mixed - shares)

    spokes = off_span(gauge.means - shares @ gauge.means)
    expected = float(shares @ (gauge.spreads + norms(spokes) ** 2))
    squares = norms(outside - outside.mean(axis=0)) ** 2 * n / (n - 1) + 1e-12
    change = np.log(squares.mean() / expected) / 2
    change_error = np.hypot(squares.std() / squares.mean() / np.sqrt(4 * n), _SCALE_NOISE)
    step = mean - shares @ gauge.means
    real = max(along - 2 * along_error, min(along + along_error, across - across_error), 0)
    trust = real / (real + inside.var(axis=0).sum() / n + 1e-30)
    scale, shift = float(np.clip(np.exp(change), *_SCALES)), max(across, 0) / expected
    kept, merging = _separation(gauge, (logits - logits.mean(axis=0)) / scale, shares)
    # A displacement shows its own cost. Classes that only draw together show half of theirs.
    alone = (1 - kept) / (1 - kept + _DISPLACED * shift + 1e-9) * np.interp(merging, (2, 4), (0, 1))
    return Movement(
        shares,
        trust,
        float(norms(step) / np.sqrt(expected)),
        scale,
        float(kept ** (_MERGING * alone)),
        shift,
        (across / across_error, along / along_error, float(abs(change) / change_error), merging),
    )


def _separation(gauge: Gauge, logits: np.ndarray, shares: np.ndarray) -> tuple[float, float]:
    """The part of the classes' distances that centred logits keep, and the surprise of its fall."""
    weights = (shares / gauge.shares)[gauge.labels]
    usual, now = (each - each.mean(axis=1, keepdims=True) for each in (gauge.held_out, logits))
    within = norms(usual - class_means(usual, gauge.labels, len(shares))[gauge.labels]) ** 2
    before, after = norms(usual - np.average(usual, 0, weights)) ** 2, norms(now) ** 2
    total, noise = (float(np.average(each, weights=weights)) for each in (before, within))
    if total < 1.3 * noise:  # One class, or classes that hardly stand apart anyway.
        return 1.0, 0.0
    fall = total - after.mean() * len(now) / (len(now) - 1)
    spread = max(after.var(), np.average((before - total) ** 2, weights=weights))
    error = np.sqrt(spread * (1 / len(now) + 1 / effective_size(weights)) + (0.02 * total) ** 2)
    return float(np.sqrt(np.clip(1 - fall / (total - noise), 0.05, 1))), float(fall / error)


def _squared_move(offsets: np.ndarray, unsure: float) -> tuple[float, float]:
    """The squared length of the offsets' true mean, and its standard error were that 0.

    `unsure` is the variance of the origin that they were measured from.
    """
    n, centred = len(offsets), offsets - offsets.mean(axis=0)
    variance = float(np.square(centred).sum()) / (n - 1) + 1e-12
    products = centred[:_MOST_PAIRED] @ centred[:_MOST_PAIRED].T
    overlap = float(np.sqrt(np.square(products[np.triu_indices(len(products), 1)]).mean()))
    noise = variance / n + unsure
    relative = max(overlap / variance, offsets.shape[1] ** -0.5)
    return float(norms(offsets.mean(axis=0)) ** 2 - noise), float(np.sqrt(2) * relative * noise)


def _fits_better_mixed(gauge: Gauge, points: np.ndarray, mixed: np.ndarray) -> bool:
    """Whether new shares explain the judge's scores at least as well as a displacement does."""
    weights = gauge.judge_weights - gauge.judge_weights.mean(axis=1, keepdims=True)
    usual = gauge.held_out - gauge.held_out.mean(axis=1, keepdims=True)
    centres = gauge.means @ weights
    residuals = usual - (gauge.judge_offsets - gauge.judge_offsets.mean()) - centres[gauge.labels]
    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    whiten = axes / np.sqrt(variances + 0.01 * variances.mean() + 1e-12)
    scores, centres = points @ weights @ whiten, centres @ whiten

    def fit(scores: np.ndarray, shares: np.ndarray) -> float:
        return float(logsumexp(np.log(shares) - squared_distances(scores, centres) / 2, 1).mean())

    displaced = scores - scores.mean(axis=0) + gauge.shares @ centres
    return fit(scores, mixed) >= fit(displaced, gauge.shares)
