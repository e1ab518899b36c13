"""Look at a sample of a set, to learn how many bands it has and which values they hold."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.data.composing import gaps_of, sampled, was_rounded
from ferryman.data.decoding import ToDecode, decode_bands, raster_of
from ferryman.data.images import ImageSet
from ferryman.data.intensities import ends_of, exact_range, rounded_range
from ferryman.data.parallel import map_images, without_unreadable
from ferryman.data.rasters.raster import Raster

_FIRST_LOOK, _MOST_IMAGES, _FEWEST_IMAGES = 32, 500, 4
_SIDE = 512
_MOST_VALUES = 2**30  # As stored, in the whole sample.
_ROUGH = 2 / 255


@dataclass(frozen=True)
class _Seen:
    """`bands` leaves out one that is opacity. `ends` has each band's least and most, if read."""

    bands: int
    has_alpha: bool
    is_picture: bool
    stored_values: float = 0
    ends: np.ndarray | None = None
    eight_bit: bool = True
    deep: bool = False  # It holds more than what were 8-bit values.
    fractions: bool = False  # Floats from 0 to 1, whose type says how to show them.
    rgb: bool = False


class BandSurvey:
    """`bands` are those that were chosen, if any."""

    def __init__(self, images: ImageSet, bands: tuple[int, ...] | None = None) -> None:
        self._images = images.read_with(Composite(bands))
        self._bands = bands

    @cached_property
    def count(self) -> int | None:
        """The usual number of bands. None for pictures, and if nothing can be read."""
        seen = self._first
        if not seen:
            return None
        # A fourth band is opacity in all of a set's files or in none.
        bands = Counter(each.bands for each in seen).most_common(1)[0][0]
        pictures = [each for each in seen if each.is_picture]
        if 2 * len(pictures) > len(seen):
            uniform = len({each.bands for each in pictures}) == 1
            return bands if uniform and self.is_deep else None
        return Counter(each.bands for each in seen if not each.is_picture).most_common(1)[0][0]

    @property
    def is_uniform(self) -> bool:
        return all(self.count in (each.bands, each.bands + each.has_alpha) for each in self._first)

    @property
    def is_deep(self) -> bool:
        return any(each.deep for each in self._first)

    @property
    def holds_fractions(self) -> bool:
        return all(each.fractions for each in self._first if each.deep)

    def fits(self, composite: Composite) -> bool:
        """Whether most of the sample has the bands that `composite` expects."""
        wanted = composite.n_bands

        def fitting(each: _Seen) -> bool:
            counts = (each.bands, each.bands + each.has_alpha)
            return each.is_picture if wanted is None else wanted in counts

        return 2 * sum(map(fitting, self._first)) >= len(self._first)

    def default_range(self) -> tuple[float, ...] | None:
        """None if the images have no more than 8 bits."""
        if not self.is_deep:
            return None
        seen = [each for each in self._sample(False) if not each.eight_bit]
        ends = self._ends(seen)
        return rounded_range(ends, together=all(each.rgb for each in seen)) if ends else None

    def exact_range(self) -> tuple[float, ...]:
        """What `--range auto` gives."""
        ends = self._ends(self._sample(True))
        if not (ends and (found := exact_range(ends))):
            raise FerrymanError(
                f"{self._images.name}: --range auto finds no range, since nearly all values are "
                "the same. Choose other --bands, or pass --range LOW,HIGH."
            )
        return found

    @cached_property
    def _first(self) -> list[_Seen]:
        rows = sample_rows(len(self._images), _FIRST_LOOK, 0)
        seen = self._look(rows[:1], False)
        return seen + self._look(_later(rows, (each.stored_values for each in seen)), False)

    def _sample(self, reads_all: bool) -> list[_Seen]:
        most = min(_MOST_IMAGES, _affordable(each.stored_values for each in self._first))
        if not reads_all and len(self._first) >= min(most, len(self._images)):
            return self._first
        return self._look(sample_rows(len(self._images), most, 0), reads_all, "Measuring the range")

    def _look(self, rows: np.ndarray, reads_all: bool, title: str | None = None) -> list[_Seen]:
        some, failures = self._images.take(rows), dict[int, str]()
        seen = [*map_images(some, lambda job: _seen(job, reads_all), title, failures)]
        if reads_all and not seen:
            without_unreadable(some, failures, skip=False)
        return seen

    def _ends(self, seen: list[_Seen]) -> list[np.ndarray]:
        """Of the bands that are shown, in the images that have them."""
        if self._bands:
            return [each.ends for each in seen if each.ends is not None]
        count = self.count
        found = [(e.ends[:, : count or e.bands], e) for e in seen if e.ends is not None]
        if count is None:
            return [np.broadcast_to(ends, (2, 3)) for ends, each in found if each.is_picture]
        return [ends for ends, _ in found if ends.shape[1] == count]


def refuse_clipped(images: ImageSet, origin: str) -> None:
    """`origin` says where the range of `images` came from."""

    def is_clipped(job: ToDecode) -> tuple[bool, float]:
        decoded = decode_bands(job, _SIDE)
        return job.omitted.clipped, float(np.prod(decoded.size) * decoded.channels)

    rows, found = sample_rows(len(images), _FIRST_LOOK, 0), list[bool]()
    for clipped, values in map_images(images.take(rows[:1]), is_clipped, None, {}):
        found, rows = [clipped], _later(rows, [values])
    found += [clipped for clipped, _ in map_images(images.take(rows), is_clipped, None, {})]
    if 2 * sum(found) > len(found):
        own = Composite(range=BandSurvey(images, images._composite.bands).default_range())
        raise FerrymanError(
            f"{images.name}: most values do not fit {Composite(range=images._composite.range)}, "
            f"{origin}, and would turn black or white. If the images come from another camera, "
            f"pass its range, such as {own if own else '--range 0,255'}."
        )


def _affordable(sizes: Iterable[float]) -> int:
    """How many images to read, given how many values some of them hold."""
    return max(_FEWEST_IMAGES, int(_MOST_VALUES / max([1, *sizes])))


def _later(rows: np.ndarray, sizes: Iterable[float]) -> np.ndarray:
    """As many of the rows after the first as are affordable."""
    return rows[1:][sample_rows(len(rows) - 1, _affordable(sizes), 0)]


def _seen(job: ToDecode, reads_all: bool) -> _Seen:
    with raster_of(job, _SIDE) as raster:
        alpha = raster.alpha and raster.is_picture and _is_opacity(raster)
        picture = raster.is_picture and alpha == raster.alpha
        seen = _Seen(raster.bands - alpha, alpha, picture, rgb=picture and raster.colours == 3)
        if raster.for_display and raster.full_range == (0, 255) and not reads_all:
            return seen
        chosen = [band - 1 for band in job.composite.bands or ()]
        values = raster.read(chosen or range(raster.bands))
    stored_values = float(np.prod(raster.stored_size or values.shape[:2]) * values.shape[2])
    if values.dtype == np.uint8 and not reads_all:
        return replace(seen, stored_values=stored_values)
    gaps = gaps_of(values, raster, job.composite)
    low, high = np.array([raster.full_range], float).T
    known = values if gaps is None else np.where(gaps, low.astype(values.dtype), values)
    return replace(
        seen,
        stored_values=stored_values,
        ends=ends_of(values, gaps),
        eight_bit=values.dtype == np.uint8,
        deep=was_rounded(known, low, high),
        fractions=raster.full_range == (0, 1) and bool(0 <= known.min() <= known.max() <= 1),
    )


def _is_opacity(raster: Raster) -> bool:
    """Files call a fourth band opacity unasked. True opacity is mostly full where it is not zero.

    In a format for display it may also be a smooth veil, but it is never as rough as a photograph.
    """
    if raster.premultiplied:
        return True
    plane = raster.read([raster.colours])[..., 0]
    shares = np.nan_to_num(sampled(plane) / raster.full_range[1])
    opaque = np.count_nonzero(np.abs(shares - 1) < 1e-3)
    if opaque and 2 * opaque >= np.count_nonzero(shares):
        return True
    if not raster.for_display:
        return False
    bends = np.abs(np.diff(shares, 2, axis=0)[:, 1:-1]) + np.abs(np.diff(shares, 2, axis=1)[1:-1])
    return 2 * np.count_nonzero(bends > _ROUGH * max(shares.max(), 1e-9)) <= bends.size
