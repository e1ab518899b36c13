"""The base class of objectives, and helpers that several of them use."""

import math
from collections.abc import Hashable, Sequence
from itertools import combinations
from typing import ClassVar

import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError


class Objective(nn.Module):
    """The base class of losses that compare two views of each image.

    To define your own, subclass it and implement `loss`, which always receives tensors of at least
    float32 precision. `pretrain` accepts an instance as its `method`, and also trains any
    parameters that the instance has.

    Attributes
    ----------
    terms : dict of str to Tensor
        The named terms of the most recent loss, detached from the graph. `pretrain` logs them.
    needs_labels : bool
        Set it to True in a subclass to receive the labels of the images.
    needs_features : bool
        Set it to True to receive the argument `features` as well. It holds the backbone's outputs
        for the first views, followed by those for the second views.

    Examples
    --------
    >>> class Agreement(ferryman.objectives.Objective):
    ...     def loss(self, first, second, labels):
    ...         gap = (first - second).square().mean()
    ...         return gap, {"gap": gap}
    >>> Agreement()(torch.zeros(4, 2), torch.ones(4, 2))
    tensor(1.)
    """

    needs_labels: ClassVar[bool] = False
    needs_features = False

    def __init__(self) -> None:
        super().__init__()
        self.terms: dict[str, Tensor] = {}

    def forward(
        self,
        first: Tensor,
        second: Tensor,
        labels: Tensor | None = None,
        features: Sequence[Tensor] | None = None,
    ) -> Tensor:
        """Compute the loss of one batch. Call the objective itself, as with any torch module.

        Parameters
        ----------
        first, second : Tensor of shape (n, d)
            The outputs of the projection head for two views of the same images.
        labels : Tensor of shape (n,), optional
            The class of each image. It is required if `needs_labels` is True.
        features : pair of Tensor, optional
            The backbone's outputs for the two views. They are required if `needs_features` is True.

        Returns
        -------
        Tensor
            The loss, as a scalar.
        """
        if first.ndim != 2 or first.shape != second.shape or len(first) < 2:
            raise FerrymanError(
                f"{type(self).__name__} received tensors of the shapes {tuple(first.shape)} and "
                f"{tuple(second.shape)}. Pass two tensors of the same shape (n, d), "
                "with n at least 2."
            )
        dtype = torch.promote_types(first.dtype, torch.float32)
        extra = {}
        if self.needs_features:
            if features is None or [f.shape[:-1] for f in features] != [first.shape[:1]] * 2:
                raise FerrymanError(
                    f"This {type(self).__name__} also needs the backbone's outputs. Pass "
                    f"features=(first, second), two tensors of {len(first)} rows."
                )
            extra["features"] = torch.cat(list(features)).to(dtype)
        with torch.autocast(first.device.type, enabled=False):
            loss, terms = self.loss(first.to(dtype), second.to(dtype), labels, **extra)
        self.terms = {name: term.detach() for name, term in terms.items()}
        return loss

    def loss(
        self, first: Tensor, second: Tensor, labels: Tensor | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the loss and its terms. Every subclass implements this method.

        Parameters
        ----------
        first, second : Tensor of shape (n, d)
            The outputs of the projection head for the two views.
        labels : Tensor of shape (n,) or None
            The class of each image.

        Returns
        -------
        tuple
            The loss, and a dict of its terms by name.
        """
        raise NotImplementedError

    def _plan_step(self) -> Hashable | None:
        """Make the host's decisions for the next call, and return a key for them.

        Calls with equal keys do the same on the device, so a CUDA graph can replay them. None rules
        that out, and is what a loss from outside this package gets: it may count steps in Python.
        """
        return () if type(self).__module__.startswith(f"{__package__}.") else None

    def diagnose(self, outputs: Tensor) -> dict[str, Tensor]:
        """Return further statistics of a batch of outputs, which `pretrain` logs."""
        return {}

    def centres(self) -> Tensor | None:
        """Return the fixed points in the output space to store with the encoder, if any."""
        return None


def mean_over_pairs(
    objective: Objective,
    outputs: Sequence[Tensor],
    labels: Tensor | None,
    features: Sequence[Tensor] | None,
) -> Tensor:
    """The loss of any number of views of each image. The objective's `terms` become means too."""
    losses, terms = [], []
    for i, j in combinations(range(len(outputs)), 2):
        pair = None if features is None else (features[i], features[j])
        losses.append(objective(outputs[i], outputs[j], labels, pair))
        terms.append(objective.terms)
    if len(losses) == 1:
        return losses[0]
    objective.terms = {name: torch.stack([t[name] for t in terms]).mean() for name in terms[0]}
    return torch.stack(losses).mean()


def allow_capture(optimiser: torch.optim.Optimizer) -> None:
    """Fused Adam refuses a CUDA graph without this flag, and warns if it is set outside one."""
    for group in optimiser.param_groups:
        if "capturable" in group:
            group["capturable"] = (
                group["params"][0].is_cuda and torch.cuda.is_current_stream_capturing()
            )


def require_positive(**settings: float) -> None:
    for name, value in settings.items():
        if not 0 < value < math.inf:
            raise FerrymanError(f"The objective's {name} is {value}. Use a number above 0.")


def off_diagonal_squares(matrix: Tensor) -> Tensor:
    return matrix.square().sum() - matrix.diagonal().square().sum()


def same_image(n: int, device: torch.device) -> Tensor:
    """Which pairs among n first views followed by n second views show one image."""
    return torch.eye(n, dtype=torch.bool, device=device).repeat(2, 2)
