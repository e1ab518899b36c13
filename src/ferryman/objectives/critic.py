"""Match DM's reference distribution through a critic, which is the dual form of W1."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import allow_capture, require_positive
from ferryman.objectives.reference import ReferenceDistribution

_OFFSET_RATE = 0.002  # In radii, for a part that gets no points, or twice as many as it should.
_MOST_CROWDING = 4.0
_FORM_RATE = 0.15


class ShapedCritic(nn.Module):
    """A critic that is 1-Lipschitz by construction.

    f(z) = (1 − s) · minₖ (‖z − cₖ‖ − bₖ) + s · zᵀAz / 2R, where A has a norm of at most 1.

    The first term has the shape of W1's optimal critic for a discrete reference. But W1 hardly
    changes with the batch's rank, so alignment would flatten the batch unopposed. The second term
    rises in whichever directions the batch uses more than the reference does.
    """

    def __init__(self, reference: ReferenceDistribution, quadratic_share: float) -> None:
        super().__init__()
        if not 0 <= quadratic_share <= 1:
            raise FerrymanError(
                f"The objective's quadratic_share is {quadratic_share}. Use 0 to 1."
            )
        self.quadratic_share = quadratic_share
        parts, dim = reference.axes.shape
        self.offsets = nn.Parameter(torch.zeros(parts), requires_grad=False)
        self.form = nn.Parameter(torch.zeros(dim, dim), requires_grad=False)

    def forward(self, points: Tensor, reference: ReferenceDistribution) -> Tensor:
        units = points / reference.radius
        least = (_distances(units, reference) - self.offsets).min(dim=1).values
        quadratic = (units @ self.form.to(units.dtype) * units).sum(dim=1) / 2
        return reference.radius * (
            (1 - self.quadratic_share) * least + self.quadratic_share * quadratic
        )

    @torch.no_grad()
    def ascend(self, points: Tensor, reference: ReferenceDistribution, updates: int) -> None:
        """Projected gradient steps that widen the gap between the points and the reference."""
        units, weights = (points / reference.radius).to(self.form.dtype), reference.weights
        distances = _distances(units, reference)
        excess = units.T @ units / len(units) - torch.diag(weights @ reference.axes.square())
        excess /= excess.norm().clamp(min=1e-12)
        for _ in range(updates):
            nearest = (distances - self.offsets).argmin(dim=1)
            counts = torch.zeros_like(weights).index_add_(0, nearest, units.new_ones(len(units)))
            crowding = (counts / (len(units) * weights)).clamp(max=_MOST_CROWDING)
            self.offsets.add_(1 - crowding, alpha=_OFFSET_RATE)
            self.form.add_(excess, alpha=_FORM_RATE)
            self.form.div_(self.form.norm().clamp(min=1))
        self.offsets.sub_(self.offsets.mean())


def _distances(units: Tensor, reference: ReferenceDistribution) -> Tensor:
    squares = units.square().sum(dim=1, keepdim=True) + 1 - 2 * reference.cosines(units)
    return squares.clamp(min=1e-6).sqrt()


def critic_gap(critic: nn.Module, points: Tensor, reference: Tensor) -> Tensor:
    return critic(points).mean() - critic(reference).mean()


def gradient_penalty(critic: nn.Module, points: Tensor, reference: Tensor) -> Tensor:
    between = torch.lerp(points, reference, torch.rand_like(points[:, :1])).requires_grad_()
    (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
    return (slope.norm(dim=1) - 1).square().mean()


def critic_loss(
    critic: nn.Module, points: Tensor, reference: Tensor, penalty_weight: float
) -> Tensor:
    penalty = gradient_penalty(critic, points, reference)
    return penalty_weight * penalty - critic_gap(critic, points, reference)


class CriticMatcher(nn.Module):
    """Trains its own critic on detached embeddings, so the backbone runs only once a step.

    `updates` is the number of critic updates per encoder step: 0.2 means one every five steps.
    """

    def __init__(self, updates: float) -> None:
        super().__init__()
        require_positive(critic_updates=updates)
        self.updates, self.steps_seen = updates, 0
        self._planned: int | None = None

    def forward(self, points: Tensor, reference: ReferenceDistribution) -> Tensor:
        if self.training and torch.is_grad_enabled():
            due = self.plan_step() if self._planned is None else self._planned
            self._planned = None
            self.train_critic(points.detach(), reference, due)
        return self.gap(points, reference)

    def train_critic(self, points: Tensor, reference: ReferenceDistribution, updates: int) -> None:
        raise NotImplementedError

    def gap(self, points: Tensor, reference: ReferenceDistribution) -> Tensor:
        """The critic's mean on the points less its mean on the reference: its estimate of W1."""
        raise NotImplementedError

    def plan_step(self) -> int:
        """Count a step, and return how many updates its call will make."""
        due = self._updates_after(self.steps_seen + 1) - self._updates_after(self.steps_seen)
        self.steps_seen, self._planned = self.steps_seen + 1, due
        return due

    def _updates_after(self, steps: int) -> int:
        return math.ceil(round(steps * self.updates, 6))

    def get_extra_state(self) -> dict[str, Any]:
        return {"steps_seen": self.steps_seen}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.steps_seen = state["steps_seen"]


class ShapedMatcher(CriticMatcher):
    def __init__(
        self, reference: ReferenceDistribution, updates: float, quadratic_share: float
    ) -> None:
        super().__init__(updates)
        self.critic = ShapedCritic(reference, quadratic_share)

    def train_critic(self, points: Tensor, reference: ReferenceDistribution, updates: int) -> None:
        self.critic.ascend(points, reference, updates)

    def gap(self, points: Tensor, reference: ReferenceDistribution) -> Tensor:
        on_parts = self.critic(reference.around(reference.axes), reference)
        return self.critic(points, reference).mean() - reference.weights @ on_parts


class PerceptronMatcher(CriticMatcher):
    """The paper's critic, which a gradient penalty keeps near 1-Lipschitz."""

    def __init__(self, dim: int, updates: float, lr: float, penalty_weight: float) -> None:
        super().__init__(updates)
        require_positive(critic_lr=lr)
        self.penalty_weight = penalty_weight
        self.critic = nn.Sequential(
            *(nn.Linear(dim, 128), nn.LayerNorm(128), nn.LeakyReLU(0.2)),
            *(nn.Linear(128, dim), nn.LayerNorm(dim), nn.LeakyReLU(0.2)),
            nn.Linear(dim, 1),
        )
        self.optimiser = torch.optim.Adam(
            self.critic.parameters(), lr, betas=(0.9, 0.99), weight_decay=1e-4, fused=True
        )
        # Frozen between its own updates, so that no outer optimiser can move it.
        self.critic.requires_grad_(False)

    def train_critic(self, points: Tensor, reference: ReferenceDistribution, updates: int) -> None:
        allow_capture(self.optimiser)
        self.critic.requires_grad_(True)
        for _ in range(updates):
            drawn = reference.sample(len(points))
            critic_loss(self.critic, points, drawn, self.penalty_weight).backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
        self.critic.requires_grad_(False)

    def gap(self, points: Tensor, reference: ReferenceDistribution) -> Tensor:
        return critic_gap(self.critic, points, reference.sample(len(points)))

    def get_extra_state(self) -> dict[str, Any]:
        return {"optimiser": self.optimiser.state_dict(), **super().get_extra_state()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.optimiser.load_state_dict(state["optimiser"])
        super().set_extra_state(state)
