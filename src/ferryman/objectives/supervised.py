"""Cross-entropy with labels: the reference that label-free objectives are measured against."""

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import Objective


class Supervised(Objective):
    """The cross-entropy loss on labelled images, averaged over both views.

    Call it as `objective(first, second, labels)`, where each view has one logit per class.

    Parameters
    ----------
    label_smoothing : float, default=0.0
        The fraction of each label's probability that is spread evenly over all classes.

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
            raise FerrymanError(
                f"The objective's label_smoothing is {label_smoothing}. "
                "Use at least 0 and less than 1."
            )
        self.label_smoothing = label_smoothing

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if labels is None:
            raise FerrymanError("Supervised needs labels. Pass them as the third argument.")
        logits, labels = torch.cat([first, second]), labels.repeat(2)
        loss = functional.cross_entropy(logits, labels, label_smoothing=self.label_smoothing)
        return loss, {"batch_accuracy": (logits.argmax(dim=1) == labels).float().mean()}
