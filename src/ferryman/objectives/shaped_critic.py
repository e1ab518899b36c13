"""A critic that is 1-Lipschitz by its shape, and that can tell a flat batch from a spread one."""

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError
from ferryman.objectives.reference import Reference

_OFFSET_RATE = 0.002  # In radii, for a part that gets none of its share, or twice that.
_MOST_CROWDING = 4.0
_FORM_RATE = 0.15


class ShapedCritic(nn.Module):
    """f(z) = (1 − s) · minₖ (‖z − cₖ‖ − bₖ) + s · zᵀAz / 2R, where A has a norm of at most 1.

    The first term has the shape of W1's optimal critic for a discrete reference. But W1 hardly
    changes with the batch's rank, so alignment would flatten the batch unopposed. The second term
    rises in whichever directions the batch uses more than the reference does.
    """

    def __init__(self, reference: Reference, quadratic_share: float) -> None:
        super().__init__()
        if not 0 <= quadratic_share <= 1:
            raise FerrymanError(f"quadratic_share is {quadratic_share}. Use 0 to 1.")
        self.share, (parts, dim) = quadratic_share, reference.axes.shape
        self.offsets = nn.Parameter(torch.zeros(parts), requires_grad=False)
        self.form = nn.Parameter(torch.zeros(dim, dim), requires_grad=False)

    def forward(self, points: Tensor, reference: Reference) -> Tensor:
        units = points / reference.radius
        least = (_distances(units, reference) - self.offsets).min(dim=1).values
        quadratic = (units @ self.form.to(units.dtype) * units).sum(dim=1) / 2
        return reference.radius * ((1 - self.share) * least + self.share * quadratic)

    @torch.no_grad()
    def ascend(self, points: Tensor, reference: Reference, updates: int) -> None:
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


def _distances(units: Tensor, reference: Reference) -> Tensor:
    squares = units.square().sum(dim=1, keepdim=True) + 1 - 2 * reference.cosines(units)
    return squares.clamp(min=1e-6).sqrt()
