"""Learn from a teacher's embeddings of the same images, alone or beside another objective."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import Objective, require_positive, same_image

_LEFT_OUT = -1e4  # A logit that gets no mass, and unlike −∞ can be multiplied by that 0.


class Distillation(Objective):
    """Call it as `objective(first, second, teacher, features)`, with a teacher's row an image.

    The features learn which other images of the batch the teacher finds alike. The head learns the
    teacher's embedding itself, scaled to a mean square of 1.

    Parameters
    ----------
    temperature : float, default=0.3
        Cosines are divided by it before the softmax over the other images.
    similarity_weight : float, default=2.0
        On the KL divergence from the teacher's softmax to that of the centred features.
    error_weight : float, default=1.0
        On the head's mean squared error. At 0, the head may have any width.

    Examples
    --------
    >>> teacher = torch.tensor([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    >>> objective = ferryman.objectives.Distillation()
    >>> objective(teacher, teacher, teacher, (teacher, teacher)).item() < 1e-6
    True
    """

    def __init__(
        self, *, temperature: float = 0.3, similarity_weight: float = 2.0, error_weight: float = 1.0
    ) -> None:
        super().__init__()
        require_positive(temperature=temperature)
        if not (similarity_weight or error_weight):
            raise FerrymanError("similarity_weight and error_weight are both 0. Raise one.")
        self.temperature = temperature
        self.similarity_weight, self.error_weight = similarity_weight, error_weight
        self.needs_features = similarity_weight > 0

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        n, dim = first.shape
        if labels is None or labels.ndim != 2 or len(labels) != n:
            raise FerrymanError(
                f"Distillation needs the teacher's embeddings. Pass {n} rows as the third argument."
            )
        teacher = functional.normalize(labels.to(first.dtype), dim=1).repeat(2, 1)
        loss, terms = first.new_zeros(()), {}
        if self.error_weight:
            if teacher.shape[1] != dim:
                raise FerrymanError(
                    f"The outputs have {dim} numbers, and the teacher's {teacher.shape[1]}. "
                    "Change the head's width, or set error_weight to 0."
                )
            error = functional.mse_loss(torch.cat([first, second]), teacher * dim**0.5)
            loss, terms["teacher_error"] = loss + self.error_weight * error, error
        if features is not None:
            student = functional.normalize(features - features.mean(dim=0), dim=1)
            odds = self._log_odds(student), self._log_odds(teacher)
            gap = functional.kl_div(*odds, reduction="batchmean", log_target=True)
            loss, terms["teacher_divergence"] = loss + self.similarity_weight * gap, gap
        return loss, terms

    def _log_odds(self, units: Tensor) -> Tensor:
        own = same_image(len(units) // 2, units.device)
        return (units / self.temperature @ units.T).masked_fill(own, _LEFT_OUT).log_softmax(dim=1)


class Taught(Objective):
    """`method`, plus the teacher's similarities on the features. The head is left to `method`."""

    needs_features = True

    def __init__(self, method: Objective, weight: float) -> None:
        super().__init__()
        self.method = method
        self.teaching = Distillation(similarity_weight=weight, error_weight=0)

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        views = None if features is None else features.chunk(2)
        loss = self.method(first, second, None, views) + self.teaching(first, second, labels, views)
        return loss, self.method.terms | self.teaching.terms

    def _plan_step(self) -> Hashable | None:
        return self.method._plan_step()

    def diagnose(self, outputs: Tensor) -> dict[str, Tensor]:
        return self.method.diagnose(outputs)

    def centres(self) -> Tensor | None:
        return self.method.centres()
