"""The shift paper's bounds in their corrected forms, and our bound on the target error.

The supervised losses that they bound are computed here too.
"""

from collections.abc import Callable, Iterator
from typing import TypedDict, cast

import numpy as np

from ferryman.core.results import finite
from ferryman.stats.transport import drop, euclidean_cost
from ferryman.stats.vectors import norms
from ferryman.theory.geometry import SourceGeometry
from ferryman.theory.losses import (
    LOSSES,
    Expectation,
    MarginLoss,
    draw_tuples,
    task_loss,
    unsupervised_losses,
)
from ferryman.theory.points import LabelledPoints, shared_classes

# The largest mean of |v| / σ, given that P(|v| ≥ t) ≤ 2 exp(−t²/2σ²).
_MEAN_OVER_SUBGAUSSIAN_WIDTH = 1.78
# For each shared class, the margins of its source points and of its target points.
Margins = dict[int, tuple[np.ndarray, np.ndarray]]


class LossFigures(TypedDict, total=False):
    """The figures of one loss. Those from `sup_loss_moved_means` on need the target's labels."""

    un_loss: float | None
    un_loss_diff: float | None
    un_loss_same: float | None
    un_loss_k: float | None
    un_loss_diff_k: float | None
    task_loss: float | None
    source_bound: float | None
    collision_bound: float | None
    task_bound: float | None
    sup_loss_source: float | None
    standard_errors: dict[str, float | None]
    sup_loss_moved_means: float | None
    sup_loss_target: float | None
    sup_loss_target_refit: float | None
    target_loss_bound: float | None
    bias: float | None
    bias_sup: float | None
    bias_bound: float | None
    bias_bound_subgaussian: float | None
    lemma_bound: float | None


_WITHOUT_TARGET = LossFigures(
    sup_loss_moved_means=None,
    sup_loss_target=None,
    sup_loss_target_refit=None,
    target_loss_bound=None,
    bias=None,
    bias_sup=None,
    bias_bound=None,
    bias_bound_subgaussian=None,
    lemma_bound=None,
)


def source_losses(
    source: LabelledPoints, geometry: SourceGeometry, negatives: int, seed: int
) -> dict[str, LossFigures]:
    """For each loss, the figures that need no target, with the standard errors of sampled ones."""
    single, several = (draw_tuples(source, k, seed) for k in (1, negatives))
    tau, tau_k, tau_0 = geometry.tau, geometry.tau_k, geometry.tau_0
    result = {}
    for name, loss in LOSSES.items():
        measured = unsupervised_losses(single, several, loss, tau)
        measured["task_loss"] = task_loss(source, source.means, loss, negatives, seed)
        collision = loss.lipschitz / np.sqrt(2) * geometry.intra_class_deviation * tau
        # Each bound is an affine function of one contrastive loss.
        for bound, base, factor, added in (
            ("source_bound", "un_loss", 1 / (1 - tau), -tau / (1 - tau)),
            ("collision_bound", "un_loss_diff", 1, collision / (1 - tau)),
            (
                "task_bound",
                "un_loss_diff_k",
                (1 - tau_0) / (1 - tau_k),
                negatives * collision / (1 - tau_k),
            ),
        ):
            value, error = measured[base]
            measured[bound] = Expectation(factor * value + added, factor * error)
        figures = cast(LossFigures, {key: finite(value) for key, (value, _) in measured.items()})
        figures["sup_loss_source"] = finite(_supervised_loss(source, source, source.means, loss))
        figures["standard_errors"] = {key: finite(e) for key, (_, e) in measured.items() if e}
        result[name] = figures | _WITHOUT_TARGET
    return result


def pair_losses(
    source: LabelledPoints, target: LabelledPoints, known: dict[str, LossFigures]
) -> dict[str, LossFigures]:
    """`known` with the target's figures added. Every source class must be in the target."""
    moves = (source.means - target.means)[source.classes]
    largest_move, radius = norms(moves).max(), max(source.radius, target.radius)
    width = _subgaussian_width(source, source.means - target.means)
    mean_drop = _weighted(
        source, lambda c: drop(*(_score_gaps(s, source, source.means, c) for s in (source, target)))
    )
    result = {}
    for name, loss in LOSSES.items():
        gradient = _gradient(source, target.means, loss)
        bias = float((gradient * moves).sum())
        scale = 2 * loss.lipschitz * largest_move
        bound, on_source = known[name]["source_bound"], known[name]["sup_loss_source"]
        result[name] = known[name] | LossFigures(
            sup_loss_moved_means=finite(_supervised_loss(source, source, target.means, loss)),
            sup_loss_target=finite(_supervised_loss(target, source, source.means, loss)),
            sup_loss_target_refit=finite(_supervised_loss(target, source, target.means, loss)),
            bias=finite(bias),
            bias_sup=finite(largest_move * norms(gradient).sum()),
            bias_bound=finite(scale * radius),
            bias_bound_subgaussian=finite(scale * width * _MEAN_OVER_SUBGAUSSIAN_WIDTH),
            lemma_bound=None if bound is None else finite(bound - bias),
            target_loss_bound=None
            if on_source is None
            else finite(on_source + loss.lipschitz * mean_drop),
        )
    return result


def _pair_weights(source: LabelledPoints) -> Iterator[tuple[int, np.ndarray]]:
    """Each source class c, with its weights w_cj over the source classes j."""
    priors = source.priors[source.classes]
    for position, label in enumerate(source.classes):
        weights = priors[position] * priors / (1 - priors @ priors)
        weights[position] = 0
        yield label, weights


def _weighted(source: LabelledPoints, against_each: Callable[[int], np.ndarray]) -> float:
    """Σ w_cj · `against_each`(c)[j], over the pairs of different source classes."""
    return float(sum(weights @ against_each(label) for label, weights in _pair_weights(source)))


def _score_gaps(
    data: LabelledPoints, source: LabelledPoints, rows: np.ndarray, label: int
) -> np.ndarray:
    """z·(row_c − row_j) for each point z of class c in `data`, and each source class j."""
    products = data.of_class(label) @ rows.T
    return products[:, [label]] - products[:, source.classes]


def _supervised_loss(
    data: LabelledPoints, source: LabelledPoints, rows: np.ndarray, loss: MarginLoss
) -> float:
    """S(data, rows): the pairwise loss on `data` of the linear classifier with these `rows`."""
    return _weighted(
        source, lambda c: loss.value(_score_gaps(data, source, rows, c)[..., None]).mean(axis=0)
    )


def _gradient(source: LabelledPoints, rows: np.ndarray, loss: MarginLoss) -> np.ndarray:
    """The gradient of S(source, ·) at `rows`, with one row per source class."""
    gradient = np.zeros((len(source.classes), rows.shape[1]))
    for position, (label, weights) in enumerate(_pair_weights(source)):
        slopes = loss.slope(_score_gaps(source, source, rows, label)) * weights
        pulls = slopes.T @ source.of_class(label) / len(slopes)
        gradient -= pulls
        gradient[position] += pulls.sum(axis=0)
    return gradient


def _subgaussian_width(source: LabelledPoints, moves: np.ndarray) -> float:
    """The least σ with P(|v| ≥ t) ≤ 2 exp(−t²/2σ²), for v any class along any δ_c − δ_j."""
    widest = 0.0
    for label in source.classes:
        lengths = euclidean_cost(moves[[label]], moves[source.classes])
        along = np.abs(_score_gaps(source, source, moves, label)) / np.where(
            lengths, lengths, np.inf
        )
        tail = np.arange(len(along), 0, -1)[:, None] / len(along)
        widest = max(widest, float((np.sort(along, axis=0) / np.sqrt(2 * np.log(2 / tail))).max()))
    return widest


def class_margins(source: LabelledPoints, target: LabelledPoints) -> Margins:
    """Each point's distance to the nearest boundary of its class, or 0 if it is misclassified.

    The boundaries are those of the dot-product classifier with the source's class means.
    """
    margins, means, squares = {}, source.means, np.square(source.means).sum(axis=1)
    for label in shared_classes(source, target):
        others = source.classes[source.classes != label]
        lengths = np.sqrt(
            (squares[others] + squares[label] - 2 * (means @ means[label])[others]).clip(0)
        )
        # Two classes with the same mean have no boundary, so their margins are 0.
        lengths[lengths**2 <= 1e-13 * (squares[others] + squares[label])] = np.inf
        products = (data.of_class(label) @ means.T for data in (source, target))
        before, after = (
            ((each[:, [label]] - each[:, others]) / lengths).min(axis=1).clip(0)
            for each in products
        )
        margins[int(label)] = before, after
    return margins


def margin_drops(margins: Margins) -> dict[int, float]:
    """How far each class's target margins lie below its source margins."""
    return {label: float(drop(*pair)) for label, pair in margins.items()}


def error_bound(margins: Margins, drops: dict[int, float], target_priors: np.ndarray) -> float:
    """An upper bound on the target error of the dot-product classifier with the source's means.

    `drops` are the margin drops, or anything larger, such as each class's W1. Every point of a
    novel class counts as an error.
    """
    surely_right = sum(
        target_priors[label] * (1 - _class_bound(before, drops[label]))
        for label, (before, _) in margins.items()
    )
    return float(np.clip(1 - surely_right, 0, 1))


def _class_bound(margins: np.ndarray, margin_drop: float) -> float:
    """The least ramp loss + `margin_drop`/γ, for γ among the positive source `margins`."""
    ordered = np.sort(margins)
    usable = ordered > 0
    gammas = ordered[usable]
    at_or_below = np.arange(1, len(ordered) + 1)[usable]
    ramp = (at_or_below - ordered.cumsum()[usable] / gammas) / len(ordered)
    return float(np.min(ramp + margin_drop / gammas, initial=1.0))
