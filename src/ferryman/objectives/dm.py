"""The objective of "Distribution Matching for Self-Supervised Transfer Learning"."""

from collections.abc import Hashable

import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.objectives.base import Objective
from ferryman.objectives.critic import CriticMatcher, PerceptronMatcher, ShapedMatcher
from ferryman.objectives.reference import ReferenceDistribution
from ferryman.objectives.transport import TransportMatcher


def alignment_loss(first: Tensor, second: Tensor) -> Tensor:
    return (first - second).square().sum(dim=1).mean()


class DistributionMatching(Objective):
    """The distribution matching (DM) loss.

    It pulls the two views of each image together, and pulls the distribution of all views towards
    a fixed reference distribution. The loss is alignment + λ · distance to the reference. The
    reference is a mixture of well-separated components, called parts, on a sphere of radius R.
    The outputs are scaled onto the same sphere.

    Parameters
    ----------
    dim : int
        The width of the outputs (d* in the paper).
    matcher : {'transport', 'critic'}, default='transport'
        How the distance to the reference is measured: by entropic optimal transport, or by a
        critic, which trains itself during each call.
    match_weight : float, default=6.0
        The weight of the distance to the reference (λ).
    parts : int, optional
        The number of parts in the reference (K′). The default is `dim`, and the maximum is twice
        `dim`.
    epsilon : float, default=0.001
        The spread of each part around its centre (ε).
    radius : float, default=1.0
        The radius of the sphere (R).
    part_weights : list of float, optional
        The mixture weight of each part (α). By default, all parts have the same weight.
    temperature : float, default=0.1
        The strength of the entropic regularisation. Higher values give smoother transport plans.
    iterations : int, default=3
        The number of Sinkhorn iterations per transport plan.
    debias : bool, default=True
        Whether to subtract the cost of transporting the batch onto itself. This keeps the outputs
        from concentrating in a few directions.
    swap : bool, default=True
        Whether each view is pulled towards the parts assigned to the other view of its image,
        instead of its own.
    reference_temperature : float, optional
        A separate temperature for the transport plan to the reference.
    cost : {'squared', 'cross-entropy'}, default='squared'
        The cost of moving a point to a part.
    on_features : bool, default=False
        Whether to compute the alignment and the debiasing term on the backbone's centred
        features. If True, each call must pass `features`.
    sphere_weight : float, default=2.5
        The weight of a penalty on differences in length between the feature vectors. It is used
        only with `on_features`.
    critic_updates : float, default=5.0
        The number of critic updates per call. A value of 0.2 means one update every five calls.
    critic_lr : float, default=0.001
        The learning rate of the perceptron critic.
    penalty_weight : float, default=1.0
        The weight of the perceptron critic's gradient penalty (η).
    critic : {'perceptron', 'shaped'}, default='perceptron'
        The kind of critic. 'perceptron' is the paper's. 'shaped' is 1-Lipschitz by construction,
        and is the one that `pretrain` uses. Only the shaped critic can train a network from random
        weights, and it works best with a `match_weight` near 8.
    quadratic_share : float, default=0.99
        The weight of the quadratic term in the shaped critic, from 0 to 1.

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
        self.reference = ReferenceDistribution(dim, parts, epsilon, radius, part_weights)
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
            raise FerrymanError(
                f"The outputs have a width of {first.shape[1]}, but the objective's dim is {dim}. "
                "Set dim to the width of the outputs."
            )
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
        fractions = nearest.bincount(minlength=len(self.reference.axes)) / len(outputs)
        return {
            "parts_used": (fractions > 0).float().mean(),
            "effective_parts": torch.special.entr(fractions).sum().exp(),
        }

    def centres(self) -> Tensor:
        return self.reference.radius * self.reference.axes
