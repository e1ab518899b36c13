"""Cross-validation folds that do not depend on what the classes are called."""

import numpy as np


def stratified_folds(
    labels: np.ndarray, count: int, rng: np.random.Generator, most: int | None = None
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of training and held-out rows. Every class is in every training set.

    So a class of one row is never held out. About `most` rows are used, if that is given.
    """
    rank, size = _ranks(labels, rng)
    used = rank < np.maximum(count, size * (most or len(labels)) / len(labels))
    fold = np.where(size > 1, rank % count, -1)
    return [
        (np.flatnonzero(used & (fold != held)), np.flatnonzero(used & (fold == held)))
        for held in range(count)
        if (fold == held).any()
    ]


def sample_every_class(labels: np.ndarray, most: int, rng: np.random.Generator) -> np.ndarray:
    """About `most` rows in their order, with the classes' shares, and ten of each if possible."""
    rank, size = _ranks(labels, rng)
    return np.flatnonzero(rank < np.maximum(10, size * most / len(labels)))


def _ranks(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a random order of its class, and the size of that class."""
    order = rng.permutation(len(labels))
    grouped = order[np.argsort(labels[order], kind="stable")]
    rank = np.empty(len(labels), np.int64)
    rank[grouped] = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    return rank, np.bincount(labels)[labels]
