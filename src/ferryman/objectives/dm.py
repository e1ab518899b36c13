"""The objective of "Distribution Matching for Self-Supervised Transfer Learning"."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.objectives.base import Objective
from ferryman.objectives.critic import CriticMatcher, PerceptronMatcher, ShapedMatcher
from ferryman.objectives.reference import Reference
from ferryman.objectives.transport import TransportMatcher


def alignment_loss(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().sum(dim=1).mean()


class DistributionMatching(Objective):
    """Alignment of the two views + λ · the distance from their distribution to a fixed reference.

    Outputs are scaled onto the sphere of radius R, on which the reference's parts lie.

    Parameters
    ----------
    dim : int
        d*, the width of the outputs.
    matcher : {'transport', 'critic'}, default='transport'
        How the distance is measured. A critic trains itself during the call.
    match_weight : float, default=6.0
        λ.
    parts : int, optional
        K′, the number of the reference's parts: by default d*, and at most 2d*.
    epsilon : float, default=0.001
        ε, the spread of each part.
    radius : float, default=1.0
        R.
    part_weights : list of float, optional
        α, each part's mass. By default they are equal.
    temperature : float, default=0.1
        The entropic blur of the transport plans.
    iterations : int, default=3
        Sinkhorn iterations for each plan.
    debias : bool, default=True
        Subtract the batch's transport onto itself, which keeps it from using few directions.
    swap : bool, default=True
        Pull each view to the other view's target.
    reference_temperature : float, optional
        The blur of the plan to the reference, where it should differ.
    cost : {'squared', 'cross-entropy'}, default='squared'
        The cost of moving a point to a part.
    on_features : bool, default=False
        Measure alignment and debiasing on the backbone's centred features, which the call must
        then be given.
    sphere_weight : float, default=2.5
        With `on_features`, how strongly those are drawn towards one length.
    critic_updates : float, default=5.0
        The critic's updates for each call. 0.2 is one in every five calls.
    critic_lr : float, default=0.001
        The perceptron's learning rate.
    penalty_weight : float, default=1.0
        η, on the perceptron's gradient penalty.
    critic : {'perceptron', 'shaped'}, default='perceptron'
        The paper's critic, or the one that `pretrain` uses. Only the shaped one learns from
        random weights, and it wants a `match_weight` near 8.
    quadratic_share : float, default=0.99
        How much of the shaped critic is its quadratic term.

    Examples
    --------
    >>> objective = ferryman.objectives.DistributionMatching(dim=16)
    >>> loss = objective(torch.randn(64, 16), torch.randn(64, 16))
    >>> sorted(objective.terms)
    ['alignment', 'match']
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
        critic: str = "perceptron",
        quadratic_share: float = 0.99,
    ) -> None:
        super().__init__()
        require_choice("--matcher", matcher, ("transport", "critic"))
        require_choice("The objective's critic", critic, ("perceptron", "shaped"))
        self.match_weight, self.sphere_weight = match_weight, sphere_weight
        self.needs_features = on_features and matcher == "transport"
        parts = dim if parts is None else parts
        self.reference = Reference(dim, parts, epsilon, radius, part_weights)
        self.matcher: TransportMatcher | CriticMatcher
        if matcher == "transport":
            self.matcher = TransportMatcher(
                temperature, iterations, debias, swap, reference_temperature, cost
            )
        elif critic == "shaped":
            self.matcher = ShapedMatcher(self.reference, critic_updates, quadratic_share)
        else:
            self.matcher = PerceptronMatcher(dim, critic_updates, critic_lr, penalty_weight)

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
