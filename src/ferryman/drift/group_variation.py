"""How much the groups of a source differ from each other. A new group may differ as much."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.drift.performance import Performance, error_probabilities
from ferryman.stats.dependence import between_group_variance, means_without_own_group
from ferryman.stats.duplicates import effective_size


@dataclass(frozen=True)
class GroupVariation:
    """There are `n` groups of about `size` images. Monitors store these fields.

    The others are variances between groups: of the embeddings' mean, of the accuracy, of the mean
    error probability, and of the difference between those two.
    """

    n: float
    size: float
    embedding: float
    accuracy: float
    error: float
    miss: float

    @classmethod
    def measure(
        cls, model: SourceModel, performance: Performance, groups: np.ndarray
    ) -> "GroupVariation":
        """`groups` has an entry for every image of the source."""
        own, logits = groups[model.rows], model.held_out + np.log(model.priors)
        residuals = model.points - means_without_own_group(model.points, model.labels, own)
        known = ~np.isnan(residuals[:, 0])
        rows, predicted = np.arange(len(own)), logits.argmax(axis=1)
        if len(performance.rows):
            rows, predicted = performance.rows, performance.predicted
        wrong = (predicted != model.labels[rows]).astype(float)
        errors = error_probabilities(predicted, logits[rows], None)
        n = effective_size(np.bincount(groups))
        return cls(
            n,
            len(groups) / n,
            between_group_variance(residuals[known], own[known]),
            *(between_group_variance(each, own[rows]) for each in (wrong, errors, wrong - errors)),
        )

    def weight(self, n_images: int) -> float:
        """The part of a variance that remains between so many images' mean and the source's."""
        return 1 / max(1.0, n_images / self.size) + 1 / self.n

    def allowance(self, variance: float, n_images: int, level: float) -> float:
        """How far chance in the draw of groups may move a mean, at this one-sided `level`."""
        return float(stdtrit(max(2, self.n - 1), level) * np.sqrt(variance * self.weight(n_images)))
