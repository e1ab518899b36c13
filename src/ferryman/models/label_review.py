"""What looks wrong in the labels that a classifier is fitted on."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from ferryman.classifiers.label_noise import LIKELY, doubt
from ferryman.core.embeddings import Embeddings
from ferryman.core.warnings import warn

_MOST_LISTED = 1_000
_SHORTEST, _MIXED_UP = 4, 0.25


@dataclass(frozen=True)
class Suspect:
    """`score` is the estimated chance that `label` is wrong."""

    id: str
    label: str
    suggested: str
    score: float

    @property
    def likely(self) -> bool:
        return self.score >= LIKELY


def review_labels(labelled: Embeddings) -> list[Suspect]:
    """The worst first. It also warns of classes that seem to be one, spelt in two ways."""
    labels, names = labelled.labels, labelled.class_names
    doubts, counts = doubt(labelled.embeddings, labels), np.bincount(labels, minlength=len(names))
    for pair in one_typo_apart(names):
        rare, common = sorted(pair, key=counts.__getitem__)
        # 'horse' and 'house' are one letter apart too, but their images differ.
        mixed = sum((doubts.suggested[labels == a] == b).sum() for a, b in (pair, pair[::-1]))
        if counts[rare] and (counts[rare] == 1 or mixed >= _MIXED_UP * counts[rare]):
            warn(
                f"The classes {names[rare]!r} ({counts[rare]:,}) and {names[common]!r} "
                f"({counts[common]:,}) are one typo apart. If they are one class, spell them alike."
            )
    return [
        Suspect(
            labelled.ids[r], names[labels[r]], names[doubts.suggested[r]], doubts.scores[r].item()
        )
        for r in doubts.worst(labels)[:_MOST_LISTED]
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
