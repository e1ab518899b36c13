"""The objective of "Distribution Matching for Self-Supervised Transfer Learning"."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.objectives.base import Objective
from ferryman.objectives.critic import CriticMatcher
from ferryman.objectives.reference import Reference
from ferryman.objectives.transport import TransportMatcher


def alignment_loss(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().sum(dim=1).mean()


class DistributionMatching(Objective):
    """Alignment of the two views + λ · the distance from their distribution to a fixed reference.

    In the paper's symbols, `dim` is d*, `parts` K′ (by default d*, at most 2d*), `epsilon` ε,
    `radius` R, `part_weights` α, `match_weight` λ and `penalty_weight` η. Outputs are scaled onto
    the sphere of radius R. The arguments from `temperature` to `sphere_weight` steer the
    `transport` matcher. The `critic` trains itself during the call, with no help from the loop.

    With `on_features`, alignment and debiasing are measured on the backbone's centred features,
    which the call must be given, and `sphere_weight` draws those towards one length.
    """

    def __init__(
        self,
        dim: int,
        *,
        matcher: str = "transport",
        match_weight: float = 6.0,
        parts: int | None = None,
        epsilon: float = 0.001,
        radius: float = 1.0,
        part_weights: list[float] | None = None,
        temperature: float = 0.1,
        iterations: int = 3,
        debias: bool = True,
        swap: bool = True,
        reference_temperature: float | None = None,
        cost: str = "squared",
        on_features: bool = False,
        sphere_weight: float = 2.5,
        critic_updates: float = 5.0,
        critic_lr: float = 0.001,
        penalty_weight: float = 1.0,
    ) -> None:
        super().__init__()
        require_choice("--matcher", matcher, ("transport", "critic"))
        self.match_weight, self.sphere_weight = match_weight, sphere_weight
        self.needs_features = on_features and matcher == "transport"
        parts = dim if parts is None else parts
        self.reference = Reference(dim, parts, epsilon, radius, part_weights)
        self.matcher = (
            TransportMatcher(temperature, iterations, debias, swap, reference_temperature, cost)
            if matcher == "transport"
            else CriticMatcher(dim, critic_updates, critic_lr, penalty_weight)
        )

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if first.shape[1] != (dim := self.reference.axes.shape[1]):
            raise FerrymanError(f"The outputs have {first.shape[1]} numbers, but dim is {dim}.")
        points = self.reference.radius * functional.normalize(torch.cat([first, second]), dim=1)
        if features is not None:
            return self._loss_on_features(points, features - features.mean(dim=0))
        alignment = alignment_loss(*points.chunk(2))
        match = self.matcher(points, self.reference)
        return alignment + self.match_weight * match, {"alignment": alignment, "match": match}

    def _loss_on_features(
        self, points: Tensor, centred: Tensor
    ) -> tuple[Tensor, dict[str, Tensor]]:
        lengths = centred.norm(dim=1, keepdim=True).clamp(min=1e-6)
        batch = centred * (self.reference.radius / lengths)
        alignment = alignment_loss(*batch.chunk(2))
        match = self.matcher(points, self.reference, batch)
        off_sphere = self.reference.radius**2 * lengths.log().var()
        loss = alignment + self.match_weight * match + self.sphere_weight * off_sphere
        return loss, {"alignment": alignment, "match": match, "off_sphere": off_sphere}

    def _plan_step(self) -> Hashable | None:
        key = super()._plan_step()
        if key is not None and isinstance(self.matcher, CriticMatcher):
            return self.matcher.plan_step()
        return key

    def diagnose(self, outputs: Tensor) -> dict[str, Tensor]:
        nearest = self.reference.cosines(outputs).argmax(dim=1)
        shares = nearest.bincount(minlength=len(self.reference.axes)) / len(outputs)
        return {
            "parts_used": (shares > 0).float().mean(),
            "effective_parts": torch.special.entr(shares).sum().exp(),
        }

    def centres(self) -> Tensor:
        return self.reference.radius * self.reference.axes
