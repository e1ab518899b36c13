"""Image files, optionally sorted into folders by split, domain and class."""

from collections import Counter, defaultdict

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import encode_labels
from ferryman.core.samples import Samples
from ferryman.data.choice import Choice, ColumnRule, split_called
from ferryman.data.containers.base import Container
from ferryman.data.containers.folder import Folder
from ferryman.data.decoding import RawImage
from ferryman.data.folder_names import Folders, is_wrapper, means_unlabelled, unwrapped
from ferryman.data.images import ImageSet
from ferryman.data.layouts.band_files import stacks_among
from ferryman.data.layouts.image_files import fetch_file, is_image
from ferryman.data.layouts.masks import masks_among

# Pairs of a file's name and the part of its folder path that is not yet explained.
_Placed = list[tuple[str, Folders]]
_DOUBTFUL = ("unclassified", "uncategorized", "uncategorised", "unassigned", "untagged")


def read_with_names(
    container: Container, choice: Choice, files: list[str] | None = None
) -> tuple[ImageSet | None, list[str]]:
    """The images, and the name of each in the container. By default the `files` are found here."""
    names = files or [name for name in container.names if is_image(container, name)]
    if not names:
        return None, []
    masks = set() if choice.every_file else masks_among(container, names)
    names = [name for name in names if name not in masks]
    stacks = {} if choice.every_file else stacks_among(container, names)
    container.used.update(masks, (f for s in stacks.values() for f in s.files.values()))
    container.used.update(names := sorted(stacks) or names)

    def fetch(row: int) -> RawImage:
        name = names[row]
        return stacks[name].fetch(container) if stacks else fetch_file(container, name)

    wrapper = _wrapper(container, names)
    paths: dict[str, Folders] = {}  # Shared between files, to save memory.
    placed = [
        (name, paths.setdefault(folder, tuple(folder.split("/")) if folder else ()))
        for name in names
        for folder in [name.removeprefix(wrapper).rpartition("/")[0]]
    ]
    plain = unwrapped(Counter(path for _, path in placed), choice.split, choice.domain)
    try:
        placed, warnings = _descend([(name, plain[path]) for name, path in placed], choice)
    except FerrymanError:
        if choice.column_rule is not ColumnRule.UNREAD:
            raise
        # Embeddings may remember a choice that only makes sense with the wrappers in place.
        placed, warnings = _descend(placed, choice)
        placed = [(name, ()) for name, _ in placed]
    names = [name for name, _ in placed]
    blank = {name for name in {path[0] for _, path in placed if path} if means_unlabelled(name)}
    labels, classes = encode_labels(p[0] if p and p[0] not in blank else None for _, p in placed)
    if classes and (loose := [name for name, path in placed if not path]):
        warnings.append(
            f"{choice.source}: {len(loose):,} images lie outside the class folders and have no "
            f"label: {listed(loose, 3)}."
        )
    if choice.column_rule is not ColumnRule.UNREAD:
        warnings += _doubts(plain, classes, choice)
    if left_out := sorted(name for name in masks if not choice.is_passed_over(name)):
        warnings.append(
            f"{choice.source}: left out {len(left_out):,} masks, such as {listed(left_out[:3])}."
        )
    images = ImageSet(
        choice.source,
        Samples.of(
            labels, classes, [name.removeprefix(wrapper) for name in names] if wrapper else names
        ),
        fetch,
        warnings,
    )
    return images, names


def _doubts(plain: dict[Folders, Folders], classes: list[str], choice: Choice) -> list[str]:
    warnings = []
    if odd := [name for name in classes if is_wrapper(name) or name.lower() in _DOUBTFUL]:
        warnings.append(
            f"{choice.source}: the folder {listed(odd)} is read as a class, like its neighbours. "
            "If its images have no label yet, call it 'unlabeled'."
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
            f"{choice.source}: {listed(sorted(beside), 5)} lies beside a folder that only wraps "
            "images, so it is no class. If its images do not belong, move it away. If both are "
            "classes, rename the wrapper."
        )
    return warnings


def _wrapper(container: Container, names: list[str]) -> str:
    """The folder that an archive was made from, which is no part of the ids."""
    top = names[0].partition("/")[0] + "/"
    wraps = not isinstance(container, Folder) and all(name.startswith(top) for name in names)
    return top if wraps and not split_called(top[:-1]) else ""


def _descend(placed: _Placed, choice: Choice) -> tuple[_Placed, list[str]]:
    """Step through the levels above the classes, keeping what was chosen at each."""
    warnings: list[str] = []
    pending = ["split", "domain"]
    while True:
        below: dict[str, set[str]] = defaultdict(set)
        paths = {path for _, path in placed}
        for path in filter(None, paths):
            below[path[0]].update(path[1:2])
        blank = set(filter(means_unlabelled, below))
        if option := next((o for o in pending if _is_level(o, below, blank, choice)), None):
            pending.remove(option)
            kept = choice.pick(option, below)
            if loose := [name for name, path in placed if not path]:
                warnings.append(
                    f"{choice.source}: left out {listed(loose, 3)}, outside every {option} folder."
                )
        elif len(below) - len(blank) == 1 and all(len(p) > 1 or blank & {*p} for p in paths):
            kept = list(below)
        else:
            return placed, warnings
        # No folder inside one of unlabelled images is a class.
        inner = {p: (p[0],) if p[0] in blank else p[1:] for p in paths if p and p[0] in kept}
        placed = [(name, inner[path]) for name, path in placed if path in inner]
        if not placed:
            raise FerrymanError(f"{choice.source}: the chosen {option} is empty. Choose another.")


def _is_level(option: str, below: dict[str, set[str]], blank: set[str], choice: Choice) -> bool:
    """Whether the folders in `below`, each with its subfolders, are splits or domains."""
    if (wanted := getattr(choice, option)) in below:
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
    return all(inner) and len(repeats) > 1 and max(repeats.values()) > 1
