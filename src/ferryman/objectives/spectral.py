"""From "Provable Guarantees for Self-Supervised Deep Learning with Spectral Contrastive Loss"."""

from torch import Tensor

from ferryman.objectives.base import Objective, off_diagonal_squares, require_positive


class Spectral(Objective):
    """The spectral contrastive loss.

    The loss is (negative − 2 · positive) / μ. Here, positive is the mean dot product between the
    two views of an image, and negative is the mean squared dot product between different images.

    Parameters
    ----------
    squared_radius : float, default=1.0
        The largest squared norm of an output (μ). Longer outputs are scaled down to it.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.Spectral()
    >>> round(objective(views, views).item(), 2)
    -2.0
    """

    def __init__(self, *, squared_radius: float = 1.0) -> None:
        super().__init__()
        require_positive(squared_radius=squared_radius)
        self.squared_radius = squared_radius

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        n = len(first)
        products = self._clipped(first) @ self._clipped(second).T
        positive = products.diagonal().mean()
        negative = off_diagonal_squares(products) / (n * (n - 1))
        loss = (negative - 2 * positive) / self.squared_radius
        return loss, {"positive": positive, "negative": negative}

    def _clipped(self, view: Tensor) -> Tensor:
        return view / (view.norm(dim=1, keepdim=True) / self.squared_radius**0.5).clamp(min=1)
