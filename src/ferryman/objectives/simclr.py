"""NT-Xent, from "A Simple Framework for Contrastive Learning of Visual Representations"."""

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, require_positive


class SimCLR(Objective):
    """SimCLR's contrastive loss, also known as NT-Xent.

    In a batch of n images, each view has to identify the other view of its image among the other
    2n − 1 views. The logits are cosine similarities divided by `temperature`.

    Parameters
    ----------
    temperature : float, default=0.2
        The softmax temperature. Lower values give more weight to the most similar negatives.
    feature_weight : float, default=0.0
        The weight of the same loss computed on the backbone's centred features. If it is above 0,
        each call must pass `features`.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.SimCLR(temperature=1.0)
    >>> round(objective(views, views).item(), 2)
    1.17
    """

    def __init__(self, *, temperature: float = 0.2, feature_weight: float = 0.0) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature, self.feature_weight = temperature, feature_weight
        self.needs_features = feature_weight > 0

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss = self._contrast(torch.cat([first, second]))
        if features is None:
            return loss, {}
        on_features = self._contrast(features - features.mean(dim=0))
        return loss + self.feature_weight * on_features, {"on_features": on_features}

    def _contrast(self, views: Tensor) -> Tensor:
        points = functional.normalize(views, dim=1)
        logits = (points / self.temperature) @ points.T
        logits.diagonal().fill_(-torch.inf)
        partners = torch.arange(len(points), device=points.device).roll(len(points) // 2)
        return functional.cross_entropy(logits, partners)
