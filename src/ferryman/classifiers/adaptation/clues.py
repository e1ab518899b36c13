"""Signs of what a shifted target holds, as figures without a unit, most against the source's own.

Its mean cannot tell, since a displacement moves that just as new shares do. Its shape partly can:
each class that is present puts a tail on its own score, and forms a cluster.
"""

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.stats.neighbours import NEIGHBOURS, nearest
from ferryman.stats.vectors import class_means, norms, softmax
from ferryman.stats.whitening import principal_axes, whitening_projection

_TINY = 1e-12


def shape_clues(source: SourceModel, target: np.ndarray, logits: np.ndarray) -> dict[str, float]:
    """`logits` are the unadapted discriminant's. No displacement changes these."""
    model, k = source.discriminant, source.n_classes
    before, after = _centred(source.held_out), _centred(logits)
    spread = _variance(model.whiten(target)) / _variance(model.whiten(source.points))
    spokes = source.means - source.shares @ source.means
    span = principal_axes(spokes, min(k - 1, spokes.shape[1] // 2)).astype(np.float32)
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


def move_clues(
    source: SourceModel, target: np.ndarray, logits: np.ndarray, shares: np.ndarray
) -> dict[str, float]:
    """`shares` are those that would best explain the move of the target's mean."""
    model, k = source.discriminant, source.n_classes
    spokes = model.means - source.shares @ model.means
    move = model.whiten(target).mean(axis=0) - source.shares @ model.means
    lengths = norms(spokes) ** 2 + _TINY
    usual = source.held_out - source.held_out.mean(axis=1, keepdims=True)
    lean = (logits.mean(axis=0) - usual.mean(axis=0)).var() / (usual.var() + _TINY)
    sure = [softmax(each).max(axis=1).mean() for each in (source.held_out, logits)]
    return {
        "largest_share": _above_chance(shares.max(), k),
        "towards_a_class": np.clip((spokes @ move / lengths).max(), -1, 2),
        "unexplained_move": np.log(
            0.01 + norms(move - shares @ spokes) ** 2 / (source.shares @ lengths)
        ),
        "lean": np.log(0.01 + lean),
        "confidence": sure[1] - sure[0],
        "margin": np.log(_margin(logits) / _margin(source.held_out)),
    }


def agreement_clues(
    source: SourceModel, target: np.ndarray, logits: dict[str, np.ndarray]
) -> dict[str, float]:
    """`logits` are those of several classifiers on the target, by their names in `Adapted`."""
    k, n = source.n_classes, len(target)
    answers = {name: values.argmax(axis=1) for name, values in logits.items()}
    clustered = _neighbours_agree(target, answers["recentred"], k)
    clustered -= _neighbours_agree(source.points[:n], source.held_out[:n].argmax(axis=1), k)

    def agree(first: str, second: str) -> float:
        return _above_chance((answers[first] == answers[second]).mean(), k)

    def uneven(name: str) -> float:
        return np.abs(np.bincount(answers[name], minlength=k) / n - source.shares).sum()

    return {
        "clustered": clustered / (1 - 1 / k),
        "self_training_agrees": agree("recentred", "self_trained"),
        "recentring_agrees": agree("recentred", "unadapted"),
        "mixture_agrees": agree("mixture", "unadapted"),
        "mixture_agrees_evenly": agree("mixture", "evenly"),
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


def _above_chance(share: float, k: int) -> float:
    return (share - 1 / k) / (1 - 1 / k)


def _margin(logits: np.ndarray) -> float:
    return float(np.diff(np.partition(logits, -2, axis=1)[:, -2:]).mean()) + _TINY


def _centred(logits: np.ndarray) -> np.ndarray:
    logits = logits - logits.mean(axis=1, keepdims=True)
    return logits - logits.mean(axis=0)


def _variance(points: np.ndarray) -> float:
    return float(points.var(axis=0).sum()) + _TINY


def _tails(logits: np.ndarray) -> float:
    """A point of a class has one high score and many low ones. Noise has as many of each."""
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
