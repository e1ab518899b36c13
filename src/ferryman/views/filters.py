"""Resized crop, flip and blur.

Each is separable and linear, so two batched matrix products apply a different one to every image.
"""

import math

import numpy as np
import torch
from torch import Tensor

from ferryman.views.upload import upload


def resized_crop(pixels: Tensor, box: np.ndarray, flip: np.ndarray, size: int) -> Tensor:
    """Turn uint8 (N, H, W, 3) into float (N, 3, size, size) in [0, 1], bilinear and antialiased."""
    n, height, width, _ = pixels.shape
    down = _resampling(box[:, 0], box[:, 2], np.zeros_like(flip), height, size, pixels.device)
    across = _resampling(box[:, 1], box[:, 3], flip, width, size, pixels.device)
    # Each product moves the axis that it resamples to the end, which also yields channels first.
    images = torch.bmm(pixels.reshape(n, height, width * 3).float().mT, down)
    images = torch.bmm(images.view(n, width, 3 * size).mT, across.div_(255))
    return images.view(n, 3, size, size)


def _resampling(
    start: np.ndarray,
    extent: np.ndarray,
    mirrored: np.ndarray,
    length: int,
    size: int,
    device: torch.device,
) -> Tensor:
    """The (N, length, size) weights of a triangle filter that widens when it shrinks."""
    start, extent = (start * length)[:, None], (extent * length)[:, None]
    along = (np.arange(size) + 0.5) / size
    centres = start + extent * np.where(mirrored[:, None], 1 - along, along)
    reach = np.maximum(1, extent / size)
    taps = np.arange(length) + 0.5
    # Pixels outside the box are moved out of every filter's reach.
    inside = np.abs(taps - start - extent / 2) < extent / 2 + 0.5 - 1e-6
    positions = np.where(inside, taps / reach, -2.0)
    weights = upload(positions, device)[:, :, None] - upload(centres / reach, device)[:, None, :]
    weights.abs_().neg_().add_(1).clamp_(min=0)
    return weights.div_(weights.sum(dim=1, keepdim=True))


def blur_radius(largest_sigma: float, size: int) -> int:
    return min(math.ceil(3 * largest_sigma), size - 1)


def gaussian_blur(images: Tensor, sigma: np.ndarray, radius: int) -> Tensor:
    """Blur square (N, 3, S, S) images, each by its own sigma, with reflected borders."""
    n, _, size, _ = images.shape
    offsets = np.arange(-radius, radius + 1)
    kernels = np.exp(-0.5 * (offsets / sigma[:, None]) ** 2)
    kernels /= kernels.sum(axis=1, keepdims=True)
    kernels[kernels < 1e-8] = 0  # Denormal numbers slow a CPU down.
    reflected = size - 1 - np.abs(size - 1 - np.abs(np.arange(size)[:, None] + offsets))
    weights = images.new_zeros(n, size, size).scatter_add_(
        2,
        upload(reflected, images.device).expand(n, -1, -1),
        upload(kernels, images.device)[:, None].expand(-1, size, -1),
    )
    across = torch.bmm(images.reshape(n, 3 * size, size), weights.mT)
    return weights[:, None] @ across.view(n, 3, size, size)
