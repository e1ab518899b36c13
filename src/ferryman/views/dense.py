"""Make all views of a batch in one pass, from one table of parameters. Accelerators use this.

Each operation is applied to every image, if only as the identity. So no shape depends on the draw,
and the whole can be compiled and captured in a CUDA graph.
"""

import numpy as np
import torch
from torch import Tensor

from ferryman.views.operations import blend_, blend_coefficients, greyscale, rotate_hue_
from ferryman.views.sampling import HUE, ViewParameters

# The box, the blends before and after the hue rotation, that rotation, and six single choices.
_WIDTHS = (4, 9, 9, 1, 6)
_NO_BLEND = (1.0, 0.0, 0.0)


def as_table(drawn: ViewParameters) -> np.ndarray:
    """The parameters as one row of numbers per view."""
    n, order = len(drawn.box), drawn.jitter_order
    kinds = order[order != HUE].reshape(n, 3)
    blends = blend_coefficients(kinds, np.take_along_axis(drawn.jitter, kinds, axis=1))
    early = (np.arange(3) < (order == HUE).argmax(axis=1)[:, None])[..., None]
    columns = (
        drawn.box,
        np.where(early, blends, _NO_BLEND).reshape(n, -1),
        np.where(early, _NO_BLEND, blends).reshape(n, -1),
        drawn.jitter[:, HUE],
        *(
            drawn.flip,
            drawn.grey,
            drawn.blur_sigma,
            drawn.solarise,
            drawn.vertical_flip,
            drawn.transpose,
        ),
    )
    return np.column_stack(columns).astype(np.float32)


def dense_views(pixels: Tensor, table: Tensor, size: int, blur_radius: int) -> Tensor:
    """Turn uint8 (N, H, W, 3) and a table (V, N, ·) into float (V × N, 3, size, size)."""
    box, early, late, turns, choices = table.flatten(0, 1).split(_WIDTHS, dim=1)
    flip, grey, sigma, solarise, vertical_flip, transpose = choices.split(1, dim=1)
    top, left, height, width = box.split(1, dim=1)
    rows = _resampling(top, height, vertical_flip, pixels.shape[1], size)
    columns = _resampling(left, width, flip, pixels.shape[2], size)
    images = torch.einsum("vnsh,nhwc->vncsw", rows.unflatten(0, table.shape[:2]), pixels / 255)
    images = (images.flatten(0, 1).flatten(1, 2) @ columns.mT).unflatten(1, (3, size))
    images = torch.where(transpose.view(-1, 1, 1, 1) > 0, images.mT, images)
    for coefficients in early.split(3, dim=1):
        images = blend_(images, coefficients)
    images = rotate_hue_(images, turns)
    for coefficients in late.split(3, dim=1):
        images = blend_(images, coefficients)
    images = torch.where(grey.view(-1, 1, 1, 1) > 0, greyscale(images), images)
    if blur_radius:
        blur = _blurring(sigma, size, blur_radius)[:, None]
        images = blur @ images @ blur.mT
    images = torch.where(solarise.view(-1, 1, 1, 1) > 0, 0.5 - (images - 0.5).abs(), images)
    return images.contiguous(memory_format=torch.channels_last)


def _resampling(start: Tensor, extent: Tensor, mirrored: Tensor, length: int, size: int) -> Tensor:
    """The (N, size, length) matrices of a triangle filter that widens when it shrinks."""
    start, extent = length * start[..., None], length * extent[..., None]
    along = (torch.arange(size, device=start.device)[:, None] + 0.5) / size
    centres = start + extent * torch.where(mirrored[..., None] > 0, 1 - along, along)
    sources = torch.arange(length, device=start.device) + 0.5
    inside = (sources - start - extent / 2).abs() < extent / 2 + 0.499
    weights = (1 - (sources - centres).abs() / (extent / size).clamp(min=1)).relu() * inside
    return weights / weights.sum(dim=2, keepdim=True)


def _blurring(sigma: Tensor, size: int, radius: int) -> Tensor:
    """The (N, size, size) matrices of Gaussian blurs with reflected borders."""
    sources = torch.arange(size, device=sigma.device)
    sigma = sigma[..., None].clamp(min=1e-3)

    def taps(positions: Tensor) -> Tensor:
        offsets = positions - sources[:, None]
        return (-0.5 * (offsets / sigma).square()).exp() * (offsets.abs() <= radius)

    weights = (
        taps(sources)
        + taps(-sources) * (sources > 0)
        + taps(2 * (size - 1) - sources) * (sources < size - 1)
    )
    return weights / weights.sum(dim=2, keepdim=True)
