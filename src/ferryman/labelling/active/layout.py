"""A flat map of the images."""

import numpy as np
from sklearn.manifold import TSNE

from ferryman.core.samples import sample_rows
from ferryman.labelling.active.space import Space
from ferryman.stats.neighbours import nearest

_LANDMARKS, _FEWEST = 2_000, 10


def lay_out(space: Space) -> np.ndarray:
    """Places in the unit square. t-SNE places a sample, and each other image joins its nearest."""
    rng, rows = np.random.default_rng(space.seed), sample_rows(len(space), _LANDMARKS, space.seed)
    points = space.points[rows]
    if len(rows) < _FEWEST or min(points.shape) < 2 or not np.ptp(points, axis=0).any():
        return rng.random((len(space), 2))
    tsne = TSNE(perplexity=min(30, len(rows) / 4), max_iter=500, random_state=space.seed)
    marks = tsne.fit_transform(points)
    marks = (marks - marks.min(axis=0)) / np.ptp(marks, axis=0).clip(1e-9)
    places = marks[nearest(space.points, points, 1)[1][:, 0]] + rng.normal(
        0, 0.006, (len(space), 2)
    )
    places[rows] = marks
    return places.clip(0, 1)
