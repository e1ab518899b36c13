"""How well a map agrees with labelled points."""

from dataclasses import dataclass

import numpy as np

from ferryman.data.scenes.points import Points
from ferryman.stats.intervals import Proportion, Rate

_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class MapScores:
    """`iou` is each labelled class's intersection over union. Areas count by their size."""

    accuracy: Rate
    recall: dict[str, Rate]
    iou: dict[str, float]

    @classmethod
    def of(
        cls, points: Points, predicted: np.ndarray, groups: np.ndarray, shares: np.ndarray
    ) -> "MapScores":
        """People label rare classes as often as others, so each counts by its map's share."""
        right, weights = predicted == points.labels, points.weights
        if not points.representative:
            own = np.bincount(points.labels, weights, len(shares)) / weights.sum()
            wanted = np.append(shares, own[len(shares) :]).clip(_LEAST_SHARE)
            weights = weights * wanted[points.labels] / own[points.labels]

        def rate(rows: np.ndarray) -> Rate:
            found = Proportion.of(right[rows], weights[rows], groups[rows])
            return Rate(found.value, *found.interval(), int(rows.sum()))

        recall, iou = {}, {}
        for label in np.unique(points.labels):
            name, own = points.class_names[label], points.labels == label
            recall[name] = rate(own)
            iou[name] = float(
                weights[own & right].sum() / weights[own | (predicted == label)].sum()
            )
        return cls(rate(np.ones(len(points), bool)), recall, iou)

    @property
    def mean_iou(self) -> float:
        return float(np.mean([*self.iou.values()]))
