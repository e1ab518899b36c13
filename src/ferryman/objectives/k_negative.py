"""The losses of "Revisiting Theory of Contrastive Learning for Domain Generalization"."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, require_positive


class _KNegative(Objective):
    """The mean over views z of ℓ({z·z⁺ − z·z⁻ᵢ}), with every point scaled to norm `radius`.

    The negatives are the other view of the next `negatives` images, going round the batch. In a
    shuffled batch those are a random draw. Without a `radius`, points are used as they are.
    """

    def __init__(self, *, negatives: int = 16, radius: float | None = 2.0) -> None:
        super().__init__()
        require_positive(negatives=negatives, radius=1 if radius is None else radius)
        self.negatives = negatives
        self.radius = radius

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if self.radius is not None:
            first, second = (self.radius * functional.normalize(v, dim=1) for v in (first, second))
        rows = torch.arange(len(first), device=first.device)
        columns = (rows[:, None] + rows[: self.negatives + 1]) % len(first)
        products = first @ second.T
        chosen = torch.cat([products.gather(1, columns), products.T.gather(1, columns)])
        margins = chosen[:, :1] - chosen[:, 1:]
        return self._of_margins(margins).mean(), {"margin": margins.mean()}

    def _of_margins(self, margins: Tensor) -> Tensor:
        raise NotImplementedError


class Hinge(_KNegative):
    """The contrastive hinge loss with k negatives, max(0, 1 − min vᵢ).

    The margin vᵢ is a view's dot product with the other view of its image, minus its dot product
    with the i-th negative.

    Parameters
    ----------
    negatives : int, default=16
        The number of negatives per view (k). They are taken from the next images in the batch,
        so the batch should be shuffled.
    radius : float or None, default=2.0
        The norm to which the outputs are scaled. If None, they are not scaled.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.Hinge(radius=0.5)
    >>> round(objective(views, views).item(), 2)
    0.75
    """

    def _of_margins(self, margins: Tensor) -> Tensor:
        return (1 - margins.amin(dim=1)).relu()


class Logistic(_KNegative):
    """The contrastive logistic loss with k negatives, log₂(1 + Σ exp(−vᵢ)).

    The margin vᵢ is a view's dot product with the other view of its image, minus its dot product
    with the i-th negative.

    Parameters
    ----------
    negatives : int, default=16
        The number of negatives per view (k). They are taken from the next images in the batch,
        so the batch should be shuffled.
    radius : float or None, default=2.0
        The norm to which the outputs are scaled. If None, they are not scaled.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.Logistic(negatives=1, radius=1.0)
    >>> round(objective(views, views).item(), 2)
    0.45
    """

    def _of_margins(self, margins: Tensor) -> Tensor:
        return functional.pad(-margins, (1, 0)).logsumexp(dim=1) / math.log(2)
