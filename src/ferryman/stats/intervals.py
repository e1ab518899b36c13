"""95% intervals."""

import numpy as np

Z_95 = 1.959964


def wilson(share: float, n: float) -> tuple[float, float]:
    """The score interval of a share that was observed in `n` trials."""
    pull = Z_95**2 / n
    centre = (share + pull / 2) / (1 + pull)
    half = Z_95 * np.sqrt(share * (1 - share) / n + pull / (4 * n)) / (1 + pull)
    return float(np.clip(centre - half, 0, share)), float(np.clip(centre + half, share, 1))
