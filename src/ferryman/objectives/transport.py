"""Match a reference by entropic optimal transport, solved on the batch's own device."""

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.objectives.base import require_positive, same_image
from ferryman.objectives.reference import ReferenceDistribution

# Below this, exp(−2 / temperature) leaves the range of float32.
_LEAST_TEMPERATURE = 0.025
# A point's softmax over the parts is this much softer than the plan, so that training sharpens it.
_SOFTER = 1.6


@torch.no_grad()
def sinkhorn_plan(kernel: Tensor, column_mass: Tensor | float, iterations: int) -> Tensor:
    """Scale `kernel` in place so that rows hold equal mass and columns near `column_mass`."""
    row_scale = 1 / (len(kernel) * kernel.sum(dim=1))
    for _ in range(iterations):
        column_scale = column_mass / (row_scale @ kernel)
        row_scale = 1 / (len(kernel) * (kernel @ column_scale))
    return kernel.mul_(row_scale[:, None]).mul_(column_scale)


class TransportMatcher(nn.Module):
    """The Sinkhorn divergence's varying part: cost to the reference − ½ cost to the batch itself.

    Entropic transport alone blurs each point's target over many parts, which draws the batch into
    a few directions. Subtracting its transport onto itself removes that bias. The plans need no
    gradient, being optimal.

    With `swap`, each view is pulled to the other view's target. Pulled to its own, a view is
    rewarded for any confident guess, and the network learns confidence in place of invariance.
    """

    def __init__(
        self,
        temperature: float,
        iterations: int,
        debias: bool,
        swap: bool,
        reference_temperature: float | None,
        cost: str = "squared",
    ) -> None:
        super().__init__()
        require_choice("The objective's cost", cost, ("squared", "cross-entropy"))
        require_positive(iterations=iterations)
        for given in (temperature, reference_temperature):
            if given is not None and not given >= _LEAST_TEMPERATURE:
                raise FerrymanError(
                    f"The objective has a temperature of {given}, which would overflow. "
                    f"Use {_LEAST_TEMPERATURE} or more."
                )
        self.temperature, self.iterations, self.debias = temperature, iterations, debias
        self.swap, self.reference_temperature, self.cost = swap, reference_temperature, cost

    def forward(
        self, points: Tensor, reference: ReferenceDistribution, batch: Tensor | None = None
    ) -> Tensor:
        """`batch` is the same images in another space, to be transported onto itself there."""
        radius = reference.radius
        units = points / radius
        to_reference = self._squared if self.cost == "squared" else self._cross_entropy
        cost = to_reference(units, reference)
        if self.debias:
            cost = cost - self._half_own_cost(units if batch is None else batch / radius)
        return radius**2 * cost

    def _squared(self, units: Tensor, reference: ReferenceDistribution) -> Tensor:
        parts = reference.around(reference.axes).to(units.dtype) / reference.radius
        logits = units.detach() / (self.reference_temperature or self.temperature) @ parts.T
        return 2 - 2 * (units * (self._plan_to(reference, logits) @ parts)).sum()

    def _cross_entropy(self, units: Tensor, reference: ReferenceDistribution) -> Tensor:
        """Scaled so that a part attracts a point as strongly as under the squared cost."""
        coordinate = max(units.shape[1] ** -0.5, _LEAST_TEMPERATURE)
        temperature = self.reference_temperature or coordinate
        cosines = reference.cosines(units)
        plan = self._plan_to(reference, cosines.detach() / temperature)
        softer = _SOFTER * temperature
        return -2 * softer * (plan * (cosines / softer).log_softmax(dim=1)).sum()

    def _plan_to(self, reference: ReferenceDistribution, logits: Tensor) -> Tensor:
        plan = sinkhorn_plan(logits.exp_(), reference.weights.to(logits.dtype), self.iterations)
        return plan.roll(len(plan) // 2, 0) if self.swap else plan

    def _half_own_cost(self, units: Tensor) -> Tensor:
        fixed = units.detach()
        kernel = (fixed / self.temperature @ fixed.T).exp_()
        # Two views of one image are meant to coincide, so they exchange no mass.
        kernel.masked_fill_(same_image(len(units) // 2, units.device), 0)
        plan = sinkhorn_plan(kernel, 1 / len(units), self.iterations)
        # The value of Σ Pᵢⱼ zᵢ·zⱼ with its gradient through both factors, in one product.
        overlap = (units * ((plan + plan.T) @ fixed)).sum()
        return 1 - (overlap - overlap.detach() / 2)
