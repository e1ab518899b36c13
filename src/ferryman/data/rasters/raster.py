"""The `Raster` that every format's reader returns, and the values in it that mean no data."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.data import limits

HUGE = 1e19  # From here on lie the fill values of floats: 1e20, 9.97e36 and 3.4e38.
_HIGH_FILLS = (9_999, 32_767, 65_535, 99_999, 2**31 - 1, 2**32 - 1)
_FEWEST_FILLED = 4


class UnreadableImageError(Exception):
    """An image cannot be read. The message is the cause, to which the caller adds the name."""


@dataclass(frozen=True)
class Raster:
    """Pages of equal size, read on demand. Bands are numbered across the pages."""

    read_page: Callable[[int], np.ndarray]  # Gives (H, W, bands).
    bands_per_page: int
    full_range: tuple[float, float]  # The type's values for black and white.
    pages: int = 1
    colours: int = 1  # How many of the first bands make a picture.
    alpha: bool = False  # The band after those may be opacity.
    premultiplied: bool = False
    inverted: bool = False  # The least value is white.
    truncated: bool = False  # In its type's range, the low byte is dropped and not rounded.
    no_data: tuple[float, float] | None = None  # The interval of values that mean no data.
    orientation: int = 1
    other_pages: int = 0  # Further pictures of another size, which cannot be bands.
    own_scale: bool = False  # `full_range` comes from a header that may differ from file to file.
    for_display: bool = False  # Its format, such as PNG, is seldom used for measurements.
    stored_size: tuple[int, int] | None = None  # Its width and height, if it is read smaller.

    @property
    def bands(self) -> int:
        return self.pages * self.bands_per_page

    @property
    def is_picture(self) -> bool:
        """Whether it holds only grey or RGB, and perhaps opacity."""
        return self.bands == self.colours + self.alpha and self.colours != 2

    def read(self, bands: Sequence[int]) -> np.ndarray:
        """These bands, counted from 0, as an array of shape (H, W, bands)."""
        if max(bands) >= self.bands:
            raise UnreadableImageError(
                f"--bands asks for band {max(bands) + 1}, but it has only {self.bands}"
            )
        if [*bands] == [*range(self.bands_per_page)]:
            return self.read_page(0)
        places = [divmod(band, self.bands_per_page) for band in bands]
        pages = {page: self.read_page(page) for page in {page for page, _ in places}}
        return np.stack([pages[page][..., band] for page, band in places], axis=2)


def check_size(height: int, width: int, bands: int = 1) -> None:
    """Refuse an image that is over the limit on pixels."""
    if height * width * max(1, bands / 4) > (most := limits.PIXELS_PER_IMAGE):
        note = ", where four bands count as one" if bands > 4 else ""
        raise UnreadableImageError(f"it is over the limit of {most:,} pixels{note}")


def stated_gaps(values: np.ndarray, no_data: tuple[float, float] | None) -> np.ndarray:
    """Where there is no data according to the file itself."""
    gaps = np.zeros(values.shape, bool)
    if values.dtype.kind == "f":
        gaps = ~(np.abs(values, dtype=np.result_type(values, np.float32)) < HUGE)
    if no_data is not None:
        gaps |= (values >= no_data[0]) & (values <= no_data[1])
    return gaps


def gaps_in(values: np.ndarray, no_data: tuple[float, float] | None) -> np.ndarray:
    """Where (H, W, bands) has no data, including fill values that the file does not declare."""
    gaps = stated_gaps(values, no_data)
    for band in range(values.shape[2] if values.dtype.itemsize > 1 else 0):
        for fill in _fill_values(values[..., band], gaps[..., band]):
            gaps[..., band] |= values[..., band] == fill
    return gaps


def _fill_values(plane: np.ndarray, gaps: np.ndarray) -> list[float]:
    """Extremes that repeat, and lie further from the other values than those are spread.

    A high one might be a saturated spot, so it must also be a common fill value and reach the
    border.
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
