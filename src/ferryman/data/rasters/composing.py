"""Turn a raster's bands into 8-bit RGB images, and note what is lost on the way."""

from dataclasses import dataclass

import numpy as np
from PIL import ExifTags, Image

from ferryman.core.composite import Composite, grouped, n_groups
from ferryman.core.errors import counted
from ferryman.data.rasters.from_pillow import upright
from ferryman.data.rasters.raster import Raster, UnreadableImageError, gaps_in, stated_gaps

BACKGROUND = (255, 255, 255)
_SAMPLED_SIDE = 128
_SLACK = 1e-3
_WINDOW_HIDES = 0.9  # A chosen range may turn this much black, as one for CT does with air.


@dataclass
class Omitted:
    """What decoding one image left out."""

    bands: bool = False  # Only with `Composite.first_bands`.
    levels: tuple[float, float] | None = None  # The darkest and lightest, if it was rounded.
    clipped: bool = False  # Most of its values do not fit the range.


def composed(raster: Raster, composite: Composite, omitted: Omitted) -> list[Image.Image]:
    """One RGB image or, for more than three bands, one image per three bands."""
    shown, has_alpha = _shown_bands(raster, composite)
    values = raster.read([*shown, *[raster.colours] * has_alpha])
    if composite.first_bands and not composite.bands:
        omitted.bands = raster.bands > values.shape[2] or raster.other_pages > 0
    pixels = _in_eight_bits(values[..., : len(shown)], raster, composite, omitted)
    images = _as_rgb(pixels)
    if has_alpha:
        opacity = _by_type(values[..., -1], raster, clip=bool(composite))
        layers = np.dstack([np.asarray(images[0]), opacity])
        mode = "RGBa" if raster.premultiplied else "RGBA"
        images = [on_background(Image.frombytes(mode, images[0].size, layers.tobytes()))]
    for image in images if raster.orientation != 1 else ():
        image.getexif()[ExifTags.Base.Orientation] = raster.orientation
        upright(image)
    return images


def _shown_bands(raster: Raster, composite: Composite) -> tuple[list[int], bool]:
    """The bands to read, counted from 0, and whether the next is opacity."""
    wanted, picture = composite.n_bands, [*range(raster.colours)]
    if composite.first_bands and not composite.bands:
        return picture, raster.alpha
    if raster.other_pages and not composite.bands:
        raise UnreadableImageError(
            "it holds images of different sizes, so save each as its own file, or choose among "
            "the largest with --bands"
        )
    as_picture = raster.is_picture and wanted in (None, raster.colours)
    if wanted != raster.bands and not as_picture and (wanted or not composite.bands):
        raise _other_band_count(raster.bands, composite)
    if not composite.bands:
        return (picture, raster.alpha) if as_picture else ([*range(raster.bands)], False)
    if as_picture and raster.colours == 1 and wanted is None and composite.bands == (1, 2, 3):
        return picture, False
    return [band - 1 for band in composite.bands], False


def _other_band_count(found: int, composite: Composite) -> UnreadableImageError:
    wanted = composite.n_bands or "1 or 3"
    return UnreadableImageError(
        f"it has {found} band{'s, pages or frames' * (found > 1)} and not {wanted}, so choose "
        "which to read with --bands"
    )


def _in_eight_bits(
    values: np.ndarray, raster: Raster, composite: Composite, omitted: Omitted
) -> np.ndarray:
    """The values scaled to 8 bits, with black where there is no data."""
    gaps = gaps_of(values, raster, composite)
    ranged = composite.range and not (composite.default_range and values.dtype == np.uint8)
    low, high = np.array(composite.limits if ranged else [raster.full_range], float).T
    if low.size not in (1, values.shape[2]):
        raise UnreadableImageError(
            f"--range has {low.size} pairs of values, but it has {counted(values.shape[2], 'band')}"
        )
    if gaps is not None:
        values = np.where(gaps, low if ranged else low.astype(values.dtype), values)
    if not ranged:
        pixels = _by_type(values, raster)
    elif composite.default_range and composite.range == raster.full_range:
        pixels = _by_type(values, raster, clip=True)
    else:
        pixels = eight_bit(values, low, high)
    shown = 255 - pixels if raster.inverted else pixels
    if raster.inverted and gaps is not None:
        shown[gaps] = 0
    if pixels is not values and was_rounded(values, low, high):
        omitted.levels = levels_of(shown)
        if not (ranged or composite.first_bands):
            _refuse_unknown_depth(values, raster)
    if ranged:
        known = (
            sampled(values) if gaps is None else np.where(sampled(gaps), np.nan, sampled(values))
        )
        omitted.clipped = _is_clipped(known, low, high, composite.default_range)
    return shown


def gaps_of(values: np.ndarray, raster: Raster, composite: Composite) -> np.ndarray | None:
    """Where nothing was measured, or None if there is no such place."""
    if composite.first_bands:
        gaps = stated_gaps(values, raster.no_data) if composite.range else None
    elif values.dtype != np.uint8:
        gaps = gaps_in(values, raster.no_data)
    elif raster.no_data is not None:  # With so few levels, one band may have that value by chance.
        gaps = stated_gaps(values, raster.no_data)
        gaps &= gaps.all(axis=2, keepdims=True)
    else:
        return None
    return gaps if gaps is not None and gaps.any() else None


def _refuse_unknown_depth(values: np.ndarray, raster: Raster) -> None:
    """Refuse low values in a wide type without a range: they may be dark, or have few bits."""
    low, high = raster.full_range
    if high - low > 255 and (most := sampled(values).max()) - low < (high - low) / 4:
        raise UnreadableImageError(
            f"its values reach about {most:g} of {high:g}, where 8-bit images are expected, so "
            "give the values for black and white with --range, as in --range 0,4095"
        )


def _is_clipped(values: np.ndarray, low: np.ndarray, high: np.ndarray, by_default: bool) -> bool:
    """Whether most values are outside the range. NaN and blank frames do not count."""
    known = values[values == values]
    if not known.size or known.min() == known.max():
        return False
    below, above = (np.count_nonzero(each) / known.size for each in (values < low, values > high))
    fractions = values.dtype.kind == "f" and known.max() <= 1 and (known % 1).any()
    if fractions and (high - low).min() >= 255:
        return True
    return above > 0.5 or below + above > (0.5 if by_default else _WINDOW_HIDES)


def _as_rgb(pixels: np.ndarray) -> list[Image.Image]:
    """The bands as RGB images. One band becomes grey, and two become red and green."""
    bands = pixels.shape[2]
    if bands == 1:
        return [Image.fromarray(pixels[..., 0]).convert("RGB")]
    if bands == 2:
        pixels = np.pad(pixels, [(0, 0), (0, 0), (0, 1)])
    groups = np.split(pixels[..., grouped(bands)], n_groups(bands), 2) if bands > 3 else [pixels]
    return [Image.fromarray(np.ascontiguousarray(group)) for group in groups]


def sampled(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    return pixels[:: -(-height // _SAMPLED_SIDE), :: -(-width // _SAMPLED_SIDE)]


def levels_of(pixels: np.ndarray) -> tuple[float, float]:
    """The darkest and lightest value, ignoring hot and dead pixels."""
    ordered = np.sort(sampled(pixels), axis=None, kind="stable")
    return float(ordered[len(ordered) // 200]), float(ordered[-1 - len(ordered) // 200])


def on_background(image: Image.Image) -> Image.Image:
    ground = Image.new("RGBA", image.size, BACKGROUND)
    return Image.alpha_composite(ground, image.convert("RGBA")).convert("RGB")


def _by_type(values: np.ndarray, raster: Raster, clip: bool = False) -> np.ndarray:
    """Scale by the type's range, never by the image's own, which would hide a brightness shift."""
    low, high = raster.full_range
    if values.dtype == np.uint8 and (low, high) == (0, 255):
        return values
    if raster.truncated and values.dtype.kind == "u":
        return (values >> 8).astype(np.uint8)
    if not (
        clip or raster.own_scale or low - _SLACK <= values.min() <= values.max() <= high + _SLACK
    ):
        raise UnreadableImageError(
            f"its {values.dtype.name} values do not all lie between {low:g} and {high:g}, so pass "
            "--range LOW,HIGH, or use the values from before normalising"
        )
    return eight_bit(np.nan_to_num(values), np.array([low]), np.array([high]))


def eight_bit(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    return _scaled(values, low, high).round().clip(0, 255).astype(np.uint8)


def _scaled(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):  # Subtracting first keeps a narrow range of large values.
        shifted = (values - low.astype(float) if low.any() else values).astype(np.float32)
        return shifted * (255 / (high - low)).astype(np.float32)


def was_rounded(values: np.ndarray, low: np.ndarray, high: np.ndarray) -> bool:
    """Whether 8 bits lose anything. Floats and 16-bit files often hold only 8-bit values."""
    scaled = _scaled(sampled(values), low, high)
    return bool((np.abs(scaled - scaled.round().clip(0, 255)) > _SLACK).any())
