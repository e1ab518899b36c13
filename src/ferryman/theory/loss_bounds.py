"""The shift paper's supervised losses, and its bounds in their corrected forms."""

from collections.abc import Callable, Iterator
from typing import cast

import numpy as np

from ferryman.stats.transport import drop, euclidean_cost
from ferryman.stats.vectors import norms
from ferryman.theory.figures import LossFigures, finite
from ferryman.theory.geometry import SourceGeometry
from ferryman.theory.margin_losses import (
    LOSSES,
    Expectation,
    MarginLoss,
    draw_tuples,
    task_loss,
    unsupervised_losses,
)
from ferryman.theory.side import Side

# The largest mean of |v| / σ, given that P(|v| ≥ t) ≤ 2 exp(−t²/2σ²).
_MEAN_OVER_SUBGAUSSIAN_WIDTH = 1.78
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
    source: Side, geometry: SourceGeometry, negatives: int, seed: int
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
    source: Side, target: Side, known: dict[str, LossFigures]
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


def _pair_weights(source: Side) -> Iterator[tuple[int, np.ndarray]]:
    """Each source class c, with its weights w_cj over the source classes j."""
    priors = source.shares[source.classes]
    for position, label in enumerate(source.classes):
        weights = priors[position] * priors / (1 - priors @ priors)
        weights[position] = 0
        yield label, weights


def _weighted(source: Side, against_each: Callable[[int], np.ndarray]) -> float:
    """Σ w_cj · `against_each`(c)[j], over the pairs of different source classes."""
    return float(sum(weights @ against_each(label) for label, weights in _pair_weights(source)))


def _score_gaps(data: Side, source: Side, rows: np.ndarray, label: int) -> np.ndarray:
    """z·(row_c − row_j) for each point z of class c in `data`, and each source class j."""
    products = data.of(label) @ rows.T
    return products[:, [label]] - products[:, source.classes]


def _supervised_loss(data: Side, source: Side, rows: np.ndarray, loss: MarginLoss) -> float:
    """S(data, rows): the pairwise loss on `data` of the linear classifier with these `rows`."""
    return _weighted(
        source, lambda c: loss.value(_score_gaps(data, source, rows, c)[..., None]).mean(axis=0)
    )


def _gradient(source: Side, rows: np.ndarray, loss: MarginLoss) -> np.ndarray:
    """The gradient of S(source, ·) at `rows`, with one row per source class."""
    gradient = np.zeros((len(source.classes), rows.shape[1]))
    for position, (label, weights) in enumerate(_pair_weights(source)):
        slopes = loss.slope(_score_gaps(source, source, rows, label)) * weights
        pulls = slopes.T @ source.of(label) / len(slopes)
        gradient -= pulls
        gradient[position] += pulls.sum(axis=0)
    return gradient


def _subgaussian_width(source: Side, moves: np.ndarray) -> float:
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
