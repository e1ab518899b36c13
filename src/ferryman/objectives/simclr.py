"""NT-Xent, from "A Simple Framework for Contrastive Learning of Visual Representations"."""

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, require_positive


class SimCLR(Objective):
    """Each view must pick out its partner among the other 2N − 1, by cosine / `temperature`.

    Parameters
    ----------
    temperature : float, default=0.2
        The lower it is, the more the nearest negatives count.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.SimCLR(temperature=1.0)
    >>> round(objective(views, views).item(), 2)
    1.17
    """

    def __init__(self, *, temperature: float = 0.2) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        self.temperature = temperature

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        points = functional.normalize(torch.cat([first, second]), dim=1)
        logits = (points / self.temperature) @ points.T
        logits.diagonal().fill_(-torch.inf)
        partners = torch.arange(len(points), device=points.device).roll(len(first))
        return functional.cross_entropy(logits, partners), {}
