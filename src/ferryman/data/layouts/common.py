"""What several layouts share: file names, stacks of images, stored labels and joined parts."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from ferryman.core.addresses import StorageError
from ferryman.core.columns import constant, overlay, stack_rows
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED, named_labels
from ferryman.core.samples import Samples
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn
from ferryman.data.archives import mapped_bytes
from ferryman.data.containers import Container
from ferryman.data.decoding import is_recognised
from ferryman.data.images import ImageSet, Unread, concatenate
from ferryman.data.limits import check_table_size
from ferryman.data.rasters.from_array import FloatsTo255
from ferryman.data.rasters.raster import UnreadableImageError
from ferryman.data.selection import ColumnRule, Selection, split_in
from ferryman.data.tables.label_columns import flags_in
from ferryman.data.tables.table import cell_text

# The formats on the second line need a plug-in. They are listed so that their files are reported.
IMAGE_ENDINGS = frozenset(
    "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm pbm pnm avif jp2 dcm "  # noqa: SIM905
    "heic heif jxl dng cr2 cr3 nef arw raf orf rw2 psd exr svg".split()
)
VECTOR_ENDINGS = frozenset(("geojson", "shp", "gpkg", "fgb", "kml"))
_OTHER_ENDINGS = frozenset(
    "txt csv tsv json jsonl xml md yaml yml xlsx py html db ini log "  # noqa: SIM905
    "npy npz xmp aae mov mp4 cls ovr msk".split()
)
_Encoded = tuple[np.ndarray, list[str]]


def ending(name: str) -> str:
    return name.rpartition(".")[2].lower()


def parent(name: str) -> str:
    """The folder of a name, as a prefix for its neighbours."""
    return name[: name.rfind("/") + 1]


def base_name(name: str) -> str:
    return name[name.rfind("/") + 1 :]


def image_names(container: Container) -> list[str]:
    """The files that are images, by their ending if that is a known one, else by their content."""
    known = IMAGE_ENDINGS | _OTHER_ENDINGS
    doubtful = [name for name in container.names if ending(name) not in known]
    recognised = {*compress(doubtful, container.each(partial(_holds_image, container), doubtful))}
    return [name for name in container.names if ending(name) in IMAGE_ENDINGS or name in recognised]


def _holds_image(container: Container, name: str) -> bool:
    try:
        with container.open(name) as file:
            if container.is_remote:  # A failed request must not pass for a file of another kind.
                file.read(1)
                file.seek(0)
            return base_name(name) != "DICOMDIR" and is_recognised(file)
    except OSError:
        return not PurePosixPath(name).suffix  # Perhaps a broken link to a class folder.


def fetch_file(container: Container, name: str) -> bytes | Path:
    """The path of an image file, or its bytes if it is not on disk."""
    try:
        return container.image(name)
    except StorageError:
        raise
    except KeyError:
        raise UnreadableImageError("the archive does not hold it") from None
    except Exception as error:  # Each compression method has errors of its own.
        raise UnreadableImageError(str(error)) from error


def unread_file(container: Container, name: str) -> Unread:
    return Unread(partial(fetch_file, container, name), container, [name], container.is_remote)


def from_stack(source: str, pixels: np.ndarray, labels: Any = None, names: Any = None) -> ImageSet:
    """The images in one array, with their row numbers as ids.

    Floats are taken to run up to 1, or up to 255 if any value in the array is above 1.
    """
    if not pixels.size:
        raise FerrymanError(f"{source} holds no images. Download or write it again.")
    labels = np.full(len(pixels), -1) if labels is None else np.asarray(labels)
    if labels.shape[:1] != (len(pixels),):
        raise FerrymanError(
            f"{source} has {counted(len(pixels), 'image')} but {counted(labels.size, 'label')}. "
            "One of its files is incomplete or belongs to another data set. Replace that file."
        )
    labels, classes = named_labels(labels, names, source)
    rescale = pixels.dtype.kind == "f" and pixels.max() > 1.001 and pixels.min() >= 0
    ids = list(map(str, range(len(pixels))))
    return ImageSet(
        source,
        Samples.of(labels, classes, ids),
        lambda i: FloatsTo255(pixels[i]) if rescale else pixels[i],
    )


def fixed_records(container: Container, name: str, length: int) -> np.ndarray:
    """A headerless file as rows of `length` bytes."""
    content = mapped_bytes(container, name)
    if not len(content) or len(content) % length:
        raise FerrymanError(
            f"{container.describe(name)} has {counted(len(content), 'byte')}, which is not a "
            f"whole number of {length:,}-byte records. It is incomplete, so download it again."
        )
    return content.reshape(-1, length)


def class_list(container: Container, name: str) -> list[str] | None:
    """A text file's lines, without blank ones, or None if there is no such file."""
    if not container.has(name):
        return None
    text, unicode = decode_text(container.start_of(name, 2**20), container.describe(name))
    names = [line.strip() for line in text.splitlines() if line.strip()]
    if not unicode:
        warn(not_unicode(container.describe(name), names))
    return names


def table_bytes(container: Container, name: str) -> bytes:
    check_table_size(container.describe(name), container.size(name))
    return container.read(name)


def labels_if_readable(
    read: Callable[[], _Encoded], count: int, selection: Selection
) -> tuple[np.ndarray, list[str], list[str]]:
    """Labels, class names and warnings. Unreadable labels stop only a verb that needs them."""
    try:
        return *read(), []
    except FerrymanError as error:
        if selection.needs_labels:
            raise
        message = f"{error} Until then, its labels are not used."
        return (
            np.full(count, UNLABELLED),
            [],
            [message] * (selection.column_rule is not ColumnRule.UNREAD),
        )


def one_hot_columns(columns: Mapping[str, Sequence[Any]]) -> dict[str, np.ndarray]:
    """The columns of zeros and ones, if they have exactly one 1 in each row. Otherwise none."""
    found = {name: flags_in([*map(cell_text, values)]) for name, values in columns.items()}
    flags = {name: hot for name, hot in found.items() if hot is not None}
    return flags if len(flags) > 1 and (np.sum([*flags.values()], axis=0) == 1).all() else {}


def join_parts(parts: Sequence[ImageSet], name: str, **values: Sequence[str]) -> ImageSet:
    """Join the parts of a source. Each keyword, such as `split`, gives one value per part.

    It becomes a column if the parts differ in it, unless their own columns say otherwise.
    """
    images = concatenate(parts, name)
    varied = [key for key in values if len(set(values[key])) > 1]
    per_part = [{k: constant(values[k][i], len(p)) for k in varied} for i, p in enumerate(parts)]
    columns = overlay(stack_rows(per_part, [*map(len, parts)]), images.samples.columns)
    return replace(images, samples=replace(images.samples, columns=columns))


def splits_of(names: Sequence[str]) -> list[str]:
    """The split that each path names, or "" if it names none."""
    return [split_in(name) or "" for name in names]
