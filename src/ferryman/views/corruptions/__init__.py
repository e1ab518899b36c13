"""The 15 corruptions of "Benchmarking Neural Network Robustness to Common Corruptions and
Perturbations", with CIFAR-10-C's constants. Lengths grow in proportion above 32 px."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ferryman.views.corruptions import blur, digital, noise, weather

SEVERITIES = (1, 2, 3, 4, 5)
# The published versions need frost photographs or ImageMagick's blur.
APPROXIMATE = ("motion_blur", "snow", "frost")

# Each function takes float (H, W, 3) in [0, 1], a generator, and one severity's constants.
CORRUPTIONS: dict[str, tuple[Callable[..., np.ndarray], tuple[Any, ...]]] = {
    "gaussian_noise": (noise.gaussian, (0.04, 0.06, 0.08, 0.09, 0.10)),
    "shot_noise": (noise.shot, (500, 250, 100, 75, 50)),
    "impulse_noise": (noise.impulse, (0.01, 0.02, 0.03, 0.05, 0.07)),
    "defocus_blur": (blur.defocus, ((0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1))),
    "glass_blur": (blur.glass, ((0.05, 1), (0.25, 1), (0.4, 1), (0.25, 2), (0.4, 2))),
    "motion_blur": (blur.motion, ((6, 1), (6, 1.5), (6, 2), (8, 2), (9, 2.5))),
    "zoom_blur": (blur.zoom, (6, 11, 15, 20, 25)),
    "snow": (
        weather.snow,
        (
            (0.1, 0.2, 1, 0.6, 8, 3, 0.95),
            (0.1, 0.2, 1, 0.5, 10, 4, 0.9),
            (0.15, 0.3, 1.75, 0.55, 10, 4, 0.9),
            (0.25, 0.3, 2.25, 0.6, 12, 6, 0.85),
            (0.3, 0.3, 1.25, 0.65, 14, 12, 0.8),
        ),
    ),
    "frost": (weather.frost, ((1, 0.2), (1, 0.3), (0.9, 0.4), (0.85, 0.4), (0.75, 0.45))),
    "fog": (weather.fog, ((0.2, 3), (0.5, 3), (0.75, 2.5), (1, 2), (1.5, 1.75))),
    "brightness": (digital.brightness, (0.05, 0.1, 0.15, 0.2, 0.3)),
    "contrast": (digital.contrast, (0.75, 0.5, 0.4, 0.3, 0.15)),
    "elastic_transform": (
        digital.elastic,
        ((0, 0, 2.56), (1.6, 6.4, 2.24), (2.56, 1.92, 1.92), (3.2, 1.28, 1.6), (3.2, 0.96, 0.96)),
    ),
    "pixelate": (digital.pixelate, (0.95, 0.9, 0.85, 0.75, 0.65)),
    "jpeg_compression": (digital.jpeg, (80, 65, 58, 50, 40)),
}


def corrupt(image: np.ndarray, name: str, severity: int, rng: np.random.Generator) -> np.ndarray:
    """Corrupt one uint8 (H, W, 3) image."""
    function, levels = CORRUPTIONS[name]
    changed = function(image / 255, rng, *np.atleast_1d(levels[severity - 1]).tolist())
    # Truncated as in the published files, short of losing a level to rounding error.
    return (changed.clip(0, 1) * 255 + 1e-6).astype(np.uint8)
