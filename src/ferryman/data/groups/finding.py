"""Choose the grouping that the embeddings support, unless the user has stated one."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import listed
from ferryman.core.groups import AUTO, FEWEST_GROUPS, NONE, SIMILARITY, Groups
from ferryman.core.samples import Samples, sample_rows
from ferryman.core.warnings import warn
from ferryman.data.groups.rules import (
    Rule,
    names_a_source,
    names_splits,
    offered_rules,
    stated_rule,
)
from ferryman.stats.dependence import (
    Dependence,
    crossed,
    dependence,
    means_of,
    nested_dependence,
    renumbered,
    share_within,
)
from ferryman.stats.duplicates import duplicate_groups, similar_groups
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised
from ferryman.stats.whitening import whitening_projection

_MOST_LABELLED, _MOST_UNLABELLED, _MOST_WHITENED, _DIMENSIONS = 50_000, 2_000, 2_000, 64
_LEAST_CORRELATION, _CLEAR = 0.02, 4.0  # The second is in standard errors.
_USUAL_CORRELATION = 0.08  # Among the tiles of a slide.
_NESTED, _HOLDS_THE_VIEWS = 0.98, 0.3  # Similarity joins some objects, so it cannot be stricter.
_MOST_OF_A_CLASS, _ALL_OF_A_CLASS = 0.8, 0.95
_FEWER_THAN_DUPLICATES = 0.75


def check_groups(option: str, samples: Samples, name: str) -> None:
    """Refuse a wrong `--groups` before any image is embedded."""
    if option not in (AUTO, NONE):
        stated_rule(option, samples, name)


def grouped(data: Embeddings, option: str, like: Groups | None = None) -> Embeddings:
    """`data` with the groups that `--groups` asks for.

    `like` are those of another input. Their rule then applies wherever it finds anything.
    """
    if like and like.rule and (Rule(like.rule, like.by).values(data.samples) != "").any():
        return data.with_groups(Rule(like.rule, like.by).groups(data.samples))
    if option == NONE:
        return data.with_groups(None)
    if option == AUTO or like:
        return data.with_groups(find_groups(data))
    return data.with_groups(stated_rule(option, data.samples, data.name).groups(data.samples))


def grouped_for_probing(
    sets: list[Embeddings], option: str, earlier: list[Embeddings]
) -> list[Embeddings]:
    """A training set and perhaps a test set. Another encoder keeps the `earlier` groups."""
    if [each.ids for each in sets] == [each.ids for each in earlier]:
        return [new.with_groups(old.samples.groups) for new, old in zip(sets, earlier, strict=True)]
    train = grouped(sets[0], option)
    groups = train.samples.groups
    if len(sets) == 1:
        if groups and groups.grouping.too_few:
            warn(
                f"{train.name} has only {groups.grouping}, so none can be held out. The accuracies "
                "are for more images from the same ones, and may be far lower on new groups."
            )
        return [train]
    test = grouped(sets[1], option, groups) if groups or option == AUTO else sets[1]
    theirs = test.samples.groups
    if groups and theirs and groups.rule and groups.rule == theirs.rule:
        shared = {*groups.names[groups.codes]} & {*theirs.names[theirs.codes]} - {*test.ids}
        if shared:
            warn(
                f"{test.name} shares the groups {listed(sorted(shared), 3)} with {train.name}, so "
                "the accuracy may be lower on new groups."
            )
    return [train, test]


@dataclass(frozen=True)
class _Candidate:
    """`codes` are those of the rows that serve as evidence. `n` counts the labelled groups."""

    rule: Rule
    codes: np.ndarray
    n: int
    is_source: bool
    dependence: Dependence

    @property
    def is_supported(self) -> bool:
        """A column called `slide` needs no proof, as long as the images do not refute it."""
        found = self.dependence
        plausible = found.correlation + 2 * found.error > _USUAL_CORRELATION
        return _is_clear(found) or (self.is_source and plausible)

    @property
    def preference(self) -> tuple[bool, bool, float]:
        return _is_clear(self.dependence), self.is_source, self.dependence.correlation


def find_groups(data: Embeddings) -> Groups | None:
    data = data.unrefined
    known, rng = data.samples.targets.known, np.random.default_rng(0)
    labelled, others = np.flatnonzero(known), np.flatnonzero(~known)
    labelled = labelled[sample_rows(len(labelled), _MOST_LABELLED, rng)]
    others = others[sample_rows(len(others), _MOST_UNLABELLED, rng)]
    evidence = _Evidence(data, np.append(labelled, others), len(labelled))
    candidates, views = evidence.candidates(), None
    if len(labelled):
        views = similar_groups(data.embeddings[labelled], data.labels[labelled])
    if views is not None:  # Holding out one exposure would leave its object in the training set.
        candidates = [
            each
            for each in candidates
            if share_within(views, each.codes[: len(views)]) >= _HOLDS_THE_VIEWS
        ]
    enough = [each for each in candidates if each.n >= FEWEST_GROUPS]
    if supported := [each for each in enough if each.is_supported]:
        best = max(supported, key=lambda each: each.preference)
        return evidence.coarsest(best, enough).rule.groups(data.samples)
    if too_few := [each for each in candidates if each.is_source and each.is_supported]:
        return too_few[0].rule.groups(data.samples)
    return None if views is None else _by_similarity(data, labelled, views)


class _Evidence:
    """The `rows` of the data that the choice rests on, of which the first have labels."""

    def __init__(self, data: Embeddings, rows: np.ndarray, n_labelled: int) -> None:
        self._data, self._rows, self._samples = data, rows, data.samples.take(rows)
        self._labels = renumbered(self._samples.targets.labels[:n_labelled])

    def candidates(self) -> list[_Candidate]:
        found, seen, n_labelled = [], set[tuple[bool, bytes]](), len(self._labels)
        for rule in offered_rules(self._samples):
            groups = rule.groups(self._samples)
            codes, counted = groups.codes, groups.take(np.arange(n_labelled or len(self._rows)))
            is_source = names_a_source(counted)
            if len(groups.names) == len(codes) or (key := (is_source, codes.tobytes())) in seen:
                continue
            seen.add(key)
            if names_splits(counted) or self._restates_the_class(counted.codes, is_source):
                continue
            shared = np.flatnonzero(np.bincount(codes)[codes] > 1)
            mostly_alone = (shared < len(counted.codes)).sum() < len(counted.codes) / 2
            if mostly_alone and not is_source:
                continue
            measured = dependence(self._points[shared], self._classes[shared], codes[shared])
            found.append(_Candidate(rule, codes, counted.grouping.n, is_source, measured))
        return found

    def coarsest(self, best: _Candidate, others: list[_Candidate]) -> _Candidate:
        """Go up from scenes to areas, if the scenes of an area are alike too."""
        for other in sorted(others, key=lambda each: -each.n):
            if other.n >= best.n or share_within(best.codes, other.codes) < _NESTED:
                continue
            beyond = nested_dependence(self._points, self._classes, best.codes, other.codes)
            # A name such as tumour_slide3 splits a slide by its classes, and by nothing else.
            labels, n = self._labels, len(self._labels)
            cells = (crossed(labels, each.codes[:n]).max(initial=0) for each in (best, other))
            if _is_clear(beyond) or (n and len({*cells}) == 1):
                best = other
        return best

    def _restates_the_class(self, codes: np.ndarray, is_source: bool) -> bool:
        """Whether many classes lie in one group each, apart from some wrong labels."""
        labels = self._labels
        if not len(labels) or codes.min() == codes.max():
            return False
        cells, sizes = crossed(labels, codes), np.bincount(labels)
        counts = np.bincount(cells)[cells]
        tied = counts >= (_ALL_OF_A_CLASS if is_source else _MOST_OF_A_CLASS) * sizes[labels]
        if not is_source:
            tied |= 2 * counts > np.maximum(sizes[labels], np.bincount(codes)[codes])
        is_tied = (np.bincount(labels, tied) > 0)[sizes > 1]
        return not len(is_tied) or bool(is_tied.all() if is_source else is_tied.mean() >= 0.5)

    @cached_property
    def _points(self) -> np.ndarray:
        units = normalised(self._data.embeddings[self._rows])
        some = units[:: 1 + len(units) // _MOST_WHITENED]
        return whitening_projection(some, _DIMENSIONS)(units)

    @cached_property
    def _classes(self) -> np.ndarray:
        """An image without a label gets the class with the nearest mean."""
        labels, points = self._labels, self._points
        if not len(labels):
            return np.zeros(len(points), int)
        means = means_of(points[: len(labels)], labels)
        return np.append(labels, nearest(points[len(labels) :], means, 1)[1][:, 0])


def _is_clear(found: Dependence) -> bool:
    return found.correlation > max(_LEAST_CORRELATION, _CLEAR * found.error)


def _by_similarity(data: Embeddings, labelled: np.ndarray, views: np.ndarray) -> Groups | None:
    """None if the views are just near duplicates, which are held out together in any case."""
    duplicates = duplicate_groups(data.embeddings[labelled], data.labels[labelled])
    if len(np.unique(views)) > _FEWER_THAN_DUPLICATES * len(np.unique(duplicates)):
        return None
    codes = np.arange(len(data))
    codes[labelled] = labelled[views]
    return Groups(SIMILARITY, codes, np.array(data.ids, object))
