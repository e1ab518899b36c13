"""A fault's size in plain words."""

import numpy as np

from ferryman.drift.traits import Trait, grey_levels

_LEAST = 0.04  # The smallest change of a trait that is worth a sentence.
_TINTS = ("red", "magenta", "blue", "cyan", "green", "yellow")


def fault_in_words(
    cause: str, traits: np.ndarray, usual: np.ndarray, weights: np.ndarray
) -> str | None:
    """What the affected images do, or None if they show no such thing.

    `usual` are the reference's traits, and `weights` its images'.
    """
    change = traits.mean(axis=0) - weights @ usual
    if cause in ("dark", "bright"):
        now, before = grey_levels(traits)[0].mean(), weights @ grey_levels(usual)[0]
        words = f"are {cause}er: their mean brightness is {now:.0f} of 255, against {before:.0f}"
        return words if change[Trait.BRIGHTNESS] * (-1) ** (cause == "dark") > _LEAST else None
    if cause == "blur":
        lost = change[[Trait.DETAIL_ACROSS, Trait.DETAIL_DOWN]].min()
        return f"are blurred: they have {_relative(lost)} fine detail" if lost < -_LEAST else None
    if cause == "noise":
        gained = change[[Trait.NOISE, Trait.COLOUR_NOISE]].max()
        return f"are noisy: they have {_relative(gained)} grain" if gained > _LEAST else None
    if cause == "contrast":
        moved = change[Trait.CONTRAST]
        return f"have {_relative(moved)} contrast" if abs(moved) > _LEAST else None
    return _colour(change)


def _colour(change: np.ndarray) -> str | None:
    red, blue, saturation = change[[Trait.RED, Trait.BLUE, Trait.SATURATION]]
    cast = np.array([red, -(0.299 * red + 0.114 * blue) / 0.587, blue])
    if saturation < -0.2 or (saturation > _LEAST and np.ptp(cast) < saturation / 4):
        return f"have {_relative(saturation)} colour"
    if np.ptp(cast) < _LEAST:
        return None
    hue = np.arctan2(np.sqrt(3) * (cast[2] - cast[1]), 2 * cast[0] - cast[1] - cast[2])
    tint = _TINTS[round(hue / (np.pi / 3)) % 6]
    return f"are tinted {tint}: their colour channels have moved {np.ptp(cast):.0%} apart"


def _relative(log_ratio: float) -> str:
    ratio = float(np.exp(log_ratio))
    if ratio >= 2:
        return f"{ratio:.1f} times as much"
    return f"{abs(ratio - 1):.0%} {'more' if ratio > 1 else 'less'}"
