"""Cross-validation folds that do not depend on what the classes are called."""

from collections.abc import Iterator

import numpy as np

from ferryman.stats.dependence import renumbered
from ferryman.stats.duplicates import duplicate_groups

_MOST_GROUP_FOLDS, _QUICK_TO_FIT = 10, 2_000


def stratified_folds(
    labels: np.ndarray,
    count: int,
    rng: np.random.Generator,
    most: int | None = None,
    points: np.ndarray | None = None,
    groups: np.ndarray | None = None,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Pairs of training and held-out rows. Every class is in every training set.

    So a class of one row is never held out. About `most` rows are used, if that is given.
    Near duplicates among `points` share a fold, and count as one row.

    With `groups`, whole groups are held out instead, and a class that lies in one fold is neither
    trained on nor held out in it. Nor is a near duplicate of a training row held out.
    """
    rank, size = _ranks(labels, rng)
    used = np.flatnonzero(rank < np.maximum(count, size * (most or len(labels)) / len(labels)))
    labels, rank = labels[used], rank[used]
    copies = np.arange(len(used))
    if points is not None and len(used):
        copies = duplicate_groups(points[used], labels)
    if groups is not None:
        folds = _group_folds(labels, renumbered(groups[used]), count, rng)
        unseen = ((train, held[~np.isin(copies[held], copies[train])]) for train, held in folds)
        return [(used[train], used[held]) for train, held in unseen if len(held)]
    leaders, members = np.unique(copies, return_inverse=True)
    place, n_groups = _places(labels[leaders], np.argsort(rank[leaders], kind="stable"))
    fold = np.where(n_groups > 1, place % count, -1)[members]
    return [(used[fold != held], used[fold == held]) for held in range(count) if held in fold]


def _group_folds(
    labels: np.ndarray, groups: np.ndarray, count: int, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A model that lacks a fifth of its groups is clearly worse, so it takes more folds."""
    n_groups = groups.max() + 1
    if n_groups <= _MOST_GROUP_FOLDS or len(labels) <= _QUICK_TO_FIT:
        count = min(n_groups, max(count, _MOST_GROUP_FOLDS))
    # Groups are dealt out by their rarest class, which spreads every class over the folds.
    first_rows = np.unique(labels, return_index=True)[1][renumbered(labels)]
    rarest = np.full(n_groups, np.inf)
    np.minimum.at(rarest, groups, np.bincount(labels)[labels] + first_rows / len(labels))
    order = rng.permutation(n_groups)
    fold = np.argsort(order[np.argsort(rarest[order], kind="stable")])[groups] % count
    for number in range(count):
        train = np.flatnonzero(fold != number)
        held = np.flatnonzero((fold == number) & np.isin(labels, labels[train]))
        if len(np.unique(labels[train])) > 1:
            yield train, held


def sample_every_class(
    labels: np.ndarray, most: int, rng: np.random.Generator, fewest: int = 10
) -> np.ndarray:
    """About `most` rows in order, in the classes' proportions, and `fewest` of each if it can."""
    rank, size = _ranks(labels, rng)
    return np.flatnonzero(rank < np.maximum(fewest, size * most / len(labels)))


def _ranks(labels: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a random order of its class, and the size of that class."""
    return _places(labels, rng.permutation(len(labels)))


def _places(labels: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    grouped = order[np.argsort(labels[order], kind="stable")]
    rank = np.empty(len(labels), np.int64)
    rank[grouped] = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    return rank, np.bincount(labels)[labels]
