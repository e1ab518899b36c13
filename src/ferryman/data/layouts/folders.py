"""Image files, optionally sorted into folders by split, domain and class."""

from collections import Counter, defaultdict

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import encode_labels
from ferryman.data.choice import Choice, split_called
from ferryman.data.containers.base import Container
from ferryman.data.containers.folder import Folder
from ferryman.data.images import ImageSet
from ferryman.data.layouts.image_files import fetch_file, is_image

# Pairs of a file's name and the part of its folder path that is not yet explained.
_Placed = list[tuple[str, tuple[str, ...]]]


def read(container: Container, choice: Choice) -> ImageSet | None:
    return read_with_names(container, choice)[0]


def read_with_names(container: Container, choice: Choice) -> tuple[ImageSet | None, list[str]]:
    """The images, and the name of each in the container."""
    names = [name for name in container.names if is_image(container, name)]
    if not names:
        return None, []
    wrapper = _wrapper(container, names)
    paths: dict[str, tuple[str, ...]] = {}  # Shared between files, to save memory.
    placed = [
        (name, paths.setdefault(folder, tuple(folder.split("/")) if folder else ()))
        for name in names
        for folder in [name.removeprefix(wrapper).rpartition("/")[0]]
    ]
    placed, warnings = _descend(placed, choice)
    names = [name for name, _ in placed]
    labels, classes = encode_labels(path[0] if path else None for _, path in placed)
    if classes and (loose := int((labels < 0).sum())):
        warnings.append(
            f"{choice.source}: {loose:,} images lie outside the class folders and have no label."
        )
    images = ImageSet(
        choice.source,
        [name.removeprefix(wrapper) for name in names] if wrapper else names,
        labels,
        classes,
        lambda row: fetch_file(container, names[row]),
        warnings,
    )
    return images, names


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
        for path in {path for _, path in placed if path}:
            below[path[0]].update(path[1:2])
        if option := next((o for o in pending if _is_level(o, below, choice)), None):
            pending.remove(option)
            kept = choice.pick(option, below)
            if loose := [name for name, path in placed if not path]:
                warnings.append(
                    f"{choice.source}: left out {listed(loose, 3)}, outside every {option} folder."
                )
        elif len(below) == 1 and all(len(path) > 1 for _, path in placed):
            kept = list(below)
        else:
            return placed, warnings
        placed = [(name, path[1:]) for name, path in placed if path and path[0] in kept]
        if not placed:
            raise FerrymanError(f"{choice.source}: the chosen {option} is empty. Choose another.")


def _is_level(option: str, below: dict[str, set[str]], choice: Choice) -> bool:
    """Whether the folders in `below`, each with its subfolders, are splits or domains."""
    if getattr(choice, option) in below:
        return True
    if option == "split":
        # One class called `train` or `test` among others is a vehicle or an exam.
        splits = [name for name in below if split_called(name)]
        return len(splits) > 1 or any(len(below) == 1 or len(below[name]) > 1 for name in splits)
    # Domains repeat their class folders. Classes that each hold one `images` folder do not count.
    repeats = Counter(name for names in below.values() for name in names)
    return all(below.values()) and len(repeats) > 1 and max(repeats.values()) > 1
