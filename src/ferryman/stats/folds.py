"""Cross-validation folds that do not depend on what the classes are called."""

import numpy as np

from ferryman.stats.duplicates import duplicate_groups


def stratified_folds(
    labels: np.ndarray,
    count: int,
    rng: np.random.Generator,
    most: int | None = None,
    points: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of training and held-out rows. Every class is in every training set.

    So a class of one row is never held out. About `most` rows are used, if that is given.
    Near duplicates among `points` share a fold, and count as one row.
    """
    rank, size = _ranks(labels, rng)
    used = np.flatnonzero(rank < np.maximum(count, size * (most or len(labels)) / len(labels)))
    labels, rank = labels[used], rank[used]
    groups = np.arange(len(used))
    if points is not None and len(used):
        groups = duplicate_groups(points[used], labels)
    leaders, members = np.unique(groups, return_inverse=True)
    place, n_groups = _places(labels[leaders], np.argsort(rank[leaders], kind="stable"))
    fold = np.where(n_groups > 1, place % count, -1)[members]
    return [(used[fold != held], used[fold == held]) for held in range(count) if held in fold]


def sample_every_class(labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """About `most` rows in their order, in the classes' proportions, and ten of each if it can."""
    rank, size = _ranks(labels, rng)
    return np.flatnonzero(rank < np.maximum(10, size * most / len(labels)))


def _ranks(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a random order of its class, and the size of that class."""
    return _places(labels, rng.permutation(len(labels)))


def _places(labels: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grouped = order[np.argsort(labels[order], kind="stable")]
    rank = np.empty(len(labels), np.int64)
    rank[grouped] = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    return rank, np.bincount(labels)[labels]
