"""PACS lists such as `photo_train_kfold.txt`: a path and a number on each line."""

import re
from contextlib import suppress

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text
from ferryman.data.choice import Choice
from ferryman.data.containers.base import Container
from ferryman.data.images import ImageSet
from ferryman.data.layouts.image_files import base_name, fetch_file, parent
from ferryman.data.layouts.stored_labels import table_bytes

_LIST = re.compile(r"(.+)_(train|crossval|test)_kfold\.txt")
_ROOTS = ("", "kfold/", "PACS/", "images/", "pacs/images/")


def read(container: Container, choice: Choice) -> ImageSet | None:
    """Lists are used when a split is asked for, or when they are all that was passed."""
    lists = {name: found for name in container.names if (found := _LIST.fullmatch(base_name(name)))}
    container.used.update(lists)
    if not lists or (choice.split is None and len(lists) < len(container.names)):
        return None
    for name in lists:  # The images of other splits are not left over.
        with suppress(FerrymanError):
            container.used.update(_listed(container, name).values())
    for group, option in enumerate(("domain", "split"), 1):
        chosen = choice.pick(option, (found[group] for found in lists.values()))
        lists = {name: found for name, found in lists.items() if found[group] in chosen}
    files = {path: file for name in lists for path, file in _listed(container, name).items()}
    # The class folder is the label, since lists disagree on whether the numbers start at 0 or 1.
    labels, classes = encode_labels(base_name(parent(path).rstrip("/")) for path in files)
    warnings = []
    if any(found[2] == "test" for found in lists.values()):
        warnings.append(
            f"{choice.source}: a PACS test list is the whole domain, so it overlaps train."
        )
    names = list(files.values())
    return ImageSet(
        choice.source,
        Samples.of(labels, classes, list(files)),
        lambda i: fetch_file(container, names[i]),
        warnings,
    )


def _listed(container: Container, name: str) -> dict[str, str]:
    """Each listed path, with the name that the container knows it by."""
    source = container.describe(name)
    lines = decode_text(table_bytes(container, name), source)[0].replace("\\", "/").splitlines()
    paths = [re.sub(r"\s+-?\d+$", "", line.strip()) for line in lines if line.strip()]
    folder = parent(name)
    above = parent(folder.rstrip("/")) if folder else "../"
    for root in (start + root for start in (folder, above) for root in _ROOTS):
        if any(container.has(root + path) for path in paths[:10]):
            return {path: root + path for path in paths}
    raise FerrymanError(
        f"{source} lists images such as {paths[0] if paths else 'none'}, which are not near it. "
        "Put the list in or beside the folder that holds the domains."
    )
