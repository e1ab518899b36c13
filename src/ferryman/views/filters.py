"""Resized crop, flip and blur, on a CPU.

Each is separable and linear: two passes, in which every output row is a weighted sum of a few input
rows. The rows and weights differ for every image, and one batched operation applies them all.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ferryman.views.upload import upload

# Up to this length, a full matrix product beats picking out the rows.
_LONGEST_DENSE_ON_CPU = 64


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
    picks, shares = torch.broadcast_tensors(upload(rows, device), upload(weights, device))
    if length <= _LONGEST_DENSE_ON_CPU:
        matrix = images.new_zeros(n, picks.shape[1], length).scatter_add_(2, picks, shares)
        return torch.bmm(images.mT, matrix.mT)
    picks = picks + length * torch.arange(n).view(-1, 1, 1)
    summed = torch.nn.functional.embedding_bag(
        picks.flatten(0, 1),
        images.reshape(-1, width),
        mode="sum",
        per_sample_weights=shares.flatten(0, 1),
    )
    # A change to channels last transposes twice as fast as `.mT.contiguous()` does.
    turned = summed.view(n, -1, width, 1).contiguous(memory_format=torch.channels_last)
    return turned.permute(0, 2, 3, 1).view(n, width, -1)
