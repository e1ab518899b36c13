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
    kinds = order[order != HUE].reshape(-1, 3)
    blends = blend_coefficients(kinds, np.take_along_axis(factors, kinds, axis=1))
    hue_slot = np.where(factors[:, HUE] != 0, (order == HUE).argmax(axis=1), -1)
    for slot in range(4):
        turning = hue_slot == slot
        turns = upload(factors[turning, HUE], images.device)
        apply_where_(images, turning, partial(turn_hue_, turns=turns))
        if slot < 3:
            blend_(images, upload(blends[:, slot], images.device))


def turn_hue_(images: Tensor, turns: Tensor) -> Tensor:
    """Turn the HSV hue without branches, which are slow on a CPU."""
    red, green, blue = images.split(1, dim=1)
    least = torch.minimum(red, green).clamp_(max=blue)
    chroma = torch.maximum(red, green).clamp_(min=blue).sub_(least)
    # The distance from red along the colour hexagon, -3 to 3, is linear on each half of it.
    hue = (green + blue).sub_(red).sub_(least).div_(chroma + 1e-12).add_(1).copysign_(green - blue)
    hue.add_(turns.view(-1, 1, 1, 1), alpha=6)
    hue.sub_((hue / 6).round_(), alpha=6)
    primaries = torch.arange(2.0, 8, 2, device=images.device) % 6 - 2  # 0, 2, -2, with no upload.
    images.copy_(hue).sub_(primaries.view(1, 3, 1, 1))
    return images.abs_().sub_(3).abs_().sub_(1).clamp_(0, 1).mul_(chroma).add_(least)


def blend_coefficients(kind: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """The weights of a pixel, of its grey and of the image's mean grey, along a new last axis."""
    rest = 1 - factor
    return np.stack([factor, rest * (kind == SATURATION), rest * (kind == CONTRAST)], axis=-1)


def blend_(images: Tensor, coefficients: Tensor) -> Tensor:
    """Move away from black, from each pixel's grey or from the mean grey."""
    own, pixel_grey, mean_grey = coefficients.T[..., None, None, None]
    grey = _luma(images)
    offset = grey.mean(dim=(2, 3), keepdim=True) * mean_grey
    return images.mul_(own).add_(grey.mul_(pixel_grey).add_(offset)).clamp_(0, 1)


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)
