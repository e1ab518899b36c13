"""The loss of "Barlow Twins: Self-Supervised Learning via Redundancy Reduction"."""

from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, off_diagonal_squares


class BarlowTwins(Objective):
    """The Barlow Twins loss, which drives the cross-correlation of two views towards the identity.

    With C the cross-correlation matrix, the loss is
    scale · (Σ (1 − Cᵢᵢ)² + redundancy_weight · Σ Cᵢⱼ²), where the second sum is over i ≠ j.

    Parameters
    ----------
    redundancy_weight : float, default=0.0051
        The weight of the correlations between different coordinates.
    scale : float, default=1.0
        A factor that multiplies the whole loss.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.BarlowTwins(redundancy_weight=0.75)
    >>> round(objective(views, views).item(), 2)
    1.0
    """

    def __init__(self, *, redundancy_weight: float = 0.0051, scale: float = 1.0) -> None:
        super().__init__()
        self.redundancy_weight = redundancy_weight
        self.scale = scale

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        first, second = (
            functional.batch_norm(view, None, None, training=True) for view in (first, second)
        )
        correlation = first.T @ second / len(first)
        invariance = (1 - correlation.diagonal()).square().sum()
        redundancy = off_diagonal_squares(correlation)
        loss = self.scale * (invariance + self.redundancy_weight * redundancy)
        return loss, {"invariance": invariance, "redundancy": redundancy}
