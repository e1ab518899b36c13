"""A Hugging Face image processor as a `Preprocessing`, checked against the processor itself."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
from PIL import Image

from ferryman.core.preprocessing import WHOLE, Preprocessing, resized

_TOLERANCE = 0.005  # Of the full range, on average. A crop that is one pixel off exceeds it.
_LEVIT_MARGIN = 256 / 224


@dataclass(frozen=True)
class Processing:
    """A processor as a transform of one image."""

    processor: Any
    grey: bool = False

    def __call__(self, image: Image.Image) -> np.ndarray:
        image = image.convert("L") if self.grey else image
        return self.processor(images=image, return_tensors="pt")["pixel_values"][0].numpy()


def preprocessing_of(processor: Any) -> Preprocessing | None:
    """Return the square crop that reproduces a processor's output, or None if there is none."""
    process, stated = Processing(processor), processor.to_dict()
    noise = np.random.default_rng(0).integers(256, size=(15, 20, 3), dtype=np.uint8)
    image = Image.fromarray(noise).resize((613, 460), Image.Resampling.BICUBIC)
    wanted = process(image)
    if wanted.ndim != 3 or wanted.shape != (3, wanted.shape[2], wanted.shape[2]):
        return None
    colours = _colours(process, stated, wanted.shape[2])
    wanted = (
        np.moveaxis(wanted[::-1] if colours.bgr else wanted, 0, -1) * colours.std + colours.mean
    )
    for candidate in _geometries(stated, colours):
        if np.abs(np.asarray(resized(image, candidate)) / 255 - wanted).mean() < _TOLERANCE:
            return candidate
    return None


def squashing_like(process: Processing) -> Preprocessing | None:
    """Return whole-image preprocessing with the size and the colours of a processor.

    The result is None if its output is not square, or if it does more to colours than scale them.
    """
    probe = process(Image.new("RGB", (256, 256), (128,) * 3))
    if probe.ndim != 3 or (size := probe.shape[1]) != probe.shape[2]:
        return None
    colours = _colours(process, process.processor.to_dict(), size).with_resize(WHOLE)
    grey = probe[0, size // 2, size // 2] * colours.std[-colours.bgr] + colours.mean[-colours.bgr]
    return colours if abs(grey - 128 / 255) < _TOLERANCE else None


def colours_stated_by(processor: Any) -> Preprocessing | None:
    """Return the stated mean and deviation, for more bands than a processor can be run on."""
    stated = processor.to_dict()
    mean, std = (np.ravel(stated.get(key) or ()).tolist() for key in ("image_mean", "image_std"))
    return Preprocessing(224, tuple(mean), tuple(std)) if len(mean) == len(std) > 1 else None


def _colours(process: Processing, stated: dict[str, Any], size: int) -> Preprocessing:
    """Measure the normalisation on plain images. Stated values are preferred if they agree."""
    black, white, red = (
        np.resize(process(Image.new("RGB", (256, 256), colour))[:, size // 2, size // 2], 3).astype(
            float
        )
        for colour in ("black", "white", "red")
    )
    bgr = bool(abs(red[2] - black[2]) > abs(red[0] - black[0]))
    black, white = (black[::-1], white[::-1]) if bgr else (black, white)
    std = 1 / (white - black)
    mean, std = (
        tuple(given)
        if np.shape(given) == (3,) and np.allclose(given, measured, atol=1e-4)
        else tuple((measured.round(6) + 0.0).tolist())
        for given, measured in (
            (stated.get("image_mean", ()), -black * std),
            (stated.get("image_std", ()), std),
        )
    )
    return Preprocessing(size, mean, std, crop_rounds_down=True, bgr=bgr)


def _geometries(stated: dict[str, Any], colours: Preprocessing) -> Iterator[Preprocessing]:
    """Yield the plain meaning of the settings first, then that of particular processors."""
    size, sides = colours.image_size, stated.get("size") or {}
    shorter = sides.get("shortest_edge")
    resized = shorter or sides.get("height") or size
    method = Image.Resampling(int(stated.get("resample", 2))).name.lower()
    fractions = (stated.get("crop_pct"), size / resized, 1.0, size / int(_LEVIT_MARGIN * resized))
    for fraction, squash in product(filter(None, fractions), (not shorter, bool(shorter))):
        yield replace(colours, crop_share=min(1.0, fraction), interpolation=method, squash=squash)
