"""Match a reference by entropic optimal transport, solved on the batch's own device."""

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import require_positive, same_image
from ferryman.objectives.reference import Reference

# Below this, exp(−2 / temperature) leaves the range of float32.
_LEAST_TEMPERATURE = 0.025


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

    Costs are squared distances. Entropic transport alone blurs each point's target over many
    parts, which draws the batch into a few directions. Subtracting its transport onto itself
    removes that bias. The plans need no gradient, being optimal.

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
    ) -> None:
        super().__init__()
        require_positive(iterations=iterations)
        for given in (temperature, reference_temperature):
            if given is not None and not given >= _LEAST_TEMPERATURE:
                raise FerrymanError(f"A temperature is {given}. Use {_LEAST_TEMPERATURE} or more.")
        self.temperature, self.iterations, self.debias = temperature, iterations, debias
        self.swap, self.reference_temperature = swap, reference_temperature or temperature

    def forward(self, points: Tensor, reference: Reference) -> Tensor:
        radius = reference.radius
        units = points / radius
        parts = reference.around(reference.axes).to(units.dtype) / radius
        plan = self._plan(
            units / self.reference_temperature, parts, reference.weights.to(units.dtype)
        )
        targets = (plan @ parts).roll(self.swap * len(units) // 2, 0)
        cost = 2 - 2 * (units * targets).sum()
        if self.debias:
            # Two views of one image are meant to coincide, so they exchange no mass.
            barred = same_image(len(units) // 2, units.device)
            plan = self._plan(units / self.temperature, units, 1 / len(units), barred)
            # The value of Σ Pᵢⱼ zᵢ·zⱼ with its gradient through both factors, in one product.
            overlap = (units * ((plan + plan.T) @ units.detach())).sum()
            cost = cost - (1 - (overlap - overlap.detach() / 2))
        return radius**2 * cost

    @torch.no_grad()
    def _plan(
        self, rows: Tensor, columns: Tensor, mass: Tensor | float, barred: Tensor | None = None
    ) -> Tensor:
        kernel = (rows @ columns.T).exp_()
        if barred is not None:
            kernel.masked_fill_(barred, 0)
        return sinkhorn_plan(kernel, mass, self.iterations)
