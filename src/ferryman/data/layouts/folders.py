"""Image files, optionally sorted into folders by split, domain and class."""

from collections import Counter, defaultdict

import numpy as np

from ferryman.core.columns import Columns, take_rows, text_column
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import encode_labels
from ferryman.core.samples import Samples
from ferryman.data.archives import Archive
from ferryman.data.containers import Container
from ferryman.data.decoding import Stored
from ferryman.data.folder_names import (
    Folders,
    is_wrapper,
    means_unlabelled,
    unwrapped,
)
from ferryman.data.groups.names import are_numbered_sources
from ferryman.data.images import ImageSet, Unread
from ferryman.data.layouts.band_files import band_stacks
from ferryman.data.layouts.common import fetch_file, image_names, unread_file
from ferryman.data.layouts.masks import MaskFinder, masks_among
from ferryman.data.selection import ColumnRule, Selection, split_called

# Pairs of a file's name and the part of its folder path that is not yet explained.
_Placed = list[tuple[str, Folders]]
_DOUBTFUL = ("unclassified", "uncategorized", "uncategorised", "unassigned", "untagged")


def read_with_names(
    container: Container, selection: Selection, files: list[str] | None = None
) -> tuple[ImageSet | None, list[str]]:
    """The images, and the name of each in the container. By default the `files` are found here."""
    names = files or image_names(container)
    if not names:
        return None, []
    masks = set() if selection.every_file else masks_among(container, names)
    names = [name for name in names if name not in masks]
    stacks = {} if selection.every_file else band_stacks(container, names)
    container.used.update(masks, (f for s in stacks.values() for f in s.files.values()))
    container.used.update(names := sorted(stacks) or names)

    def fetch(row: int) -> Unread:
        name = names[row]
        return stacks[name].unread(container) if stacks else unread_file(container, name)

    wrapper = _wrapper(container, names)
    paths: dict[str, Folders] = {}  # Shared between files, to save memory.
    placed = [
        (name, paths.setdefault(folder, tuple(folder.split("/")) if folder else ()))
        for name in names
        for folder in [name.removeprefix(wrapper).rpartition("/")[0]]
    ]
    plain = unwrapped(Counter(path for _, path in placed), selection.split, selection.domain)
    try:
        placed, columns, warnings = _descend(
            [(name, plain[path]) for name, path in placed], selection
        )
    except FerrymanError:
        if selection.column_rule is not ColumnRule.UNREAD:
            raise
        # Embeddings may record a selection that only makes sense with the wrappers in place.
        placed, columns, warnings = _descend(placed, selection)
        placed = [(name, ()) for name, _ in placed]
    names = [name for name, _ in placed]
    blank = {name for name in {path[0] for _, path in placed if path} if means_unlabelled(name)}
    labels, classes = encode_labels(p[0] if p and p[0] not in blank else None for _, p in placed)
    if classes and (loose := [name for name, path in placed if not path]):
        warnings.append(
            f"{selection.source} has {counted(len(loose), 'image')} outside the class folders, "
            f"and so without a label: {listed(loose, 3)}."
        )
    if selection.column_rule is not ColumnRule.UNREAD:
        warnings += _warnings(plain, classes, selection)
    left_out = sorted(name for name in masks if not selection.is_excluded(name))
    if left_out and not selection.for_defects:
        warnings.append(
            f"{selection.source}: left out {counted(len(left_out), 'mask')}, such as "
            f"{listed(left_out[:3])}."
        )
    ids = [name.removeprefix(wrapper) for name in names] if wrapper else names
    samples = Samples.of(labels, classes, ids, columns)
    mask_of = MaskFinder(masks, classes)

    def fetch_mask(row: int) -> Stored | None:
        return fetch_file(container, mask) if (mask := mask_of(names[row])) else None

    return ImageSet(selection.source, samples, fetch, warnings, _masks=fetch_mask), names


def _warnings(plain: dict[Folders, Folders], classes: list[str], selection: Selection) -> list[str]:
    warnings = []
    if odd := [name for name in classes if is_wrapper(name) or name.lower() in _DOUBTFUL]:
        warnings.append(
            f"{selection.source}: the folder {listed(odd)} is read as a class, like the folders "
            "next to it. If its images have no label yet, rename it to 'unlabeled'."
        )
    wrapped = {path[:n] for path in plain for n, name in enumerate(path) if is_wrapper(name)}
    beside = {
        "/".join(path[: n + 1])
        for path, kept in plain.items()
        for n, name in enumerate(path)
        if path[:n] in wrapped and name not in kept and not is_wrapper(name)
    }
    if beside:
        warnings.append(
            f"{selection.source}: {listed(sorted(beside), 5)} is not read as a class, because it "
            "is next to a folder with a generic name such as 'images'. If its images do not "
            "belong to the data, move it away. If both folders are classes, rename the generic "
            "one."
        )
    return warnings


def _wrapper(container: Container, names: list[str]) -> str:
    """The folder that an archive was made from, which is not part of the ids."""
    top = names[0].partition("/")[0] + "/"
    wraps = isinstance(container, Archive) and all(name.startswith(top) for name in names)
    return top if wraps and not split_called(top[:-1]) else ""


def _descend(placed: _Placed, selection: Selection) -> tuple[_Placed, Columns, list[str]]:
    """Step through the split and domain folders above the classes, keeping the selected ones.

    A level at which several folders are kept becomes a column.
    """
    warnings: list[str] = []
    columns: Columns = {}
    pending = ["split", "domain"]
    while True:
        below: dict[str, set[str]] = defaultdict(set)
        paths = {path for _, path in placed}
        for path in filter(None, paths):
            below[path[0]].update(path[1:2])
        blank = set(filter(means_unlabelled, below))
        if option := next((o for o in pending if _is_level(o, below, blank, selection)), None):
            pending.remove(option)
            kept = selection.pick(option, below)
            if loose := [name for name, path in placed if not path]:
                warnings.append(
                    f"{selection.source}: left out {listed(loose, 3)}, found outside every "
                    f"{option} folder."
                )
        elif len(below) - len(blank) == 1 and all(len(p) > 1 or blank & {*p} for p in paths):
            kept = list(below)
        else:
            return placed, columns, warnings
        # No folder inside one of unlabelled images is a class.
        inner = {p: (p[0],) if p[0] in blank else p[1:] for p in paths if p and p[0] in kept}
        if columns:
            columns = take_rows(columns, np.flatnonzero([path in inner for _, path in placed]))
        if option and len(kept) > 1:
            columns = {**columns, option: text_column(p[0] for _, p in placed if p in inner)}
        placed = [(name, inner[path]) for name, path in placed if path in inner]
        if not placed:
            raise FerrymanError(
                f"{selection.source}: the chosen {option} is empty. Choose another one."
            )


def _is_level(
    option: str, below: dict[str, set[str]], blank: set[str], selection: Selection
) -> bool:
    """Whether the folders in `below`, each with its subfolders, are splits or domains."""
    if (wanted := getattr(selection, option)) in below:
        return True
    if option == "split":
        # One class called `train` or `test` among others is a vehicle or an exam.
        splits = [name for name in below if split_called(name)]
        if {*splits} <= blank:
            return bool(splits) and split_called(wanted or "") == "unlabeled"
        return len(splits) > 1 or any(len(below) == 1 or len(below[name]) > 1 for name in splits)
    # Domains repeat their class folders. Classes that each hold one `images` folder do not count.
    inner = [names for name, names in below.items() if name not in blank]
    repeats = Counter(name for names in inner for name in names)
    if are_numbered_sources(repeats) and not are_numbered_sources(below.keys() - blank):
        return False  # Nor do classes that hold the same slides.
    return all(inner) and len(repeats) > 1 and max(repeats.values()) > 1
