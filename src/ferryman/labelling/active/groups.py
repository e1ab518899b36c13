"""Images that belong together: to confirm at once, or to name as a new class."""

from collections.abc import Mapping

import numpy as np
from sklearn.cluster import MiniBatchKMeans

from ferryman.labelling.active.learner import Learnt
from ferryman.labelling.active.space import Space
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import class_means, normalised, rows_by_class

SIZE = 24
_MOST_CLUSTERS, _FEWEST = 80, 4
_APART = 0.7


class Clusters:
    """Of the sample. Each has its `members`, the most typical first."""

    def __init__(self, space: Space) -> None:
        self._space, points = space, space.blended
        count = int(np.clip(len(points) // SIZE, 1, _MOST_CLUSTERS))
        count = min(max(count, min(8, len(points) // _FEWEST)), len(np.unique(points, axis=0)))
        found = MiniBatchKMeans(count, n_init=3, random_state=space.seed).fit_predict(points)
        centres = normalised(class_means(space.sampled, found, count)).astype(np.float32)
        groups = zip(rows_by_class(found, count), centres, strict=True)
        kept = [(rows, centre) for rows, centre in groups if len(rows)]
        self._centres = np.array([centre for _, centre in kept])
        self.members = [space.sample[r[np.argsort(-space.sampled[r] @ c)]] for r, c in kept]

    def alike(self, learnt: Learnt | None, free: np.ndarray) -> list[tuple[np.ndarray, str | None]]:
        """Groups that get one answer, with that answer. The surest large ones come first."""
        found = []
        for rows in (rows[free[rows]] for rows in self.members if free[rows].any()):
            name, worth = None, float(len(rows))
            if learnt:
                answers, chances = learnt.answers(self._space.points[rows])
                names, counts = np.unique(answers, return_counts=True)
                name = names[counts.argmax()]
                rows, worth = rows[answers == name], chances[answers == name][:SIZE].sum()
            found.append((worth, rows[:SIZE], name))
        return [(rows, name) for _, rows, name in sorted(found, key=lambda each: -each[0])]

    def unclaimed(self, labels: Mapping[int, str], free: np.ndarray) -> list[np.ndarray]:
        """Groups that hold no labelled image, and lie further from all than their members do."""
        points, found = self._space.points, []
        reach = np.zeros(len(self._centres))
        if labels:
            reach = 1 - nearest(self._centres, points[[*labels]], 1)[0][:, 0] ** 2 / 2
        for rows, centre, closest in zip(self.members, self._centres, reach, strict=True):
            core = rows[: max(_FEWEST, 2 * len(rows) // 3)]
            ratio = closest / max(1e-6, float(np.median(points[core] @ centre)))
            core = core[free[core]]
            if ratio < _APART and len(core) >= _FEWEST:
                found.append((ratio, core[:SIZE]))
        return [rows for _, rows in sorted(found, key=lambda each: each[0])]
