"""The loss of "VICReg: Variance-Invariance-Covariance Regularization"."""

from torch import Tensor
from torch.nn import functional

from ferryman.objectives.base import Objective, off_diagonal_squares

_VARIANCE_FLOOR = 1e-4


class VICReg(Objective):
    """A weighted sum of three terms. Variance is averaged over the views, covariance summed.

    Parameters
    ----------
    invariance_weight : float, default=25.0
        On the mean squared difference of the two views.
    variance_weight : float, default=25.0
        On how far each coordinate's standard deviation falls short of 1.
    covariance_weight : float, default=1.0
        On the squared covariances of different coordinates.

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
    ) -> None:
        super().__init__()
        self.invariance_weight = invariance_weight
        self.variance_weight = variance_weight
        self.covariance_weight = covariance_weight

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        invariance = functional.mse_loss(first, second)
        variance = (_missing_deviation(first) + _missing_deviation(second)) / 2
        covariance = _covariance(first) + _covariance(second)
        loss = (
            self.invariance_weight * invariance
            + self.variance_weight * variance
            + self.covariance_weight * covariance
        )
        return loss, {"invariance": invariance, "variance": variance, "covariance": covariance}


def _missing_deviation(view: Tensor) -> Tensor:
    return (1 - (view.var(dim=0) + _VARIANCE_FLOOR).sqrt()).relu().mean()


def _covariance(view: Tensor) -> Tensor:
    centred = view - view.mean(dim=0)
    return off_diagonal_squares(centred.T @ centred / (len(view) - 1)) / view.shape[1]
