"""A heap of images as the learner sees it, worked out once before any label."""

import numpy as np

from ferryman.classifiers.selection import PROPAGATION
from ferryman.core.samples import sample_rows
from ferryman.stats.neighbours import NeighbourGraph, nearest
from ferryman.stats.vectors import normalised, row_blocks
from ferryman.stats.whitening import Projection, principal_axes, whitener

_MOST_SAMPLED = 6_000
_DIMENSIONS = 192
_SHRINKAGE, _LOCAL_SHRINKAGE = 0.6, 0.3
_NEIGHBOURS = 4


class Space:
    """`points` are all images after `projection`. Only those in `sample` teach without a label.

    `graph` joins the sample, and `blended` are its points mixed with their neighbours.
    """

    def __init__(self, embeddings: np.ndarray, seed: int) -> None:
        self.embeddings, self.seed = embeddings, seed
        self.sample = sample_rows(len(embeddings), _MOST_SAMPLED, seed)
        self.projection = _locality_preserving(normalised(embeddings[self.sample]))
        blocks = (normalised(embeddings[block]) for block in row_blocks(*embeddings.shape))
        self.points = np.concatenate([*map(self.projection, blocks)])
        self.sampled = self.points[self.sample]
        self.graph = NeighbourGraph(self.sampled, 10)
        self.blended = normalised(self.graph.smoothed(self.sampled, PROPAGATION)).astype(np.float32)

    def __len__(self) -> int:
        return len(self.points)


def _locality_preserving(units: np.ndarray) -> Projection:
    """Neighbours mostly share a class, so the directions in which they differ are toned down."""
    centre = units.mean(axis=0)
    axes = principal_axes(units - centre, _DIMENSIONS)
    axes = axes @ whitener(Projection(centre, axes)(units), _SHRINKAGE)
    points = Projection(centre, axes)(units)
    found = nearest(points, points, _NEIGHBOURS, skip_own=True)[1]
    steps = (points[:, None] - points[found]).reshape(-1, points.shape[1])
    local = whitener(steps, _LOCAL_SHRINKAGE)
    points, steps = points @ local, steps @ local
    variances, turned = np.linalg.eigh(points.T @ points / len(points))
    noise = np.square(steps @ turned).mean(axis=0) / 2
    weights = np.sqrt((1 - noise / variances.clip(1e-12)).clip(0.02))
    return Projection(centre, (axes @ local @ turned * weights).astype(np.float32))
