"""DM's reference distribution: well-separated parts on a sphere."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.core.errors import FerrymanError
from ferryman.objectives.base import require_positive


class ReferenceDistribution(nn.Module):
    """R · normalise(centre + ε · unit noise), with centre i drawn with weight αᵢ.

    The first `dim` centres are randomly signed coordinate axes. Further ones are their opposites.
    """

    axes: Tensor
    weights: Tensor

    def __init__(
        self, dim: int, parts: int, epsilon: float, radius: float, weights: Sequence[float] | None
    ) -> None:
        super().__init__()
        require_positive(radius=radius)
        if not 2 <= parts <= 2 * dim:
            raise FerrymanError(
                f"The objective's parts is {parts}. With a dim of {dim}, use 2 to {2 * dim}."
            )
        if not 0 <= epsilon < 1:
            raise FerrymanError(
                f"The objective's epsilon is {epsilon}. Use at least 0 and less than 1."
            )
        masses = torch.ones(parts) if weights is None else torch.tensor(weights).float()
        if masses.shape != (parts,) or not (masses > 0).all():
            raise FerrymanError(
                f"The objective's part_weights must be {parts} positive numbers, one per part."
            )
        self.epsilon, self.radius = epsilon, radius
        axes = torch.diag(torch.randint(2, (dim,)) * 2.0 - 1)
        self.register_buffer("axes", torch.cat([axes, -axes])[:parts].clone())
        self.register_buffer("weights", masses / masses.sum())

    def cosines(self, units: Tensor) -> Tensor:
        """`units @ axes.T`, read off the coordinates."""
        signs = self.axes.diagonal().to(units.dtype)
        along = units[:, : len(signs)] * signs
        opposites = len(self.axes) - len(signs)
        return torch.cat([along, -along[:, :opposites]], dim=1) if opposites else along

    def around(self, axes: Tensor, noise: Tensor | None = None) -> Tensor:
        """One point of the reference near each of these unit centres."""
        noise = torch.randn_like(axes) if noise is None else noise
        points = axes + self.epsilon * functional.normalize(noise, dim=1)
        return self.radius * functional.normalize(points, dim=1)

    def sample(self, n: int) -> Tensor:
        """A stratified draw: each part gets its expected number of the n points, to within one."""
        device = self.axes.device
        quantiles = (torch.randperm(n, device=device) + torch.rand(1, device=device)) / n
        parts = torch.bucketize(quantiles, self.weights.cumsum(dim=0)[:-1].float())
        return self.around(self.axes[parts])
