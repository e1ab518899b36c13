"""Tell tissue from the blank glass around it, on an overview of a bright-field slide."""

import numpy as np
import scipy

_DARKEST_GLASS, _NEARLY, _MOST_TINT, _UNSCANNED = 190, 12, 14, 3  # Grey levels.
_LARGEST_HOLE = 1e-6  # In square metres. Fat and lumina look like glass, but lie within tissue.
_USUAL_STEP = 16e-6


def tissue_in(overview: np.ndarray, step: float | None) -> np.ndarray | None:
    """None if the ground is not bright. `step` is a pixel's side in metres, if that is known."""
    if overview.shape[2] != 3:
        return None
    darkest, lightest = overview.min(axis=2), overview.max(axis=2)
    neutral = lightest - darkest < _MOST_TINT
    if not (bright := neutral & (darkest > _DARKEST_GLASS)).any():
        return None
    # The commonest level, since a scanner may fill what it skipped with a purer white.
    level = np.bincount(darkest[bright]).argmax()
    glass = (neutral & (darkest > level - _NEARLY)) | (lightest < _UNSCANNED)
    tissue = scipy.ndimage.binary_dilation(~glass, np.ones((3, 3)))
    holes = scipy.ndimage.label(scipy.ndimage.binary_fill_holes(tissue) & ~tissue)[0]
    small = np.bincount(holes.ravel()) * (step or _USUAL_STEP) ** 2 < _LARGEST_HOLE
    filled = tissue | (small[holes] & (holes > 0))
    return scipy.ndimage.binary_erosion(filled, np.ones((3, 3)), border_value=1)
