"""What every format's reader gives."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.data import limits


class UnreadableImageError(Exception):
    """Carries the cause. The caller knows the name."""


@dataclass(frozen=True)
class Raster:
    """Pages of equal size, read when they are asked for. Bands count on from page to page."""

    read_page: Callable[[int], np.ndarray]  # Gives (H, W, bands).
    bands_a_page: int
    full_range: tuple[float, float]  # What the type takes for black and white.
    pages: int = 1
    colours: int = 1  # How many of the first bands make a picture.
    alpha: bool = False  # The band after those may be opacity.
    premultiplied: bool = False
    inverted: bool = False  # The least value is white.
    truncated: bool = False  # In its type's range, the low byte is dropped and not rounded.
    no_data: tuple[float, float] | None = None  # The least and the most that stand for it.
    orientation: int = 1
    other_pages: int = 0  # Further pictures of another size, which cannot be bands.
    own_scale: bool = False  # `full_range` comes from a header that may differ from file to file.
    for_display: bool = False  # Its format, such as PNG, is seldom used for measurements.
    stored_size: tuple[int, int] | None = None  # Its width and height, if it is read smaller.

    @property
    def bands(self) -> int:
        return self.pages * self.bands_a_page

    @property
    def is_picture(self) -> bool:
        """Whether it holds only grey or RGB, and perhaps opacity."""
        return self.bands == self.colours + self.alpha and self.colours != 2

    def read(self, bands: Sequence[int]) -> np.ndarray:
        """Those bands, counted from 0, as (H, W, bands)."""
        if max(bands) >= self.bands:
            raise UnreadableImageError(
                f"--bands asks for band {max(bands) + 1}, and it has {self.bands}"
            )
        if [*bands] == [*range(self.bands_a_page)]:
            return self.read_page(0)
        places = [divmod(band, self.bands_a_page) for band in bands]
        pages = {page: self.read_page(page) for page in {page for page, _ in places}}
        return np.stack([pages[page][..., band] for page, band in places], axis=2)


def check_size(height: int, width: int, bands: int = 1) -> None:
    if height * width * max(1, bands / 4) > (most := limits.PIXELS_PER_IMAGE):
        counted = ", where four bands count as one" if bands > 4 else ""
        raise UnreadableImageError(f"it is over the limit of {most:,} pixels{counted}")
