"""The colours of classes, which are those of the labelling page, and how a scene is shown."""

import numpy as np
from PIL import ImageColor

from ferryman.data.scenes.scene import Window

_FIRST = "0072b2 e69f00 009e73 d62728 56b4e9 9b4fd0 8c564b f781bf b5c200 6f7f8c".split()  # noqa: SIM905
_DULL = 128  # Grey levels. Measurements that span fewer are stretched.


def class_colours(n: int) -> np.ndarray:
    others = (
        f"hsl({slot * 137.5 % 360}, 60%, {38 if slot % 2 else 66}%)"
        for slot in range(len(_FIRST), n)
    )
    return np.array(
        [*map(ImageColor.getrgb, [*(f"#{each}" for each in _FIRST[:n]), *others])], np.uint8
    )


def display_range(overview: Window) -> tuple[np.ndarray, np.ndarray]:
    """The levels of the first three bands to show as black and white."""
    values = overview.pixels[overview.known][:, :3]
    low, high = np.quantile(values, [0.01, 0.99], axis=0) if len(values) else np.zeros((2, 3))
    if overview.pixels.shape[2] == 3 and (high.max() > _DULL or not len(values)):
        return np.zeros(3), np.full(3, 255)
    return low, np.maximum(high, low + 1)


def shown(window: Window, limits: tuple[np.ndarray, np.ndarray] | None = None) -> np.ndarray:
    """As RGB, and paler where there is nothing to map."""
    low, high = limits or display_range(window)
    pixels = ((window.pixels[..., :3] - low) * (255 / (high - low))).clip(0, 255)
    return np.where(window.known[..., None], pixels, 0.3 * pixels + 165).astype(np.uint8)
