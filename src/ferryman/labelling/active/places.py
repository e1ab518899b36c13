"""Which place on the scenes to ask about next."""

import numpy as np

from ferryman.classifiers.selection import greedy_design
from ferryman.classifiers.semi_supervised import WhitenedSpace
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised

# benchmarks/maps/tuning.py compares these with simpler rules.
_EXPLORING, _EXPLORE_EVERY = 20, 5
_CANDIDATES, _NOISE = 800, 0.15
_FIRST_RANDOM, _RANDOM_EVERY = 80, 2


class Places:
    """Proposes rows of a pool of random places, whose `features` are given.

    A useful place is typical of a class that has few labels, but in doubt. Some proposals ignore
    the classes and only cover the scenes, which is how a class without any label is found.
    """

    def __init__(self, features: np.ndarray, seed: int) -> None:
        self._unit, self._seed = normalised(features), seed
        self._points = WhitenedSpace(features, seed).smoothed
        self._order = np.random.default_rng(seed).permutation(len(features))

    @staticmethod
    def is_time_to_measure(n_labelled: int, n_measuring: int) -> bool:
        """The first labels all teach. After those, every second is at a random place."""
        return n_labelled >= _FIRST_RANDOM + _RANDOM_EVERY * n_measuring

    def random(self, free: np.ndarray) -> int | None:
        return next(iter(self._order[free[self._order]].tolist()), None)

    def useful(
        self,
        labelled: np.ndarray,
        labels: np.ndarray,
        probabilities: np.ndarray | None,
        free: np.ndarray,
        skipped: list[int],
    ) -> int | None:
        """`labelled` are the features of the labelled points, and `probabilities` the pool's."""
        n, rows, doubt = len(labels), np.flatnonzero(free), np.ones(len(free), np.float32)
        if not len(rows):
            return None
        if probabilities is not None and n >= _EXPLORING and n % _EXPLORE_EVERY:
            second, first = np.partition(probabilities, -2, axis=1)[:, -2:].T
            doubt, counts = 1 - (first - second), np.bincount(labels)
            # In turns, so that a class which is never found again does not take every proposal.
            wanted = np.argsort(counts, kind="stable")[(n + len(skipped)) % 2]
            own = rows[probabilities[rows].argmax(axis=1) == wanted]
            rows = own if len(own) > 2 else rows[np.argsort(-probabilities[rows, wanted])[:100]]
        rows = np.random.default_rng([self._seed, n]).permutation(rows)[:_CANDIDATES]
        like = nearest(normalised(labelled), self._unit, 1)[1][:, 0].tolist() if n else []
        points, known = self._points[rows], self._points[[*like, *skipped]]
        moments, worth = (points.T * doubt[rows]) @ points, np.sqrt(doubt[rows] + 1e-6)
        return int(rows[greedy_design(points, known, moments, 1, _NOISE, lambda _: worth)[0]])
