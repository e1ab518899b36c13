"""Find the files that are bands of one image, such as `B02.tif` and `B03.tif`."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from ferryman.core.composite import Composite
from ferryman.core.errors import listed
from ferryman.data.containers import Container
from ferryman.data.decoding import ToDecode, raster_of
from ferryman.data.images import Unread
from ferryman.data.layouts.common import base_name, ending, fetch_file, parent
from ferryman.data.rasters.from_array import BandFiles
from ferryman.data.rasters.raster import UnreadableImageError

_COLOURS = ("red", "green", "blue", "yellow", "nir")
# What comes before the band, its word and number or its colour, and a resolution such as _10m.
_NAMED = re.compile(
    rf"(?:(.*)[-_. ])?(?:(b|band|ch|channel|w)[-_ ]?(\d{{1,3}}a?)|({'|'.join(_COLOURS)}))"
    r"(?:_\d+m)?\.\w+",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(.+)[-_. ](\d{1,3})\.tiff?", re.IGNORECASE)
_WELL = re.compile(r"(?:.*[-_. ])?[ac-p]\d{1,2}\.\w+", re.IGNORECASE)
_MOST_NUMBERED = 16
_Band = tuple[int, str]  # Its place in the order, and its name.


@dataclass(frozen=True)
class _BandStack:
    """The files of one image. `bands` are the bands that most images have."""

    files: dict[_Band, str]
    bands: tuple[_Band, ...]

    def unread(self, container: Container) -> Unread:
        files = [*self.files.values()]
        return Unread(partial(self._fetch, container), container, files, container.is_remote)

    def _fetch(self, container: Container) -> BandFiles:
        if odd := self.files.keys() ^ set(self.bands):
            bands = listed(name for _, name in sorted(odd))
            raise UnreadableImageError(
                f"its files differ from those of the other images in band {bands}"
            )
        return BandFiles(tuple(fetch_file(container, self.files[b]) for b in self.bands))


def band_stacks(container: Container, names: Sequence[str]) -> dict[str, _BandStack]:
    """The files of each image, by the image's name. Empty unless most files are bands."""
    found = _named(names)
    by_place = not found
    found = found or _numbered(names)
    usual = Counter(tuple(sorted(files)) for files in found.values()).most_common(1)
    if not usual or len(bands := usual[0][0]) < 2:
        return {}
    if 2 * sum(map(len, found.values())) <= len(names) and len(bands) < 4:
        return {}
    first = next(files for files in found.values() if tuple(sorted(files)) == bands)
    if not _are_bands(container, [*first.values()], by_place):
        return {}
    in_folder = Counter(folder for folder, _ in found)
    return {
        _image_name(container, folder, prefix, in_folder[folder]): _BandStack(files, bands)
        for (folder, prefix), files in found.items()
    }


def _named(names: Sequence[str]) -> dict[tuple[str, str], dict[_Band, str]]:
    found: dict[tuple[str, str], dict[_Band, str]] = defaultdict(dict)
    for name in names:
        if parts := _NAMED.fullmatch(base_name(name)):
            prefix, word, number, colour = (part or "" for part in parts.groups())
            if len(word) == 1 and ending(name) not in ("tif", "tiff", "jp2"):
                continue
            label = (colour or number.lstrip("0") or "0").lower()
            place = _COLOURS.index(label) if colour else int(number.lower().rstrip("a"))
            files = found[parent(name), prefix]
            if files.setdefault((place, label), name) != name:
                return {}
    # B02 beside A02 and C02 is a well of a plate.
    wells = found and sum(bool(_WELL.fullmatch(base_name(name))) for name in names)
    return {} if wells and 4 * wells >= sum(map(len, found.values())) else found


def _numbered(names: Sequence[str]) -> dict[tuple[str, str], dict[_Band, str]]:
    found: dict[tuple[str, str], dict[_Band, str]] = defaultdict(dict)
    for name in names:
        if parts := _NUMBERED.fullmatch(base_name(name)):
            found[parent(name), parts[1]][int(parts[2]), parts[2]] = name
    plausible = all(len(files) <= _MOST_NUMBERED and min(files)[0] for files in found.values())
    return found if plausible else {}


def _are_bands(container: Container, names: list[str], by_place: bool) -> bool:
    """Whether each file has one band and, with `by_place`, all cover the same place."""
    from ferryman.data.rasters.from_tiff import footprint

    places = set()
    for name in names:
        try:
            with raster_of(ToDecode(fetch_file(container, name), Composite()), 1) as raster:
                if raster.bands != 1:
                    return False
        except UnreadableImageError:
            continue  # It is named when the image is read.
        if by_place:
            with container.open(name) as file:
                places.add(footprint(file))
    return not by_place or (len(places) == 1 and None not in places)


def _image_name(container: Container, folder: str, prefix: str, stacks: int) -> str:
    """The name of an image. A folder that is named after its one image is not a class."""
    own = base_name(folder[:-1])
    if not prefix or (stacks == 1 and own and prefix.startswith(own) and _has_digit(own)):
        return folder[:-1] or container.path.resolve().name
    return folder[:-1] if prefix == own and stacks == 1 else folder + prefix


def _has_digit(name: str) -> bool:
    return len(name) > 3 and any(map(str.isdecimal, name))
