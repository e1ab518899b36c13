"""Colour operations on float (N, 3, H, W) images in [0, 1]. All but `greyscale` work in place."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ferryman.views.sampling import CONTRAST, HUE, SATURATION
from ferryman.views.upload import upload


def apply_where_(images: Tensor, chosen: np.ndarray, change: Callable[[Tensor], Tensor]) -> None:
    """Replace the chosen images by `change` of them, spending nothing on the others."""
    if chosen.any():
        rows = upload(np.flatnonzero(chosen), images.device)
        images.index_copy_(0, rows, change(images.index_select(0, rows)))


def greyscale(images: Tensor) -> Tensor:
    return _luma(images).expand_as(images)


def solarise_(images: Tensor) -> Tensor:
    return images.sub_(0.5).abs_().neg_().add_(0.5)


def jitter_(images: Tensor, factors: np.ndarray, order: np.ndarray) -> None:
    """Adjust brightness, contrast, saturation and hue, in each image's own order.

    The first three are one formula with different coefficients, so three passes serve every
    order. The turn of hue is slipped in between them, once for each image.
    """
    blends = order[order != HUE].reshape(-1, 3)
    hue_slot = np.where(factors[:, HUE] != 0, (order == HUE).argmax(axis=1), -1)
    for slot in range(4):
        turning = hue_slot == slot
        apply_where_(images, turning, partial(turn_hue_, turns=factors[turning, HUE]))
        if slot < 3:
            kind = blends[:, slot]
            _blend_(images, kind, factors[np.arange(len(kind)), kind])


def turn_hue_(images: Tensor, turns: np.ndarray) -> Tensor:
    """Turn the HSV hue without branches, which are slow on a CPU."""
    red, green, blue = images.split(1, dim=1)
    least = torch.minimum(red, green).clamp_(max=blue)
    chroma = torch.maximum(red, green).clamp_(min=blue).sub_(least)
    # The distance from red along the colour hexagon, -3 to 3, is linear on each half of it.
    hue = (green + blue).sub_(red).sub_(least).div_(chroma + 1e-12).add_(1).copysign_(green - blue)
    hue.add_(upload(6 * turns, images.device).view(-1, 1, 1, 1))
    hue.sub_((hue / 6).round_(), alpha=6)
    primaries = upload(np.array([0.0, 2.0, -2.0]), images.device).view(1, 3, 1, 1)
    torch.sub(hue, primaries, out=images)
    return images.abs_().sub_(3).abs_().sub_(1).clamp_(0, 1).mul_(chroma).add_(least)


def _blend_(images: Tensor, kind: np.ndarray, factor: np.ndarray) -> None:
    """Move away from black, from the mean grey or from each pixel's grey, according to `kind`."""
    rest = 1 - factor
    coefficients = np.stack([factor, rest * (kind == SATURATION), rest * (kind == CONTRAST)])
    own, pixel_grey, mean_grey = upload(coefficients, images.device).view(3, -1, 1, 1, 1)
    grey = _luma(images)
    offset = grey.mean(dim=(2, 3), keepdim=True) * mean_grey
    images.mul_(own).add_(grey.mul_(pixel_grey).add_(offset)).clamp_(0, 1)


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
