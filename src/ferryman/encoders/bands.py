"""Embed more than three bands with a network for RGB: three at a time, beside their statistics."""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.core.composite import grouped, n_groups

_MOST_SLOTS, _MOST_WIDTH = 5, 7_168
# benchmarks/inputs/bands.py chose this, beside the network's features, which count as 1.
STATISTICS_WEIGHT = 2.0
_USUAL, _FLOOR = (0.3, 0.08), 0.02


class BandGroups(nn.Module):
    """Splits bands into groups of three, and merges the groups' features.

    Neighbouring groups are averaged into one of the `slots`, so that the width is bounded. With
    `own_width`, only that many of a group's features are the network's output. The rest come from
    inner stages, and are appended for a refiner, together with the statistics.
    """

    def __init__(
        self, count: int, slots: int, weight: float, width: int, own_width: int | None = None
    ) -> None:
        super().__init__()
        self.count, self.slots, self.weight = count, slots, weight
        self.group_width, self.own_width = width, own_width
        self.groups = n_groups(count)
        self.width = slots * width + 2 * count * (2 if own_width else 1)

    @classmethod
    def around(cls, count: int, width: int, own_width: int | None = None) -> "BandGroups":
        slots = min(n_groups(count), _MOST_SLOTS, max(1, _MOST_WIDTH // width))
        return cls(count, slots, STATISTICS_WEIGHT, width, own_width)

    def describe(self) -> dict[str, Any]:
        stored = {key: getattr(self, key) for key in ("count", "slots", "weight", "own_width")}
        return stored | {"width": self.group_width}

    def part_widths(self, widths: list[int]) -> list[int]:
        """Return the widths of the merged parts, given those of one group with its output first."""
        own, *stages = widths
        return [self.slots * own + 2 * self.count, *stages * self.slots, 2 * self.count]

    def split(self, images: Tensor) -> Tensor:
        """Rearrange (N, count, H, W) as (N × groups, 3, H, W)."""
        spare = len(grouped(self.count)) - self.count
        rgb = torch.cat([images, *[images[:, -1:]] * spare], dim=1).unflatten(1, (-1, 3))
        rgb = rgb.flatten(0, 1)
        return rgb.contiguous(memory_format=torch.channels_last) if images.stride(1) == 1 else rgb

    def by_slot(self, features: Tensor) -> Tensor:
        """Average the features (N × groups, ...) of the groups in each slot, as (N, slots, ...)."""
        features = features.unflatten(0, (-1, self.groups))
        edges = [slot * self.groups // self.slots for slot in range(self.slots + 1)]
        return torch.stack([features[:, a:b].mean(dim=1) for a, b in pairwise(edges)], dim=1)

    def merge(self, features: Tensor, images: Tensor) -> Tensor:
        slots = self.by_slot(features)
        own = functional.normalize(slots[..., : self.own_width], dim=2).flatten(1)
        statistics = self.weight * band_statistics(images).to(features.dtype)
        merged = [own / self.slots**0.5, statistics]
        if self.own_width:
            merged += [slots[..., self.own_width :].flatten(1), statistics]
        return torch.cat(merged, dim=1)


def band_statistics(images: Tensor) -> Tensor:
    """Return the logarithms of each band's mean and deviation, ignoring all-black pixels."""
    values = images / 255 if images.dtype == torch.uint8 else images
    known = (values.amax(dim=1, keepdim=True) > 0).to(values.dtype)
    n = known.sum(dim=(2, 3), keepdim=True).clamp(min=1)
    mean = values.sum(dim=(2, 3), keepdim=True) / n
    deviation = (((values - mean).square() * known).sum(dim=(2, 3), keepdim=True) / n).sqrt()
    logs = [
        ((each.flatten(1) + _FLOOR) / usual).log()
        for each, usual in zip((mean, deviation), _USUAL, strict=True)
    ]
    return torch.cat(logs, dim=1) / math.sqrt(values.shape[1])
