"""What `refine` learns: a small map from a frozen network's stages to a better embedding."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.encoders.networks import build_head


class Refiner(nn.Module):
    """Concatenates three unit vectors: the whitened stages, the network's output and a head's.

    The first `own_width` inputs are the network's output. `head` lists the head's widths, if any.
    """

    centre: Tensor
    axes: Tensor

    def __init__(
        self,
        shape: list[int],
        own_width: int,
        own_weight: float,
        head: list[int] | None = None,
        head_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.own_width, self.own_weight, self.head_weight = own_width, own_weight, head_weight
        self.register_buffer("centre", torch.zeros(shape[0]))
        self.register_buffer("axes", torch.zeros(shape))
        self.head = build_head(head, hidden_norm=True, output_norm=True) if head else None
        self.head_widths = head
        self.width = shape[1] + own_width + (head[-1] if head else 0)

    def describe(self) -> dict[str, Any]:
        return {
            "shape": list(self.axes.shape),
            "own_width": self.own_width,
            "own_weight": self.own_weight,
            "head": self.head_widths,
            "head_weight": self.head_weight,
        }

    def whitened(self, stages: Tensor) -> Tensor:
        return functional.normalize((stages - self.centre) @ self.axes, dim=-1)

    def through_head(self, whitened: Tensor) -> Tensor:
        return self.head(whitened * self.axes.shape[1] ** 0.5)  # type: ignore[misc]

    def forward(self, stages: Tensor) -> Tensor:
        whitened, own = self.whitened(stages), (stages - self.centre)[:, : self.own_width]
        parts = [whitened, self.own_weight * functional.normalize(own, dim=1)]
        if self.head is not None:
            parts.append(
                self.head_weight * functional.normalize(self.through_head(whitened), dim=1)
            )
        return torch.cat(parts, dim=1)
