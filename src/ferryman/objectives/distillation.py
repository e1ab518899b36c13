"""Learn from a teacher's embeddings of the same images, alone or beside another objective."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import Objective, require_positive, same_image

_LEFT_OUT = -1e4  # A logit that gets no mass, and unlike −∞ can be multiplied by that 0.


class Distillation(Objective):
    """A loss that trains a student network to reproduce the embeddings of a teacher.

    Call it as `objective(first, second, teacher, features)`, where `teacher` has one embedding per
    image. The backbone's features learn which images of the batch the teacher finds similar. The
    head learns the teacher's embedding itself, scaled to a mean square of 1.

    Parameters
    ----------
    temperature : float, default=0.3
        Cosine similarities are divided by this value before the softmax over the other images.
    similarity_weight : float, default=2.0
        The weight of the KL divergence between the softmax of the teacher's similarities and that
        of the centred features.
    error_weight : float, default=1.0
        The weight of the head's mean squared error. If it is 0, the head may have any width.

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
            raise FerrymanError(
                "similarity_weight and error_weight are both 0. Set at least one above 0."
            )
        self.temperature = temperature
        self.similarity_weight, self.error_weight = similarity_weight, error_weight
        self.needs_features = similarity_weight > 0

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        n, dim = first.shape
        if labels is None or labels.ndim != 2 or len(labels) != n:
            raise FerrymanError(
                f"Distillation needs the teacher's embeddings. Pass a tensor of {n} rows, one per "
                "image, as the third argument."
            )
        teacher = functional.normalize(labels.to(first.dtype), dim=1).repeat(2, 1)
        loss, terms = first.new_zeros(()), {}
        if self.error_weight:
            if teacher.shape[1] != dim:
                raise FerrymanError(
                    f"The outputs have a width of {dim}, but the teacher's embeddings have a width "
                    f"of {teacher.shape[1]}. Change the head's width, or set error_weight to 0."
                )
            error = functional.mse_loss(torch.cat([first, second]), teacher * dim**0.5)
            loss, terms["teacher_error"] = loss + self.error_weight * error, error
        if features is not None:
            student = functional.normalize(features - features.mean(dim=0), dim=1)
            logs = self._log_probabilities(student), self._log_probabilities(teacher)
            gap = functional.kl_div(*logs, reduction="batchmean", log_target=True)
            loss, terms["teacher_divergence"] = loss + self.similarity_weight * gap, gap
        return loss, terms

    def _log_probabilities(self, units: Tensor) -> Tensor:
        own = same_image(len(units) // 2, units.device)
        return (units / self.temperature @ units.T).masked_fill(own, _LEFT_OUT).log_softmax(dim=1)


class WithDistillation(Objective):
    """The loss of `method`, plus distillation on the features. Only `method` trains the head."""

    needs_features = True

    def __init__(self, method: Objective, weight: float) -> None:
        super().__init__()
        self.method = method
        self.distillation = Distillation(similarity_weight=weight, error_weight=0)

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        views = None if features is None else features.chunk(2)
        loss = self.method(first, second, None, views) + self.distillation(
            first, second, labels, views
        )
        return loss, self.method.terms | self.distillation.terms

    def _plan_step(self) -> Hashable | None:
        return self.method._plan_step()

    def diagnose(self, outputs: Tensor) -> dict[str, Tensor]:
        return self.method.diagnose(outputs)

    def centres(self) -> Tensor | None:
        return self.method.centres()
