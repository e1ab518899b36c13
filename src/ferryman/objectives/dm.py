"""The objective of "Distribution Matching for Self-Supervised Transfer Learning"."""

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
    the sphere of radius R. The arguments from `temperature` to `reference_temperature` steer the
    `transport` matcher. The `critic` trains itself during the call, with no help from the loop.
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
        critic_updates: float = 5.0,
        critic_lr: float = 0.001,
        penalty_weight: float = 1.0,
    ) -> None:
        super().__init__()
        require_choice("--matcher", matcher, ("transport", "critic"))
        self.match_weight = match_weight
        parts = dim if parts is None else parts
        self.reference = Reference(dim, parts, epsilon, radius, part_weights)
        self.matcher = (
            TransportMatcher(temperature, iterations, debias, swap, reference_temperature)
            if matcher == "transport"
            else CriticMatcher(dim, critic_updates, critic_lr, penalty_weight)
        )

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        if first.shape[1] != (dim := self.reference.axes.shape[1]):
            raise FerrymanError(f"The outputs have {first.shape[1]} numbers, but dim is {dim}.")
        points = self.reference.radius * functional.normalize(torch.cat([first, second]), dim=1)
        alignment = alignment_loss(*points.chunk(2))
        match = self.matcher(points, self.reference)
        return alignment + self.match_weight * match, {"alignment": alignment, "match": match}

    def diagnose(self, outputs: Tensor) -> dict[str, Tensor]:
        axes = self.reference.axes
        nearest = (outputs.to(axes.dtype) @ axes.T).argmax(dim=1)
        shares = nearest.bincount(minlength=len(axes)) / len(outputs)
        return {
            "parts_used": (shares > 0).float().mean(),
            "effective_parts": torch.special.entr(shares).sum().exp(),
        }

    def centres(self) -> Tensor:
        return self.reference.radius * self.reference.axes
