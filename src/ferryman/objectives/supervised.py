"""Cross-entropy with labels: the reference that label-free objectives are measured against."""

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import Objective


class Supervised(Objective):
    """Call it as `objective(first, second, labels)`, with one logit a class in each view.

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The share of each label that is spread over all classes.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.Supervised()
    >>> round(objective(views, views, torch.arange(4)).item(), 2)
    0.74
    """

    needs_labels = True

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        super().__init__()
        if not 0 <= label_smoothing < 1:
            raise FerrymanError(f"label_smoothing is {label_smoothing}. Use 0 up to below 1.")
        self.label_smoothing = label_smoothing

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if labels is None:
            raise FerrymanError("Supervised needs labels. Pass them as the third argument.")
        logits, labels = torch.cat([first, second]), labels.repeat(2)
        loss = functional.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return loss, {"batch_accuracy": (logits.argmax(dim=1) == labels).float().mean()}
