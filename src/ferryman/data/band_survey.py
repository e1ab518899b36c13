"""Measure on a sample of a set how many bands it has, and which range of values they cover."""

import math
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.samples import sample_rows
from ferryman.data.decoding import ToDecode, decode_bands, raster_of
from ferryman.data.images import ImageSet
from ferryman.data.parallel import map_images, without_unreadable
from ferryman.data.rasters.composing import gaps_of, sampled, was_rounded
from ferryman.data.rasters.raster import Raster

_FIRST_SAMPLE, _MOST_IMAGES, _FEWEST_IMAGES = 32, 500, 4
_SIDE = 512
_MOST_VALUES = 2**30  # As stored, in the whole sample.
_ROUGH = 2 / 255
# Left out at each end: of an image's values, for hot pixels, and of the images, for broken ones.
_OUTLYING_VALUES, _OUTLYING_IMAGES = 0.0005, 0.02
_MOST_VALUES_PER_BAND = 2**18
_LEAST_USED = 1 / 8  # A band that spreads over less of a range gets a narrower one.
_OVERSHOOT = 0.03
# Hardly a camera has these depths, so values that end there are dim ones of the next depth.
_SKIPPED_POWERS = (-1, 7, 9, 11)


@dataclass(frozen=True)
class _BandSummary:
    """The bands of one image, not counting opacity, and each band's `extremes` if measured."""

    bands: int
    has_alpha: bool
    is_picture: bool
    stored_values: float = 0
    extremes: np.ndarray | None = None
    eight_bit: bool = True
    deep: bool = False  # Rounding it to 8 bits would lose something.
    fractions: bool = False  # Floats from 0 to 1, whose type says how to show them.
    rgb: bool = False


class BandSurvey:
    """Measurements on a sample of a set, each made when it is first needed.

    `bands` are those that the user chose, if any.
    """

    def __init__(self, images: ImageSet, bands: tuple[int, ...] | None = None) -> None:
        self._images = images.read_with(Composite(bands))
        self._bands = bands

    @cached_property
    def count(self) -> int | None:
        """The usual number of bands. None for ordinary pictures, or if nothing can be read."""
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

        def fitting(each: _BandSummary) -> bool:
            counts = (each.bands, each.bands + each.has_alpha)
            return each.is_picture if wanted is None else wanted in counts

        return 2 * sum(map(fitting, self._first)) >= len(self._first)

    def default_range(self) -> tuple[float, ...] | None:
        """The range to use without --range, or None if the images have at most 8 bits."""
        if not self.is_deep:
            return None
        seen = [each for each in self._sample(False) if not each.eight_bit]
        extremes = self._extremes(seen)
        return (
            _rounded_range(extremes, together=all(each.rgb for each in seen)) if extremes else None
        )

    def exact_range(self) -> tuple[float, ...]:
        """The range that `--range auto` gives."""
        extremes = self._extremes(self._sample(True))
        if not (extremes and (found := _exact_range(extremes))):
            raise FerrymanError(
                f"{self._images.name}: --range auto finds no range, since nearly all values are "
                "the same. Choose other --bands, or pass --range LOW,HIGH."
            )
        return found

    @cached_property
    def _first(self) -> list[_BandSummary]:
        rows = sample_rows(len(self._images), _FIRST_SAMPLE, 0)
        seen = self._summaries(rows[:1], False)
        return seen + self._summaries(
            _remaining_rows(rows, (each.stored_values for each in seen)), False
        )

    def _sample(self, reads_all: bool) -> list[_BandSummary]:
        most = min(_MOST_IMAGES, _affordable(each.stored_values for each in self._first))
        if not reads_all and len(self._first) >= min(most, len(self._images)):
            return self._first
        return self._summaries(
            sample_rows(len(self._images), most, 0), reads_all, "Measuring the range"
        )

    def _summaries(
        self, rows: np.ndarray, reads_all: bool, title: str | None = None
    ) -> list[_BandSummary]:
        some, failures = self._images.take(rows), dict[int, str]()
        seen = [*map_images(some, lambda job: _summarise(job, reads_all), title, failures)]
        if reads_all and not seen:
            without_unreadable(some, failures, skip=False)
        return seen

    def _extremes(self, seen: list[_BandSummary]) -> list[np.ndarray]:
        """The extremes of the bands that are read, in the images that have those bands."""
        if self._bands:
            return [each.extremes for each in seen if each.extremes is not None]
        count = self.count
        found = [(e.extremes[:, : count or e.bands], e) for e in seen if e.extremes is not None]
        if count is None:
            return [
                np.broadcast_to(extremes, (2, 3)) for extremes, each in found if each.is_picture
            ]
        return [extremes for extremes, _ in found if extremes.shape[1] == count]


def refuse_clipped(images: ImageSet, origin: str) -> None:
    """Refuse images whose values are mostly outside their range, which came from `origin`."""

    def is_clipped(job: ToDecode) -> tuple[bool, float]:
        decoded = decode_bands(job, _SIDE)
        return job.omitted.clipped, float(np.prod(decoded.size) * decoded.channels)

    rows, found = sample_rows(len(images), _FIRST_SAMPLE, 0), list[bool]()
    for clipped, values in map_images(images.take(rows[:1]), is_clipped, None, {}):
        found, rows = [clipped], _remaining_rows(rows, [values])
    found += [clipped for clipped, _ in map_images(images.take(rows), is_clipped, None, {})]
    if 2 * sum(found) > len(found):
        own = Composite(range=BandSurvey(images, images._composite.bands).default_range())
        raise FerrymanError(
            f"{images.name}: most values do not fit {Composite(range=images._composite.range)}, "
            f"{origin}, and would turn black or white. If the images come from another camera, "
            f"pass that camera's range, such as {own if own else '--range 0,255'}."
        )


def _affordable(sizes: Iterable[float]) -> int:
    """How many images to read, given how many values some of them hold."""
    return max(_FEWEST_IMAGES, int(_MOST_VALUES / max([1, *sizes])))


def _remaining_rows(rows: np.ndarray, sizes: Iterable[float]) -> np.ndarray:
    """As many of the rows after the first as are affordable."""
    return rows[1:][sample_rows(len(rows) - 1, _affordable(sizes), 0)]


def _summarise(job: ToDecode, reads_all: bool) -> _BandSummary:
    with raster_of(job, _SIDE) as raster:
        alpha = raster.alpha and raster.is_picture and _is_opacity(raster)
        picture = raster.is_picture and alpha == raster.alpha
        seen = _BandSummary(
            raster.bands - alpha, alpha, picture, rgb=picture and raster.colours == 3
        )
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
        extremes=_extremes_of(values, gaps),
        eight_bit=values.dtype == np.uint8,
        deep=was_rounded(known, low, high),
        fractions=raster.full_range == (0, 1) and bool(0 <= known.min() <= known.max() <= 1),
    )


def _is_opacity(raster: Raster) -> bool:
    """Whether a fourth band is opacity, which many writers declare by default.

    True opacity is mostly full wherever it is not zero. In a format such as PNG it may also vary
    smoothly, but it is never as rough as a photograph.
    """
    if raster.premultiplied:
        return True
    plane = raster.read([raster.colours])[..., 0]
    opacity = np.nan_to_num(sampled(plane) / raster.full_range[1])
    opaque = np.count_nonzero(np.abs(opacity - 1) < 1e-3)
    if opaque and 2 * opaque >= np.count_nonzero(opacity):
        return True
    if not raster.for_display:
        return False
    bends = np.abs(np.diff(opacity, 2, axis=0)[:, 1:-1]) + np.abs(np.diff(opacity, 2, axis=1)[1:-1])
    return 2 * np.count_nonzero(bends > _ROUGH * max(opacity.max(), 1e-9)) <= bends.size


def _extremes_of(values: np.ndarray, gaps: np.ndarray | None) -> np.ndarray:
    """The lowest and highest value of each band of (H, W, bands), as two rows. NaN if empty."""
    step = math.ceil(math.sqrt(values[..., 0].size / _MOST_VALUES_PER_BAND))
    extremes = np.full((2, values.shape[2]), np.nan)
    for band in range(values.shape[2]):
        known = values[::step, ::step, band].astype(float)
        known = known.ravel() if gaps is None else known[~gaps[::step, ::step, band]]
        if known.size:
            skipped = max(int(_OUTLYING_VALUES * known.size), min(1, known.size // 100))
            extremes[:, band] = np.partition(known, [skipped, -1 - skipped])[
                [skipped, -1 - skipped]
            ]
    return extremes


def _exact_range(extremes: Sequence[np.ndarray]) -> tuple[float, ...] | None:
    """A tight range: one for up to three bands, to keep the colour balance, else one per band."""
    lows, highs = _over_images(extremes)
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


def _rounded_range(extremes: Sequence[np.ndarray], together: bool) -> tuple[float, ...]:
    """A coarse range, such as a camera's bit depth, so that its other sets get the same one."""
    lows, highs = _over_images(extremes)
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


def _over_images(extremes: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    lows, highs = np.stack(extremes, axis=1)
    with warnings.catch_warnings(action="ignore"):  # A band may hold no data at all.
        lows = np.nanquantile(lows, _OUTLYING_IMAGES, axis=0, method="lower")
        highs = np.nanquantile(highs, 1 - _OUTLYING_IMAGES, axis=0, method="higher")
        least = np.nan_to_num(np.nanmin(lows))
    return np.nan_to_num(lows, nan=least), np.nan_to_num(highs, nan=least)


def _rounded(low: float, high: float) -> tuple[float, float]:
    """A range from zero to a power of two, unless the values are far from zero or negative."""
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
