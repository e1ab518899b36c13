"""The loss of "VICReg: Variance-Invariance-Covariance Regularization"."""

from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, off_diagonal_squares

_VARIANCE_FLOOR = 1e-4


class VICReg(Objective):
    """The VICReg loss, a weighted sum of an invariance, a variance and a covariance term.

    The variance term is averaged over the two views, and the covariance term is summed over them.

    Parameters
    ----------
    invariance_weight : float, default=25.0
        The weight of the mean squared difference between the two views.
    variance_weight : float, default=25.0
        The weight of the penalty on coordinates whose standard deviation is below 1.
    covariance_weight : float, default=1.0
        The weight of the squared covariances between different coordinates.
    feature_weight : float, default=0.0
        The weight of the same loss computed on the backbone's features. If it is above 0, each
        call must pass `features`. The features are first scaled to a mean variance of 1. Their
        covariance term grows with their width, so it is rescaled to the width of the head.

    Examples
    --------
    >>> views = torch.eye(4)
    >>> objective = ferryman.objectives.VICReg(covariance_weight=0)
    >>> round(objective(views, views).item(), 2)
    12.5
    """

    def __init__(
        self,
        *,
        invariance_weight: float = 25.0,
        variance_weight: float = 25.0,
        covariance_weight: float = 1.0,
        feature_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.invariance_weight = invariance_weight
        self.variance_weight = variance_weight
        self.covariance_weight = covariance_weight
        self.feature_weight, self.needs_features = feature_weight, feature_weight > 0

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None, features: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        loss, terms = self._weighted(first, second)
        if features is None:
            return loss, terms
        n, dim = first.shape
        scaled = features * (features.var(dim=0).mean() + _VARIANCE_FLOOR).rsqrt()
        on_features, _ = self._weighted(scaled[:n], scaled[n:], dim / features.shape[1])
        return loss + self.feature_weight * on_features, terms | {"on_features": on_features}

    def _weighted(
        self, first: Tensor, second: Tensor, narrowing: float = 1.0
    ) -> tuple[Tensor, dict[str, Tensor]]:
        invariance = functional.mse_loss(first, second)
        variance = (_missing_deviation(first) + _missing_deviation(second)) / 2
        covariance = _covariance(first) + _covariance(second)
        loss = (
            self.invariance_weight * invariance
            + self.variance_weight * variance
            + self.covariance_weight * narrowing * covariance
        )
        return loss, {"invariance": invariance, "variance": variance, "covariance": covariance}


def _missing_deviation(view: Tensor) -> Tensor:
    return (1 - (view.var(dim=0) + _VARIANCE_FLOOR).sqrt()).relu().mean()


def _covariance(view: Tensor) -> Tensor:
    centred = view - view.mean(dim=0)
    n, width = view.shape
    if width <= n:
        return off_diagonal_squares(centred.T @ centred / (n - 1)) / width
    # The smaller Gram matrix has the same sum of squares.
    squares = (centred @ centred.T).square().sum() - centred.square().sum(dim=0).square().sum()
    return squares / (n - 1) ** 2 / width
