"""Recognise a source by its content and read it."""

from dataclasses import replace
from pathlib import Path

from ferryman.core.errors import FerrymanError
from ferryman.data.choice import Choice
from ferryman.data.containers.base import Container
from ferryman.data.containers.folder import Folder
from ferryman.data.containers.zip_archive import ZipArchive
from ferryman.data.images import ImageSet
from ferryman.data.layouts import folders, parquet

# The first that recognises the content wins, so plain folders come last.
_LAYOUTS = (parquet, folders)


def read_images(path: Path, choice: Choice) -> ImageSet:
    try:
        container = _open_container(path)
        found = (layout.read(container, choice) for layout in _LAYOUTS)
        images = next((images for images in found if images is not None), None)
    except FerrymanError:
        raise
    except Exception as error:  # Archive and array libraries report damage through many types.
        raise FerrymanError(
            f"{path} cannot be read: {error or type(error).__name__}. It may be damaged or "
            "incomplete: download or write it again."
        ) from error
    if not images:
        raise FerrymanError(
            f"{path} holds no images in a known layout. Pass a folder or archive of images, "
            "or one of the formats in docs/data.md."
        )
    return replace(images, name=choice.source, _stamp=container.stamp)


def _open_container(path: Path) -> Container:
    if path.is_dir():
        return Folder(path)
    if not path.is_file():
        raise FerrymanError(f"{path} does not exist. Check the path.")
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PK"):
        return ZipArchive(path)
    return Folder(path.parent, only=[path.name])
