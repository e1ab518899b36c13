"""Which values stand for "nothing was measured here"."""

import numpy as np

HUGE = 1e19  # From here on lie the fill values of floats: 1e20, 9.97e36 and 3.4e38.
_HIGH_FILLS = (9_999, 32_767, 65_535, 99_999, 2**31 - 1, 2**32 - 1)
_FEWEST_FILLED = 4


def stated_gaps(values: np.ndarray, no_data: tuple[float, float] | None) -> np.ndarray:
    """Where the file itself says so."""
    gaps = np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        gaps = ~(np.abs(values, dtype=np.result_type(values, np.float32)) < HUGE)
    if no_data is not None:
        gaps |= (values >= no_data[0]) & (values <= no_data[1])
    return gaps


def gaps_in(values: np.ndarray, no_data: tuple[float, float] | None) -> np.ndarray:
    """Also where a band of (H, W, bands) holds a fill value that the file does not state."""
    gaps = stated_gaps(values, no_data)
    for band in range(values.shape[2] if values.dtype.itemsize > 1 else 0):
        for fill in _fills(values[..., band], gaps[..., band]):
            gaps[..., band] |= values[..., band] == fill
    return gaps


def _fills(plane: np.ndarray, gaps: np.ndarray) -> list[float]:
    """An extreme that repeats, and lies further from the other values than those spread.

    A high one might be a saturated spot, so it must also be customary and reach the border.
    """
    known = plane[~gaps] if gaps.any() else plane
    if not known.size:
        return []
    least, most = known.min().item(), known.max().item()
    border = np.concatenate([plane[0], plane[-1], plane[:, 0], plane[:, -1]])
    candidates = [least, *[most] * (most in _HIGH_FILLS and bool((border == most).any()))]
    found = []
    for value in candidates:
        rest = known[known != value]
        if known.size - rest.size < _FEWEST_FILLED:
            continue
        low, high = (rest.min().item(), rest.max().item()) if rest.size else (0, 0)
        # Beside one other value it is as likely to be the ground of a drawing.
        apart = low < high < low + max(low - value, value - high)
        if apart or (value <= -_HIGH_FILLS[0] and low - value > high - low):
            found.append(value)
    return found
