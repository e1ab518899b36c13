"""Crop, flip, blur and colour operations on a batch, with different parameters for each image.

Crop, flip and blur are separable and linear. Each takes two passes, in which every output row is a
weighted sum of a few input rows. The colour operations take float (N, 3, H, W) images in [0, 1],
and those whose names end in an underscore work in place.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ferryman.views.sampling import CONTRAST, HUE, SATURATION

# Up to this length, a full matrix product beats picking out the rows.
_LONGEST_DENSE_ON_CPU = 64


def upload(values: np.ndarray, device: torch.device) -> Tensor:
    """Copy a host array to a device without making the host wait for it."""
    if values.dtype == np.float64:
        values = values.astype(np.float32)
    tensor = torch.from_numpy(np.ascontiguousarray(values))
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def resized_crop(pixels: Tensor, box: np.ndarray, flip: np.ndarray, size: int) -> Tensor:
    """Turn uint8 (N, H, W, 3) into float (N, 3, size, size) in [0, 1], bilinear and antialiased."""
    n, height, width, _ = pixels.shape
    rows, weights = _resampling(box[:, 0], box[:, 2], np.zeros_like(flip), height, size)
    images = _filtered(pixels.reshape(n, height, width * 3).float(), rows, weights / 255)
    columns = _resampling(box[:, 1], box[:, 3], flip, width, size)
    return _filtered(images.view(n, width, 3 * size), *columns).view(n, 3, size, size)


def blur_radius(largest_sigma: float, size: int) -> int:
    return min(math.ceil(3 * largest_sigma), size - 1)


def gaussian_blur(images: Tensor, sigma: np.ndarray, radius: int) -> Tensor:
    """Blur square (N, 3, S, S) images, each by its own sigma, with reflected borders."""
    size, offsets = images.shape[2], np.arange(-radius, radius + 1)
    kernels = np.exp(-0.5 * (offsets / sigma.repeat(3)[:, None, None]) ** 2)
    kernels /= kernels.sum(axis=2, keepdims=True)
    kernels[kernels < 1e-8] = 0  # Denormal numbers slow a CPU down.
    reflected = size - 1 - np.abs(size - 1 - np.abs(np.arange(size)[:, None] + offsets))
    once = _filtered(images.flatten(0, 1), reflected, kernels)
    return _filtered(once, reflected, kernels).view_as(images)


def _resampling(
    start: np.ndarray, extent: np.ndarray, mirrored: np.ndarray, length: int, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """The (N, size, taps) rows and weights of a triangle filter that widens when it shrinks."""
    start, extent = ((length * each).astype(np.float32)[:, None] for each in (start, extent))
    along = (np.arange(size, dtype=np.float32) + 0.5) / size
    centres = start + extent * np.where(mirrored[:, None], 1 - along, along) - 0.5
    reach = np.maximum(1, extent / size)
    taps = np.arange(1, math.ceil(2 * max(1, length / size)) + 1, dtype=np.float32)
    rows = np.floor(centres - reach) + taps[:, None, None]  # Taps first, which NumPy sums quickly.
    inside = np.abs(rows + 0.5 - start - extent / 2) < extent / 2 + 0.499
    weights = np.maximum(0, 1 - np.abs(rows - centres) / reach) * inside
    weights /= weights.sum(axis=0)
    return np.moveaxis(rows.clip(0, length - 1).astype(np.int64), 0, 2), np.moveaxis(weights, 0, 2)


def _filtered(images: Tensor, rows: np.ndarray, weights: np.ndarray) -> Tensor:
    """Filter (N, L, M) along L, to (N, M, S). `rows` and `weights` broadcast to (N, S, taps)."""
    (n, length, width), device = images.shape, images.device
    picks, factors = torch.broadcast_tensors(upload(rows, device), upload(weights, device))
    if length <= _LONGEST_DENSE_ON_CPU:
        matrix = images.new_zeros(n, picks.shape[1], length).scatter_add_(2, picks, factors)
        return torch.bmm(images.mT, matrix.mT)
    picks = picks + length * torch.arange(n).view(-1, 1, 1)
    summed = torch.nn.functional.embedding_bag(
        picks.flatten(0, 1),
        images.reshape(-1, width),
        mode="sum",
        per_sample_weights=factors.flatten(0, 1),
    )
    # A change to channels last transposes twice as fast as `.mT.contiguous()` does.
    turned = summed.view(n, -1, width, 1).contiguous(memory_format=torch.channels_last)
    return turned.permute(0, 2, 3, 1).view(n, width, -1)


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
    order. The hue rotation is applied between them, once for each image.
    """
    kinds = order[order != HUE].reshape(-1, 3)
    blends = blend_coefficients(kinds, np.take_along_axis(factors, kinds, axis=1))
    hue_slot = np.where(factors[:, HUE] != 0, (order == HUE).argmax(axis=1), -1)
    for slot in range(4):
        turning = hue_slot == slot
        turns = upload(factors[turning, HUE], images.device)
        apply_where_(images, turning, partial(rotate_hue_, turns=turns))
        if slot < 3:
            blend_(images, upload(blends[:, slot], images.device))


def rotate_hue_(images: Tensor, turns: Tensor) -> Tensor:
    """Rotate the HSV hue without branches, which are slow on a CPU."""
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
