"""Tell masks from the images that they describe: by their names, and then by their pixels."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import IntEnum

import numpy as np

from ferryman.core.composite import Composite
from ferryman.core.samples import sample_rows
from ferryman.data.containers import Container
from ferryman.data.decoding import ToDecode, raster_of
from ferryman.data.folder_names import is_wrapper, means_unlabelled
from ferryman.data.layouts.common import base_name, ending, fetch_file, parent
from ferryman.data.rasters.raster import UnreadableImageError

_WORD = re.compile(
    r"(?:^|[^a-z]|train|val|test|ground)(masks?|gts?(?:fine|coarse)?|truths?|labels?|labelmaps?"
    r"|seg(?:s|maps?|mentations?\w*)?|ann(?:s|ots?|otations?)?|trimaps?|targets?)(?:$|[^a-z])"
)
_SUFFIX = re.compile(r"(.+?)[-_. ]([a-z][a-z_ -]*)", re.IGNORECASE)
_SAMPLE_SIZE, _SIDE = 8, 512
_FEW_VALUES, _FLAT = 16, 0.75


class _Appearance(IntEnum):
    PHOTOGRAPH = 0
    FLAT = 1
    FLAT_ON_BLACK = 2


def masks_among(container: Container, names: Sequence[str]) -> set[str]:
    """The files that are masks. A name is not enough, since a class may be called `mask`."""
    groups, certain = _candidates(names)
    found = set(certain)
    candidates = {name for members in groups.values() for name in members}
    rest = [name for name in names if name not in candidates and name not in found]
    appearances = {key: _usual_appearance(container, members) for key, members in groups.items()}
    if appearances:
        usual = _usual_appearance(container, rest) if rest else min(appearances.values())
        found.update(name for key in groups if appearances[key] > usual for name in groups[key])
    return found


class MaskFinder:
    """An image's mask has its name, perhaps with a suffix, and shares most folders with it."""

    def __init__(self, masks: Iterable[str], classes: Iterable[str]) -> None:
        self._by_stem, self._classes = defaultdict(list), {*classes}
        for mask in masks:
            stem = _stem(mask)
            shorter = (stem[: gap.start()] for gap in re.finditer(r"[-_. ](?=[a-zA-Z])", stem))
            for each in (stem, *shorter):
                self._by_stem[each].append(mask)

    def __call__(self, image: str) -> str | None:
        own = {*image.split("/")[:-1]}
        shared = {
            mask: (len(own & folders), _stem(mask) == _stem(image))
            for mask in self._by_stem.get(_stem(image), ())
            if not (folders := {*mask.split("/")[:-1]}) & (self._classes - own)
        }
        best = [mask for mask in shared if shared[mask] == max(shared.values())]
        return best[0] if len(best) == 1 else None


def _stem(name: str) -> str:
    return base_name(name).rpartition(".")[0]


def _candidates(names: Sequence[str]) -> tuple[dict[tuple[str, str], list[str]], list[str]]:
    """Possible masks, grouped by what marks them, and the certain ones in `masks` folders."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    folders = {parent(name) for name in names}
    marked = {folder: _marked_folder(folder) for folder in folders}
    steps = {(f[:at], f[at:].partition("/")[0]) for f in folders for at in _starts(f)}
    wrapping = {above for above, inner in steps if is_wrapper(inner)}
    stems = defaultdict(list)
    for name in names:
        stems[name.rpartition(".")[0] or name].append(name)
    certain: list[str] = []
    for stem, files in stems.items():
        if place := marked[parent(stem)]:
            plain = base_name(place).lower() in ("mask", "masks") and parent(place) in wrapping
            (certain if plain else groups["folder", base_name(place)]).extend(files)
        elif word := _WORD.search(base_name(stem).lower()):
            groups["word", word[1]] += files
        elif len(files) > 1:
            for name in files:
                groups["ending", ending(name)].append(name)
        elif (parts := _SUFFIX.fullmatch(base_name(stem))) and parent(stem) + parts[1] in stems:
            groups["suffix", parts[2].lower()] += files
    return groups, certain


def _starts(folder: str) -> list[int]:
    return [0, *(at + 1 for at, letter in enumerate(folder[:-1]) if letter == "/")]


def _marked_folder(folder: str) -> str | None:
    """The innermost folder of a path whose name suggests masks."""
    for at in reversed(_starts(folder)):
        inner = folder[at:].partition("/")[0]
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", inner).lower()
        if _WORD.search(spaced) and not means_unlabelled(inner):
            return folder[:at] + inner
    return None


def _usual_appearance(container: Container, names: Sequence[str]) -> _Appearance:
    """The median appearance of a sample of the files."""
    appearances = []
    for row in sample_rows(len(names), _SAMPLE_SIZE, 0):
        try:
            job = ToDecode(fetch_file(container, names[row]), Composite())
            with raster_of(job, _SIDE) as raster:
                appearances.append(_appearance(raster.read(range(raster.colours))))
        except UnreadableImageError:
            appearances.append(_Appearance.PHOTOGRAPH)
    return sorted(appearances)[len(appearances) // 2 - (len(appearances) > 3)]


def _appearance(values: np.ndarray) -> _Appearance:
    """Whether an image is flat like a mask, with few values or large areas of exactly one."""
    lines = np.nan_to_num(values[:: -(-len(values) // 64)]).astype(float)
    colours = lines @ 65_536.0 ** np.arange(lines.shape[2])
    found, counts = np.unique(colours, return_counts=True)
    even = (colours[:, 1:] == colours[:, :-1]).sum() >= _FLAT * colours[:, 1:].size
    covered = np.sort(counts)[-_FEW_VALUES:].sum() / colours.size
    if not (len(found) <= min(_FEW_VALUES, colours.size / 8) or (even and covered >= _FLAT)):
        return _Appearance.PHOTOGRAPH
    return _Appearance.FLAT_ON_BLACK if found[counts.argmax()] == 0 else _Appearance.FLAT
