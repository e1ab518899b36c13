"""What a shifted target holds, and which adapted classifier to trust, from two regressions.

The target's mean cannot tell, since a displacement moves it just as new class priors do. Its shape
partly can: each class that is present adds a tail to its own logit, and forms a cluster. The
features here have no unit, and most are relative to the source's. The regressions are fitted to the
tuning sets by `benchmarks.drift.fit_shift_model`, which writes shift_model.json.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from ferryman.classifiers.adaptation.mixture import class_span
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.stats.neighbours import NEIGHBOURS, nearest
from ferryman.stats.vectors import class_means, norms, softmax
from ferryman.stats.whitening import principal_axes, whitening_projection

COEFFICIENTS = files("ferryman.classifiers.adaptation") / "shift_model.json"
_MOST_DEVIATIONS = 3  # A feature beyond what the regressions have seen counts no further.
_TINY = 1e-12


class Composition(NamedTuple):
    """The probabilities that a target has most of the source's classes, mainly one, or none."""

    balanced: float
    dominated: float
    unrelated: float


class Blend(NamedTuple):
    """The weights of three classifiers, chosen for a gain in accuracy with losses counted extra."""

    unadapted: float
    balanced: float
    mixture: float


def predict_shift(features: dict[str, float]) -> tuple[Composition, Blend]:
    table = _coefficients()
    values = standardised(np.array([features[name] for name in table["features"]]), table)
    composition, blend = (
        softmax(np.append(values, 1) @ table[name]).tolist() for name in ("composition", "blend")
    )
    return Composition(*composition), Blend(*blend)


def standardised(values: np.ndarray, table: dict[str, Any]) -> np.ndarray:
    deviations = (values - table["means"]) / table["deviations"]
    return deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


@cache
def _coefficients() -> dict[str, Any]:
    return json.loads(COEFFICIENTS.read_bytes())


def shape_features(source: SourceModel, target: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """The features that no displacement changes. `logits` are the unadapted discriminant's."""
    k = source.n_classes
    before, after = _centred(source.held_out), _centred(logits)
    spread = _variance(source.whiten(target)) / _variance(source.whiten(source.points))
    span = class_span(source.means - source.priors @ source.means).astype(np.float32)
    (inside, outside), (inside_now, outside_now) = (_axes(p, span) for p in (source.points, target))
    variety = after.var() / (before.var() + _TINY) / spread
    within = (before - class_means(before, source.labels, k)[source.labels]).var()
    within /= before.var() + _TINY
    found = {
        "tails": _tails(after) - _tails(before),
        "tails_left": _tails(after) / (abs(_tails(before)) + 0.05),
        "kurtosis": np.log(_kurtosis(after) / _kurtosis(before)),
        "spread": np.log(_variance(target) / _variance(source.points)),
        "variety": np.log(variety + 1e-3),
        "signal_left": np.clip((variety - within) / (1.02 - min(1, within)), -1, 2),
        "within": min(1, within),
        "along_the_classes": np.log(inside_now / inside),
        "new_clusters": np.log(outside_now / outside),
        "new_against_old": np.log(outside_now / inside_now),
        "two_classes": k == 2,
    }
    # Two classes have no tails, so the other signs of their presence count for more.
    return found | {
        f"{name}_of_two": found[name] * (k == 2) for name in ("kurtosis", "signal_left")
    }


def move_features(
    source: SourceModel, target: np.ndarray, logits: np.ndarray, priors: np.ndarray
) -> dict[str, float]:
    """The features of the move of the target's mean. `priors` would explain that move best."""
    means, k = source.whitened_means, source.n_classes
    centred = means - source.priors @ means
    move = source.whiten(target).mean(axis=0) - source.priors @ means
    lengths = norms(centred) ** 2 + _TINY
    usual = source.held_out - source.held_out.mean(axis=1, keepdims=True)
    lean = (logits.mean(axis=0) - usual.mean(axis=0)).var() / (usual.var() + _TINY)
    confidence = [softmax(each).max(axis=1).mean() for each in (source.held_out, logits)]
    return {
        "largest_prior": _above_chance(priors.max(), k),
        "towards_a_class": np.clip((centred @ move / lengths).max(), -1, 2),
        "unexplained_move": np.log(
            0.01 + norms(move - priors @ centred) ** 2 / (source.priors @ lengths)
        ),
        "lean": np.log(0.01 + lean),
        "confidence": confidence[1] - confidence[0],
        "margin": np.log(_margin(logits) / _margin(source.held_out)),
    }


def agreement_features(
    source: SourceModel, target: np.ndarray, logits: dict[str, np.ndarray]
) -> dict[str, float]:
    """How far the classifiers of `Adapted` agree. `logits` are theirs on the target, by name."""
    k, n = source.n_classes, len(target)
    predicted = {name: values.argmax(axis=1) for name, values in logits.items()}
    clustered = _neighbours_agree(target, predicted["recentred"], k)
    clustered -= _neighbours_agree(source.points[:n], source.held_out[:n].argmax(axis=1), k)

    def agree(first: str, second: str) -> float:
        return _above_chance((predicted[first] == predicted[second]).mean(), k)

    def uneven(name: str) -> float:
        return np.abs(np.bincount(predicted[name], minlength=k) / n - source.priors).sum()

    return {
        "clustered": clustered / (1 - 1 / k),
        "self_training_agrees": agree("recentred", "self_trained"),
        "recentring_agrees": agree("recentred", "unadapted"),
        "mixture_agrees": agree("mixture", "unadapted"),
        "mixture_agrees_balanced": agree("mixture", "balanced"),
        "mixture_uneven": uneven("mixture"),
        "self_training_uneven": uneven("self_trained"),
        "recentred_margin": np.log(_margin(logits["recentred"]) / _margin(logits["unadapted"])),
    }


def _axes(points: np.ndarray, span: np.ndarray) -> tuple[float, float]:
    """The variance within `span` for each of its axes, and along the widest axis across it."""
    centred = points - points.mean(axis=0)
    inside = centred @ span
    across = centred - inside @ span.T
    widest = _variance(across @ principal_axes(across, 1))
    return _variance(inside) / max(1, span.shape[1]), widest


def _above_chance(rate: float, k: int) -> float:
    return (rate - 1 / k) / (1 - 1 / k)


def _margin(logits: np.ndarray) -> float:
    return float(np.diff(np.partition(logits, -2, axis=1)[:, -2:]).mean()) + _TINY


def _centred(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.mean(axis=1, keepdims=True)
    return logits - logits.mean(axis=0)


def _variance(points: np.ndarray) -> float:
    return float(points.var(axis=0).sum()) + _TINY


def _tails(logits: np.ndarray) -> float:
    """The skew of the logits. A class raises one and lowers many, while noise is symmetric."""
    return float(np.log((logits.max(axis=1).mean() + _TINY) / (_TINY - logits.min(axis=1).mean())))


def _kurtosis(logits: np.ndarray) -> float:
    squares = np.square(logits / (logits.std(axis=0) + _TINY))
    return max(1.0, float(np.square(squares).mean()))


def _neighbours_agree(points: np.ndarray, labels: np.ndarray, k: int) -> float:
    points = whitening_projection(points, 96)(points)
    links = int(np.clip(len(points) // (3 * k), 1, NEIGHBOURS))
    return float(
        (labels[nearest(points, points, links, skip_own=True)[1]] == labels[:, None]).mean()
    )
