"""Find the labels that are probably wrong, and class names that are probably typos."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ferryman.classifiers.adaptation.alignment import dimensions_for
from ferryman.classifiers.base import Labelled
from ferryman.classifiers.discriminant import Discriminant
from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import usable_codes
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.stats.calibration import true_class_probabilities, wrong_label_rate
from ferryman.stats.dependence import crossed, means_of, renumbered, share_within
from ferryman.stats.neighbours import NeighbourGraph
from ferryman.stats.vectors import class_means, normalised, row_blocks
from ferryman.stats.whitening import Projection, principal_axes, random_axes

LIKELY, _WORTH_A_LOOK = 0.5, 0.1
_MOST_SCORES, _MOST_FITTED, _MOST_BLENDED, _MOST_DIMENSIONS = 200_000, 20_000, 3_000, 256
_LEAST_WRONG = 0.03  # A few wrong labels are too few to measure a rate from, but still count.
_PROPAGATION = 0.4
_HALF_WAY = 25  # Labels per class. With fewer the plain means count more than the covariance.
_MOST_LISTED = 1_000
_MOST_SCORES_BY_GROUP, _ONE_LABEL_PER_GROUP, _MOST_WRONG = 20_000_000, 0.9, 0.12
_SHORTEST, _MIXED_UP = 4, 0.25


@dataclass(frozen=True)
class LabelScores:
    """For each label, the probability that it is wrong and the class that the others suggest."""

    scores: np.ndarray
    suggested: np.ndarray

    def worst(self, labels: np.ndarray) -> np.ndarray:
        rows = np.flatnonzero((self.suggested != labels) & (self.scores >= _WORTH_A_LOOK))
        return rows[np.argsort(-self.scores[rows], kind="stable")]


def score_labels(
    embeddings: np.ndarray, labels: np.ndarray, groups: np.ndarray | None = None
) -> LabelScores:
    """Score each label by the others. A class of one image is neither scored nor suggested."""
    found = LabelScores(np.zeros(len(labels)), labels.copy())
    rows = np.flatnonzero(np.bincount(labels)[labels] > 1)
    classes, own = np.unique(labels[rows], return_inverse=True)
    if len(classes) < 2:
        return found
    points = _compressed(embeddings[rows], len(classes))
    blended = points
    if len(points) <= _MOST_BLENDED:
        blended = normalised(NeighbourGraph(points, len(classes)).smoothed(points, _PROPAGATION))
    first = _scored(points, blended, own, np.ones(len(own), bool))
    # Wrong labels blur the classes, so the clearest of them are left out of a second round.
    trusted = first.scores < LIKELY
    trusted |= (np.bincount(own, trusted) < 2)[own]
    second = _scored(points, blended, own, trusted)
    if groups is not None:
        second = _across_groups(second, Labelled(points, own, groups[rows]), trusted)
    found.scores[rows], found.suggested[rows] = second.scores, classes[second.suggested]
    return found


def _across_groups(alone: LabelScores, data: Labelled, trusted: np.ndarray) -> LabelScores:
    """Correct the scores by what the other groups say.

    Where a group has one label, as a part has, its images vouch for each other, so only other
    groups can judge it. Where it has many, as a slide has, they may merely not know its look, so
    they can excuse a label but not condemn it.
    """
    points, labels, groups = data.points, data.labels, renumbered(np.asarray(data.groups))
    if len(labels) * (k := labels.max() + 1) > _MOST_SCORES_BY_GROUP:
        return alone
    model = Discriminant(points[trusted], labels[trusted])
    scores = model.group_held_out_scores(points, labels, groups, trusted)
    if not len(rows := np.flatnonzero(~np.isnan(scores[:, 0]))):
        return alone
    scores, labels, cells = scores[rows], labels[rows], crossed(labels[rows], groups[rows])
    one_label = share_within(groups, data.labels) >= _ONE_LABEL_PER_GROUP
    if one_label:
        scores = means_of(scores, cells)[cells]
    some = np.unique(cells, return_index=True)[1] if one_label else np.arange(len(rows))
    some = some[sample_rows(len(some), max(200, _MOST_SCORES // k), 0)]
    wrong, factor = wrong_label_rate(scores[some], labels[some], np.full(k, 1 / k), _LEAST_WRONG)
    posterior = true_class_probabilities(factor * scores, labels, wrong)
    doubt = 1 - posterior[np.arange(len(rows)), labels]
    found = LabelScores(alone.scores.copy(), alone.suggested.copy())
    found.scores[rows] = np.minimum(doubt, alone.scores[rows])
    if one_label:
        # Errors on new groups pass for wrong labels. The more there are, the fewer can be such.
        missed = np.bincount(labels[some], scores[some].argmax(axis=1) != labels[some])
        counts = np.bincount(labels[some])
        miss_rate = float(np.mean(missed[counts > 0] / counts[counts > 0]))
        doubt *= _MOST_WRONG / max(_MOST_WRONG, miss_rate)
        # A label that differs from the rest of its group is shown up by them.
        agrees = 2 * np.bincount(cells)[cells] > np.bincount(groups)[groups[rows]]
        found.scores[rows] = np.where(agrees, doubt, alone.scores[rows])
        found.suggested[rows[agrees]] = scores[agrees].argmax(axis=1)
    return found


def _compressed(embeddings: np.ndarray, k: int) -> np.ndarray:
    units, sketch = normalised(embeddings), random_axes(embeddings.shape[1])
    units = units if sketch is None else units @ sketch
    some = units[sample_rows(len(units), _MOST_FITTED, 0)]
    centre, most = some.mean(axis=0), min(dimensions_for(k), _MOST_DIMENSIONS)
    return Projection(centre, principal_axes(some - centre, most))(units)


def _scored(
    points: np.ndarray, blended: np.ndarray, labels: np.ndarray, trusted: np.ndarray
) -> LabelScores:
    n, k = len(labels), labels.max() + 1
    model = Discriminant(points[trusted], labels[trusted])
    sums = class_means(blended[trusted], labels[trusted], k) * model.counts[:, None]
    means = normalised(sums).astype(blended.dtype)

    def held_out_scores_of(rows: np.ndarray) -> list[np.ndarray]:
        whitened, own, seen = model.whiten(points[rows]), labels[rows], trusted[rows]
        first, second = model.scores(whitened), blended[rows] @ means.T
        first[seen] = model.held_out_scores(whitened[seen], own[seen])
        others = normalised(sums[own] - seen[:, None] * blended[rows])
        second[np.arange(len(rows)), own] = (blended[rows] * others).sum(axis=1)
        return [each - each.mean(axis=1, keepdims=True) for each in (first, second)]

    some = sample_rows(n, max(200, _MOST_SCORES // k), 0)
    weight = n / (n + _HALF_WAY * k)
    weights = np.array([weight, 1 - weight]) / [
        each.std() + 1e-12 for each in held_out_scores_of(some)
    ]
    combined = np.tensordot(weights, held_out_scores_of(some), 1)
    wrong, factor = wrong_label_rate(combined, labels[some], np.full(k, 1 / k), _LEAST_WRONG)
    scores, suggested = np.empty(n), np.empty(n, int)
    for block in row_blocks(n, 8 * k):
        rows = np.arange(n)[block]
        logits = np.tensordot(factor * weights, held_out_scores_of(rows), 1)
        posterior = true_class_probabilities(logits, labels[rows], wrong)
        scores[block] = 1 - posterior[np.arange(len(rows)), labels[rows]]
        suggested[block] = logits.argmax(axis=1)
    return LabelScores(scores, suggested)


@dataclass(frozen=True)
class Suspect:
    """`score` is the estimated probability that `label` is wrong."""

    id: str
    label: str
    suggested: str
    score: float

    @property
    def likely(self) -> bool:
        return self.score >= LIKELY


def review_labels(labelled: Embeddings) -> list[Suspect]:
    """List the suspect labels, the worst first, and warn of a class that is spelt in two ways."""
    labels, names = labelled.labels, labelled.class_names
    scored, counts = (
        score_labels(labelled.embeddings, labels, usable_codes(labelled.samples.groups)),
        np.bincount(labels, minlength=len(names)),
    )
    for pair in one_typo_apart(names):
        rare, common = sorted(pair, key=counts.__getitem__)
        # 'horse' and 'house' are one letter apart too, but their images differ.
        mixed = sum((scored.suggested[labels == a] == b).sum() for a, b in (pair, pair[::-1]))
        if counts[rare] and (counts[rare] == 1 or mixed >= _MIXED_UP * counts[rare]):
            warn(
                f"The classes {names[rare]!r} ({counts[rare]:,}) and {names[common]!r} "
                f"({counts[common]:,}) are one typo apart. If they are one class, spell them alike."
            )
    return [
        Suspect(
            labelled.ids[r], names[labels[r]], names[scored.suggested[r]], scored.scores[r].item()
        )
        for r in scored.worst(labels)[:_MOST_LISTED]
    ]


def one_typo_apart(names: list[str]) -> list[tuple[int, int]]:
    """Positions of names with a letter added, changed or swapped. Numbers tell classes apart."""
    sharing = defaultdict(list)
    for position, name in enumerate(names):
        for shortened, place in _deletions(name.casefold()):
            sharing[shortened].append((position, place))
    pairs = {
        (first, second)
        for found in sharing.values()
        for (first, here), (second, there) in combinations(found, 2)
        if names[first].casefold() != names[second].casefold()
        and (min(here, there) < 0 or abs(here - there) <= 1)
    }
    return sorted(pairs)


def _deletions(name: str) -> Iterator[tuple[str, int]]:
    yield name, -1
    for place, letter in enumerate(name if len(name) >= _SHORTEST else ""):
        # A letter that stands alone, as in grade_a, is there to tell classes apart.
        in_a_word = name[max(0, place - 1) : place].isalpha() or name[place + 1 :][:1].isalpha()
        if letter.isalpha() and in_a_word:
            yield name[:place] + name[place + 1 :], place
