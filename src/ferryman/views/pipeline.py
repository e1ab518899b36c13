"""Turn a batch of stored pixels into random views."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ferryman.core.composite import grouped
from ferryman.views.dense import as_table, dense_views
from ferryman.views.operations import (
    apply_where_,
    blur_radius,
    gaussian_blur,
    greyscale,
    jitter_,
    resized_crop,
    solarise_,
    upload,
)
from ferryman.views.sampling import ViewParameters, sample_parameters
from ferryman.views.settings import ViewSettings

# A CPU works through the batch in pieces that stay in its cache between operations.
_CPU_PIECE_PIXELS = 2**19
_ALL = slice(None)


class RandomViews:
    """Makes one view per setting: crop, flip, rotate, jitter, greyscale, blur, then solarise."""

    def __init__(self, settings: Sequence[ViewSettings], size: int) -> None:
        self.settings = settings
        self.size = size
        sigmas = [each.blur_sigma[1] for each in settings]
        blurs = any(each.blur_probability for each in settings)
        self._blur_radius = blur_radius(max(sigmas), size) if blurs else 0

    def __call__(
        self, pixels: Tensor, shapes: np.ndarray, rng: np.random.Generator, shard: slice = _ALL
    ) -> Tensor:
        """Make the views of each uint8 (N, H, W, 3) image: all first views, then all second.

        `shapes` holds each image's height and width before it was stored, so that crops have
        their true proportions. If `pixels` are only a `shard` of the batch that `shapes` describes,
        they get the views that they would get in the whole batch. The result is float
        (views × N, 3, size, size), channels last.
        """
        if not pixels.is_cpu:
            return self.from_table(pixels, upload(self.table(shapes, rng)[:, shard], pixels.device))
        n = len(pixels)
        views = torch.empty(len(self.settings), n, self.size, self.size, 3)
        views = views.permute(0, 1, 4, 2, 3)
        piece = max(1, _CPU_PIECE_PIXELS // self.size**2)
        for view, settings in zip(views, self.settings, strict=True):
            parameters = sample_parameters(settings, shapes, rng)[shard]
            for start in range(0, n, piece):
                rows = slice(start, start + piece)
                view[rows] = self.apply(pixels[rows], parameters[rows])
        return views.flatten(0, 1)

    def table(self, shapes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The random parameters that a call would draw, for `from_table`."""
        return np.stack([as_table(sample_parameters(each, shapes, rng)) for each in self.settings])

    def from_table(self, pixels: Tensor, table: Tensor) -> Tensor:
        return dense_views(pixels, table, self.size, self._blur_radius)

    def apply(self, pixels: Tensor, parameters: ViewParameters) -> Tensor:
        images = resized_crop(pixels, parameters.box, parameters.flip, self.size)
        apply_where_(images, parameters.vertical_flip, lambda some: some.flip(2))
        apply_where_(images, parameters.transpose, lambda some: some.mT.contiguous())
        jitter_(images, parameters.jitter, parameters.jitter_order)
        apply_where_(images, parameters.grey, greyscale)
        blurred = parameters.blur_sigma > 0
        blur = partial(
            gaussian_blur, sigma=parameters.blur_sigma[blurred], radius=self._blur_radius
        )
        apply_where_(images, blurred, blur)
        apply_where_(images, parameters.solarise, solarise_)
        return images


def view_of_bands(pixels: Tensor, settings: ViewSettings, rng: np.random.Generator) -> Tensor:
    """One view of each square image. More than three bands are transformed alike, never mixed."""
    n, size, _, bands = pixels.shape
    shapes = np.full((n, 2), size)
    if bands == 3:
        return RandomViews([settings], size)(pixels, shapes, rng)
    unmixed = replace(settings, saturation=0, hue=0, grey_probability=0, solarise_probability=0)
    make, seed = RandomViews([unmixed], size), rng.integers(2**32)
    groups = (group.contiguous() for group in pixels[..., grouped(bands)].split(3, dim=3))
    views = [make(group, shapes, np.random.default_rng(seed)) for group in groups]
    return torch.cat(views, dim=1)[:, :bands]
