"""Read a rectangle of a scene: from memory, through GDAL, or from a slide's pyramid."""

import io
import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image

from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError, cause_of, missing_extra
from ferryman.data.decoding import ToDecode, decode_bands, raster_of
from ferryman.data.rasters.composing import eight_bit, gaps_of
from ferryman.data.rasters.from_array import BandFiles
from ferryman.data.rasters.from_pillow import open_picture, upright
from ferryman.data.rasters.raster import UnreadableImageError, stated_gaps
from ferryman.data.scenes.georeference import Georeference

Rectangle = tuple[int, int, int, int]
MICRON = 1e-6
_MOST_DECODED = 2**26  # Pixels. A larger scene is read in windows.
_GDAL_CACHE_BYTES = 2**27
_SLIDE_KINDS = {"svs", "ndpi", "scn", "bif", "qpi", "philips"}
_GEOTIFF_TAGS = "ModelTiepointTag", "ModelTransformationTag"
_COARSEST_MICROSCOPE = 20 * MICRON  # A coarser resolution is meant for a printer.
_UNITS = {"nm": 1e-3, "mm": 1e3}


@dataclass(frozen=True)
class Part:
    """The `pixels` (H, W, C) cover the `box` of a scene. They are `known` where it has data."""

    pixels: np.ndarray
    known: np.ndarray
    box: tuple[float, float, float, float]


class Reader(ABC):
    """`pixel_size` is in metres."""

    size: tuple[int, int]
    pixel_size: float | None = None
    georeference: Georeference | None = None
    is_slide = False

    @abstractmethod
    def part(self, rectangle: Rectangle, shrink: float) -> Part:
        """At least this rectangle, reduced by a factor of at most `shrink`."""


def reader_of(job: ToDecode) -> Reader:
    files = job.stored.files if isinstance(job.stored, BandFiles) else (job.stored,)
    if not isinstance(first := files[0], Path | bytes):
        return DecodedReader(job)
    header = _Header.of(first)
    if header.is_slide and not (job.composite or files[1:]):
        return SlideReader(first, header.pixel_size)
    if header.has_coordinates or header.is_large:
        return GdalReader(files, job.composite, header.pixel_size)
    return DecodedReader(job, header.pixel_size)


def needs_gdal(file: Path) -> bool:
    header = _Header.of(file)
    return header.has_coordinates or header.is_large or header.is_slide


def is_scene_file(job: ToDecode) -> bool:
    """Whether it has coordinates or is a slide."""
    header = _header_of(job)
    return header.has_coordinates or header.is_slide


def stated_pixel_size(job: ToDecode) -> float | None:
    header = _header_of(job)
    if header.has_coordinates and find_spec("rasterio"):
        with as_unreadable():
            return reader_of(job).pixel_size
    return header.pixel_size


@contextmanager
def as_unreadable() -> Iterator[None]:
    try:
        yield
    except (FerrymanError, UnreadableImageError, MemoryError):
        raise
    except Exception as error:  # Decoders report damage through many types.
        raise UnreadableImageError(cause_of(error.__cause__ or error)) from error


def _header_of(job: ToDecode) -> "_Header":
    first = job.stored.files[0] if isinstance(job.stored, BandFiles) else job.stored
    with as_unreadable():
        return _Header.of(first) if isinstance(first, Path | bytes) else _Header()


@dataclass(frozen=True)
class _Header:
    has_coordinates: bool = False
    is_large: bool = False
    is_slide: bool = False
    pixel_size: float | None = None

    @classmethod
    def of(cls, stored: Path | bytes) -> "_Header":
        from ferryman.data.rasters.from_tiff import open_tiff

        beside = isinstance(stored, Path) and _has_world_file(stored)
        with _as_file(stored) as file:
            if (tiff := open_tiff(file)) is None:
                file.seek(0)
                return cls(beside or b"jP  " in file.read(8), _is_large_picture(file))
            page = tiff.pages.first
            placed = beside or any(tag in page.tags for tag in _GEOTIFF_TAGS)
            pyramid = page.is_tiled and page.samplesperpixel == 3 and tiff.series[0].levels[1:]
            slide = (
                not placed and page.dtype == np.uint8 and bool(_SLIDE_KINDS & tiff.flags or pyramid)
            )
            large = page.imagewidth * page.imagelength > _MOST_DECODED
            return cls(placed, large, slide, _stated_pixel_size(tiff))


def _as_file(stored: Path | bytes) -> IO[bytes]:
    return io.BytesIO(stored) if isinstance(stored, bytes) else stored.open("rb")


def _has_world_file(path: Path) -> bool:
    ending = path.suffix[1:]
    endings = (f".{ending[:1]}{ending[-1:]}w", f".{ending}w", ".wld")
    return any(path.with_suffix(each).is_file() for each in endings)


def _is_large_picture(file: IO[bytes]) -> bool:
    try:
        return math.prod(open_picture(file, ("PNG", "JPEG")).size) > _MOST_DECODED
    except UnreadableImageError:  # It is even over the limit for decoding.
        return True
    except OSError:
        return False


def _stated_pixel_size(tiff: Any) -> float | None:
    """A microscope's, from OME's metadata, ImageJ's or the TIFF's own resolution."""
    page, microns = tiff.pages.first, 0.0
    if stated := re.search(r'PhysicalSizeX="([\d.eE+-]+)"', tiff.ome_metadata or ""):
        unit = re.search(r'PhysicalSizeXUnit="(\w+)"', tiff.ome_metadata)
        microns = float(stated[1]) * _UNITS.get(unit[1] if unit else "", 1)
    elif per_unit := page.resolution[0]:
        unit = (tiff.imagej_metadata or {}).get("unit", "")
        in_microns = unit in ("um", "µm", "micron", r"\u00B5m")
        microns = (1 if in_microns else {2: 25_400, 3: 1e4}.get(page.resolutionunit, 0)) / per_unit
    return microns * MICRON if 0 < microns * MICRON < _COARSEST_MICROSCOPE else None


class DecodedReader(Reader):
    def __init__(self, job: ToDecode, pixel_size: float | None = None) -> None:
        decoded = decode_bands(job)
        if job.omitted.clipped and job.composite.default_range:
            raise UnreadableImageError(
                f"most of its values lie outside {Composite(range=job.composite.range)}"
            )
        self.size, self.pixel_size = decoded.size, pixel_size
        self._pixels = np.dstack([*map(np.asarray, decoded.groups)])[..., : decoded.channels]
        self._known = _known_in(job, self._pixels.shape[:2])

    def part(self, rectangle: Rectangle, shrink: float) -> Part:
        left, top, right, bottom = rectangle
        inside = slice(top, bottom), slice(left, right)
        return Part(self._pixels[inside], self._known[inside], rectangle)


def _known_in(job: ToDecode, shape: tuple[int, ...]) -> np.ndarray:
    known: Any = np.ones(shape, bool)
    with raster_of(job) as raster:
        is_opacity = raster.alpha and raster.is_picture and job.composite.n_bands != raster.bands
        if is_opacity:
            known = raster.read([raster.colours])[..., 0] > 0
        elif raster.no_data or raster.full_range != (0, 255):
            values = raster.read([b - 1 for b in job.composite.bands or ()] or range(raster.bands))
            gaps = gaps_of(values, raster, job.composite)
            known = known if gaps is None else ~gaps.any(axis=2)
        if known.all():
            return np.ones(shape, bool)
        turned = Image.fromarray(known)
        turned.getexif()[Image.ExifTags.Base.Orientation] = raster.orientation
        return np.asarray(upright(turned))


def gdal() -> AbstractContextManager[Any]:
    """GDAL's settings. By default, its cache would grow to a twentieth of the memory."""
    if not find_spec("rasterio"):
        raise missing_extra("A scene that has coordinates or is very large", "geo")
    import rasterio

    return rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES)


def open_dataset(stored: Any) -> Any:
    with gdal(), warnings.catch_warnings(action="ignore"):  # Not every scene has coordinates.
        import rasterio

        return rasterio.open(io.BytesIO(stored) if isinstance(stored, bytes) else stored)


def georeference_of(dataset: Any) -> Georeference | None:
    return None if dataset.transform.is_identity else Georeference(dataset.crs, dataset.transform)


class GdalReader(Reader):
    """Band files of a coarser resolution are enlarged to the finest one."""

    def __init__(self, files: Any, composite: Composite, pixel_size: float | None) -> None:
        datasets = [*map(open_dataset, files)]
        finest = max(datasets, key=lambda each: each.width)
        self.size, self.georeference = (finest.width, finest.height), georeference_of(finest)
        area = self.georeference and self.georeference.pixel_area(*np.divide(self.size, 2))
        self.pixel_size, self._composite = area**0.5 if area else pixel_size, composite
        bands = [(each, number) for each in datasets for number in each.indexes]
        kinds = [dataset.colorinterp[number - 1].name for dataset, number in bands]
        self._palette = finest.colormap(1) if kinds == ["palette"] else None
        self._opacity = []
        if kinds[-1] == "alpha" and len(bands) in (2, 4) and composite.n_bands != len(bands):
            self._opacity = [bands[-1]]
        count, wanted = len(bands) - len(self._opacity), composite.n_bands
        shown = composite.shown or range(1, count + 1)
        if max(shown) > len(bands) or not (
            composite.bands or count in ([wanted] if wanted else (1, 3))
        ):
            raise UnreadableImageError(
                f"it has {count} bands and not {wanted or '1 or 3'}, so choose which to read with "
                "--bands"
            )
        self._bands = [bands[number - 1] for number in shown]

    def part(self, rectangle: Rectangle, shrink: float) -> Part:
        step = 2 ** max(0, math.floor(math.log2(shrink)))
        starts = [each // step * step for each in rectangle[:2]]
        ends = [
            min(n, -(-each // step) * step)
            for each, n in zip(rectangle[2:], self.size, strict=True)
        ]
        box = starts[0], starts[1], ends[0], ends[1]
        shape = -(-(box[3] - box[1]) // step), -(-(box[2] - box[0]) // step)
        with gdal():
            planes, gaps = zip(
                *(self._band(*each, box, shape) for each in self._bands), strict=True
            )
            opaque = [self._band(*each, box, shape)[0] > 0 for each in self._opacity]
        values = np.dstack(planes)
        # With 256 levels, one band may have the value for no data by chance.
        known = ~(np.all if values.dtype == np.uint8 else np.any)(gaps, axis=0)
        if values.dtype != np.uint8 and len(planes) > 1:  # Many products fill with 0, unstated.
            known &= values.any(axis=2)
        return Part(self._eight_bits(values), np.all([known, *opaque], axis=0), box)

    def _band(
        self, dataset: Any, number: int, box: Rectangle, shape: tuple[int, int]
    ) -> tuple[np.ndarray, np.ndarray]:
        from rasterio.enums import MaskFlags, Resampling
        from rasterio.windows import Window

        scale = np.divide(dataset.shape[::-1], self.size)
        window = Window(*(scale * box[:2]), *(scale * np.subtract(box[2:], box[:2])))
        resampling = Resampling.nearest if self._palette else Resampling.average
        values = dataset.read(number, window=window, out_shape=shape, resampling=resampling)
        gaps, flags = stated_gaps(values, None), dataset.mask_flag_enums[number - 1]
        if not {MaskFlags.all_valid, MaskFlags.alpha} & {*flags}:
            gaps |= dataset.read_masks(number, window=window, out_shape=shape) == 0
        return np.where(gaps, 0, values) if values.dtype.kind == "f" else values, gaps

    def _eight_bits(self, values: np.ndarray) -> np.ndarray:
        composite, is_byte = self._composite, values.dtype == np.uint8
        if self._palette:
            return np.array([*self._palette.values()], np.uint8)[values[..., 0], :3]
        if composite.range and not (composite.default_range and is_byte):
            values = eight_bit(values, *np.array(composite.limits, float).T)
        elif not is_byte:
            white = 1 if values.dtype.kind == "f" else 2**16 - 1
            values = eight_bit(values, np.zeros(1), np.full(1, white))
        if values.shape[2] == 1:
            return values.repeat(3, axis=2)
        return np.pad(values, [(0, 0), (0, 0), (0, composite.channels - values.shape[2])])


class SlideReader(Reader):
    is_slide = True

    def __init__(self, stored: Path | bytes, pixel_size: float | None) -> None:
        if not find_spec("tiffslide"):
            raise missing_extra("A pyramidal slide", "slides")
        import tiffslide

        self._slide = tiffslide.TiffSlide(
            io.BytesIO(stored) if isinstance(stored, bytes) else stored
        )
        microns = self._slide.properties.get(tiffslide.PROPERTY_NAME_MPP_X) or 0
        stated = microns * MICRON if 0 < microns * MICRON < _COARSEST_MICROSCOPE else None
        self.size, self.pixel_size = self._slide.dimensions, stated or pixel_size

    def part(self, rectangle: Rectangle, shrink: float) -> Part:
        slide = self._slide
        level = slide.get_best_level_for_downsample(1.01 * shrink)
        sides, factor = np.array(slide.level_dimensions[level]), slide.level_downsamples[level]
        scale = np.divide(self.size, sides)
        starts = (rectangle[:2] // scale).astype(int)
        ends = np.minimum(np.ceil(rectangle[2:] / scale), sides).astype(int)
        # It divides the place by the level's factor, and rounds down.
        place, size = ((starts + 0.5) * factor).astype(int).tolist(), (ends - starts).tolist()
        pixels = slide.read_region(place, level, size, as_array=True)[..., :3]
        left, top, right, bottom = np.concatenate([starts * scale, ends * scale])
        return Part(pixels, np.ones(pixels.shape[:2], bool), (left, top, right, bottom))
