"""Images that belong together: clusters to label at once, and a flat map of all images."""

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.manifold import TSNE

from ferryman.core.samples import sample_rows
from ferryman.labelling.active.coverage import Coverage
from ferryman.labelling.active.pool import Pool, PoolClassifier
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import class_means, normalised, rows_by_class

SIZE = 24
_MOST_CLUSTERS, _FEWEST = 80, 4
_LANDMARKS, _FEWEST_FOR_TSNE = 2_000, 10


class Clusters:
    """Of the sample. Each has its `members`, the most typical first."""

    def __init__(self, pool: Pool) -> None:
        self._pool, points = pool, pool.smoothed
        count = int(np.clip(len(points) // SIZE, 1, _MOST_CLUSTERS))
        count = min(max(count, min(8, len(points) // _FEWEST)), len(np.unique(points, axis=0)))
        found = MiniBatchKMeans(count, n_init=3, random_state=pool.seed).fit_predict(points)
        centres = normalised(class_means(pool.sampled, found, count)).astype(np.float32)
        groups = zip(rows_by_class(found, count), centres, strict=True)
        kept = [(rows, centre) for rows, centre in groups if len(rows)]
        self.members = [pool.sample[r[np.argsort(-pool.sampled[r] @ c)]] for r, c in kept]

    def alike(
        self, classifier: PoolClassifier | None, coverage: Coverage, free: np.ndarray
    ) -> list[tuple[np.ndarray, str | None]]:
        """Groups with one predicted class, and that class. Large, confident ones come first.

        Images with few labels nearby get no class, since they may be of a new one.
        """
        found = []
        for rows in (rows[free[rows]] for rows in self.members if free[rows].any()):
            name, worth = None, -1 / len(rows)
            if classifier:
                predicted, probabilities = classifier.predict(self._pool.points[rows])
                names, counts = np.unique(predicted, return_counts=True)
                agree = predicted == names[counts.argmax()]
                covered = agree & ~coverage.is_sparse(rows)
                if 2 * covered.sum() > agree.sum():
                    rows, name = rows[covered], names[counts.argmax()]
                    worth = probabilities[covered][:SIZE].sum()
            found.append((worth, rows[:SIZE], name))
        return [(rows, name) for _, rows, name in sorted(found, key=lambda each: -each[0])]


def lay_out(pool: Pool) -> np.ndarray:
    """Places in the unit square. t-SNE places a sample, and each other image joins its nearest."""
    rng, rows = np.random.default_rng(pool.seed), sample_rows(len(pool), _LANDMARKS, pool.seed)
    points = pool.points[rows]
    if len(rows) < _FEWEST_FOR_TSNE or min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return rng.random((len(pool), 2))
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=pool.seed)
    marks = tsne.fit_transform(points)
    marks = (marks - marks.min(axis=0)) / np.ptp(marks, axis=0).clip(1e-9)
    places = marks[nearest(pool.points, points, 1)[1][:, 0]] + rng.normal(0, 0.006, (len(pool), 2))
    places[rows] = marks
    return places.clip(0, 1)
