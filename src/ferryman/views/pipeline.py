"""Turn a batch of stored pixels into random views."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from ferryman.views.colour import apply_where_, greyscale, jitter_, solarise_
from ferryman.views.filters import blur_radius, gaussian_blur, resized_crop
from ferryman.views.sampling import ViewParameters, sample_parameters
from ferryman.views.settings import ViewSettings

# A CPU works through the batch in pieces that stay in its cache between operations.
_CPU_PIECE_PIXELS = 2**19


class RandomViews:
    """Crop, flip, jitter, greyscale, blur and solarise, in that order."""

    def __init__(self, settings: ViewSettings, size: int) -> None:
        self.settings = settings
        self.size = size

    def __call__(
        self, pixels: Tensor, shapes: np.ndarray, rng: np.random.Generator, count: int = 1
    ) -> Tensor:
        """Make `count` views of each uint8 (N, H, W, 3) image: all first views, then all second.

        `shapes` holds each image's height and width before it was stored, so that crops have
        their true proportions. The result is float (count × N, 3, size, size), channels last.
        """
        n = len(pixels)
        views = torch.empty(count, n, self.size, self.size, 3, device=pixels.device)
        views = views.permute(0, 1, 4, 2, 3)
        piece = max(1, _CPU_PIECE_PIXELS // self.size**2) if pixels.is_cpu else n
        for view in views:
            parameters = sample_parameters(self.settings, shapes, rng)
            for start in range(0, n, piece):
                rows = slice(start, start + piece)
                view[rows] = self.apply(pixels[rows], parameters[rows])
        return views.flatten(0, 1)

    def apply(self, pixels: Tensor, parameters: ViewParameters) -> Tensor:
        images = resized_crop(pixels, parameters.box, parameters.flip, self.size)
        jitter_(images, parameters.jitter, parameters.jitter_order)
        apply_where_(images, parameters.grey, greyscale)
        blurred = parameters.blur_sigma > 0
        radius = blur_radius(self.settings.blur_sigma[1], self.size)
        blur = partial(gaussian_blur, sigma=parameters.blur_sigma[blurred], radius=radius)
        apply_where_(images, blurred, blur)
        apply_where_(images, parameters.solarise, solarise_)
        return images
