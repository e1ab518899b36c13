"""One range of values for a whole set, from the darkest and lightest values of its images."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

# Left out at each end: of an image's values, for hot pixels, and of the images, for broken ones.
_ODD_VALUES, _ODD_IMAGES = 0.0005, 0.02
_MOST_VALUES = 2**18
_LEAST_USED = 1 / 8  # A band that spreads over less of a range gets a narrower one.
_OVERSHOOT = 0.03
# Hardly a camera has these depths, so values that end there are dim ones of the next depth.
_SKIPPED_POWERS = (-1, 7, 9, 11)


def ends_of(values: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """The least and the most of each band of (H, W, bands), as two rows. NaN without data."""
    step = math.ceil(math.sqrt(values[..., 0].size / _MOST_VALUES))
    ends = np.full((2, values.shape[2]), np.nan)
    for band in range(values.shape[2]):
        known = values[::step, ::step, band].astype(float)
        known = known.ravel() if gaps is None else known[~gaps[::step, ::step, band]]
        if known.size:
            odd = max(int(_ODD_VALUES * known.size), min(1, known.size // 100))
            ends[:, band] = np.partition(known, [odd, -1 - odd])[[odd, -1 - odd]]
    return ends


def exact_range(ends: Sequence[np.ndarray]) -> tuple[float, ...] | None:
    """Up to three bands share one, so that colours keep their balance. More have their own."""
    lows, highs = _over_images(ends)
    if len(lows) <= 3:
        lows, highs = lows.min(keepdims=True), highs.max(keepdims=True)
    if not (lows < highs).any():
        return None
    found: list[float] = []
    for low, high in zip(lows.tolist(), highs.tolist(), strict=True):
        # Rounded, so that it is easy to pass on as an option.
        digits = 3 - math.floor(math.log10(high - low)) if low < high else 0
        found += (round(low, digits), round(high, digits)) if low < high else _rounded(low, high)
    return tuple(found)


def rounded_range(ends: Sequence[np.ndarray], together: bool) -> tuple[float, ...]:
    """A coarse range, such as a camera's depth, so that other sets from it get the same one."""
    lows, highs = _over_images(ends)
    pairs: dict[int, tuple[float, float]] = {}
    waiting = np.arange(len(lows))
    while len(waiting):
        low, high = _rounded(lows[waiting].min(), highs[waiting].max())
        spreads = (highs - lows)[waiting]
        flattened = (spreads > 0) & (spreads < _LEAST_USED * (high - low)) & (not together)
        if flattened.all():
            pairs |= {band: _rounded(lows[band], highs[band]) for band in waiting.tolist()}
            break
        pairs |= dict.fromkeys(waiting[~flattened], (low, high))
        waiting = waiting[flattened]
    if len(set(pairs.values())) == 1:
        return pairs[0]
    return tuple(value for band in sorted(pairs) for value in pairs[band])


def _over_images(ends: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.stack(ends, axis=1)
    with warnings.catch_warnings(action="ignore"):  # A band may hold no data at all.
        lows = np.nanquantile(lows, _ODD_IMAGES, axis=0, method="lower")
        highs = np.nanquantile(highs, 1 - _ODD_IMAGES, axis=0, method="higher")
        least = np.nan_to_num(np.nanmin(lows))
    return np.nan_to_num(lows, nan=least), np.nan_to_num(highs, nan=least)


def _rounded(low: float, high: float) -> tuple[float, float]:
    """From zero to a power of two, unless the values lie far from zero or well below it."""
    spread = high - low
    if high > 0 and low >= -_OVERSHOOT * high:
        power = math.ceil(math.log2(high / (1 + _OVERSHOOT)))
        top = 2.0 ** (power + (power in _SKIPPED_POWERS))
        if not 0 < spread < _LEAST_USED * top:
            return 0.0, top - (top >= 256)
    span = 2.0 ** math.ceil(math.log2(spread or 1))
    while (start := math.floor(low / (span / 4)) * span / 4) + span < high:
        span *= 2
    return start, start + span
