"""SHIFT's unsupervised losses: enumerated on small inputs, sampled on large ones."""

from dataclasses import dataclass

import numpy as np

from ferryman.stats.vectors import IN_CACHE, row_blocks
from ferryman.theory.margin_losses import MarginLoss
from ferryman.theory.side import Side

_MOST_ENUMERATED = 1_000_000
_SAMPLES = 60_000
# A value, and its standard error, which is 0 after enumeration.
Measured = tuple[float, float]


@dataclass(frozen=True)
class Tuples:
    """Draws of an anchor, a positive and k negatives."""

    margins: np.ndarray  # (draws, k)
    collides: np.ndarray  # Which negatives share the anchor's class.
    weights: np.ndarray
    exact: bool

    @property
    def _all_collide(self) -> np.ndarray:
        return self.collides.sum(axis=1) == self.collides.shape[1]

    def mean(self, values: np.ndarray, kept: np.ndarray) -> Measured:
        if not kept.any():
            return np.nan, np.nan
        values = values[kept]
        error = 0.0 if self.exact else values.std() / np.sqrt(len(values))
        return float(np.average(values, weights=self.weights[kept])), float(error)

    def everything(self, loss: MarginLoss) -> Measured:
        return self.mean(loss.value(self.margins), np.ones(len(self.margins), bool))

    def without_collisions(self, loss: MarginLoss) -> Measured:
        values = loss.value(np.where(self.collides, np.inf, self.margins))
        return self.mean(values, ~self._all_collide)

    def only_collisions(self, loss: MarginLoss) -> Measured:
        return self.mean(loss.value(self.margins), self._all_collide)


def draw_tuples(source: Side, negatives: int, seed: int) -> Tuples:
    n, labels = len(source), source.labels
    if float(source.counts @ source.counts) * float(n) ** negatives <= _MOST_ENUMERATED:
        pairs = np.argwhere(labels[:, None] == labels)
        which, *others = np.indices((len(pairs), *[n] * negatives)).reshape(negatives + 1, -1)
        anchors, partners = pairs[which, 0], np.column_stack([pairs[which, 1], *others])
        products = source.dot(source.points.astype(float))[anchors[:, None], partners]
        weights, exact = 1 / source.counts[labels[anchors]], True
    else:
        anchors, partners = _sampled_rows(source, negatives, np.random.default_rng(seed))
        products = np.concatenate(
            [
                np.einsum("nd,nkd->nk", source.points[anchors[b]], source.points[partners[b]])
                for b in row_blocks(_SAMPLES, (negatives + 2) * source.points.shape[1], IN_CACHE)
            ]
        ).astype(float)
        weights, exact = np.ones(_SAMPLES), False
    collides = labels[partners[:, 1:]] == labels[anchors, None]
    return Tuples(products[:, :1] - products[:, 1:], collides, weights, exact)


def _sampled_rows(
    source: Side, negatives: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    anchors = rng.integers(len(source), size=_SAMPLES)
    classes = source.labels[anchors]
    starts = source.counts.cumsum() - source.counts
    within = (rng.random(_SAMPLES) * source.counts[classes]).astype(int)
    positives = np.concatenate(source.rows)[starts[classes] + within]
    others = rng.integers(len(source), size=(_SAMPLES, negatives))
    return anchors, np.column_stack([positives, others])


def unsupervised_losses(
    single: Tuples, several: Tuples, loss: MarginLoss, tau: float
) -> dict[str, Measured]:
    same, different = single.only_collisions(loss), single.without_collisions(loss)
    # Joining the two parts with the known τ has less sampling error than the plain mean.
    joined = (
        tau * same[0] + (1 - tau) * different[0],
        float(np.hypot(tau * same[1], (1 - tau) * different[1])),
    )
    return {
        "un_loss": joined,
        "un_loss_diff": different,
        "un_loss_same": same,
        "un_loss_k": several.everything(loss),
        "un_loss_diff_k": several.without_collisions(loss),
    }
