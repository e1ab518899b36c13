"""Draw the random parameters of a batch of views.

The draws happen on the host, so choosing which images get an operation never waits for a GPU.
"""

from dataclasses import dataclass, replace

import numpy as np

from ferryman.views.settings import ViewSettings

BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)
NO_JITTER = (1.0, 1.0, 1.0, 0.0)
_CROP_ATTEMPTS = 10


@dataclass(frozen=True)
class ViewParameters:
    """The random choices for a batch, with one row per view."""

    box: np.ndarray  # top, left, height and width, as fractions of the image
    flip: np.ndarray
    jitter: np.ndarray  # the factors, in the columns BRIGHTNESS to HUE
    jitter_order: np.ndarray  # a permutation of those columns
    grey: np.ndarray
    blur_sigma: np.ndarray  # 0 for no blur
    solarise: np.ndarray
    vertical_flip: np.ndarray
    transpose: np.ndarray

    def __getitem__(self, rows: slice) -> "ViewParameters":
        return ViewParameters(**{name: values[rows] for name, values in vars(self).items()})


def sample_parameters(
    settings: ViewSettings, shapes: np.ndarray, rng: np.random.Generator
) -> ViewParameters:
    """Draw one view for each row of `shapes`, the original height and width of an image."""
    n = len(shapes)

    def bernoulli(probability: float) -> np.ndarray:
        return rng.random(n) < probability

    strength = np.array([settings.brightness, settings.contrast, settings.saturation])
    factors = rng.uniform(
        [*np.maximum(0, 1 - strength), -settings.hue], [*(1 + strength), settings.hue], (n, 4)
    )
    drawn = ViewParameters(
        box=_sample_boxes(settings, shapes, rng) / np.tile(shapes, 2),
        flip=bernoulli(settings.flip_probability),
        jitter=np.where(bernoulli(settings.jitter_probability)[:, None], factors, NO_JITTER),
        jitter_order=rng.random((n, 4)).argsort(axis=1),
        grey=bernoulli(settings.grey_probability),
        blur_sigma=rng.uniform(*settings.blur_sigma, n) * bernoulli(settings.blur_probability),
        solarise=bernoulli(settings.solarise_probability),
        vertical_flip=np.zeros(n, bool),
        transpose=np.zeros(n, bool),
    )
    if not settings.quarter_turns:  # Drawing more would change the views of stored runs.
        return drawn
    vertical_flip, transpose = bernoulli(0.5), bernoulli(0.5)
    # An even number of reflections is a rotation.
    return replace(
        drawn,
        flip=drawn.flip ^ vertical_flip ^ transpose,
        vertical_flip=vertical_flip,
        transpose=transpose,
    )


def _sample_boxes(
    settings: ViewSettings, shapes: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Keep each image's first attempt that fits, else the largest central box of a legal ratio."""
    n = len(shapes)
    area = shapes.prod(axis=1, keepdims=True) * rng.uniform(
        *settings.crop_area, (n, _CROP_ATTEMPTS)
    )
    narrowest, widest = settings.crop_ratio
    ratio = np.exp(rng.uniform(np.log(narrowest), np.log(widest), (n, _CROP_ATTEMPTS)))
    attempts = np.sqrt(np.stack([area / ratio, area * ratio], axis=2)).round()
    fits = ((attempts > 0) & (attempts <= shapes[:, None])).all(axis=2)
    found = fits.any(axis=1, keepdims=True)
    central = np.minimum(shapes, (shapes[:, ::-1] * [1 / narrowest, widest]).round())
    extent = np.where(found, attempts[np.arange(n), fits.argmax(axis=1)], central)
    slack = shapes - extent
    corner = np.where(found, np.floor(rng.random((n, 2)) * (slack + 1)), slack // 2)
    return np.concatenate([corner, extent], axis=1)
