"""Which files are images, and how a container hands one over."""

from pathlib import Path, PurePosixPath

from ferryman.data.containers.base import Container
from ferryman.data.decoding import UnreadableImageError, is_recognised
from ferryman.data.limits import BYTES_PER_IMAGE_FILE

# The second line cannot be decoded without a plug-in. Listing it gets those files reported.
IMAGE_ENDINGS = frozenset(
    "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm pbm pnm avif jp2 dcm "  # noqa: SIM905
    "heic heif jxl dng cr2 cr3 nef arw raf orf rw2 psd exr svg".split()
)
_OTHER_ENDINGS = frozenset(
    "txt csv tsv json jsonl xml md yaml yml xlsx py html db ini log "  # noqa: SIM905
    "npy npz xmp aae mov mp4 cls ovr msk".split()
)


def ending(name: str) -> str:
    return name.rpartition(".")[2].lower()


def parent(name: str) -> str:
    """The folder of a name, as a prefix for its neighbours."""
    return name[: name.rfind("/") + 1]


def base_name(name: str) -> str:
    return name[name.rfind("/") + 1 :]


def is_image(container: Container, name: str) -> bool:
    """Go by the ending where it is a known one, else by the content."""
    if (kind := ending(name)) in IMAGE_ENDINGS or kind in _OTHER_ENDINGS:
        return kind in IMAGE_ENDINGS
    try:
        with container.open(name) as file:
            return base_name(name) != "DICOMDIR" and is_recognised(file)
    except OSError:
        return not PurePosixPath(name).suffix  # Perhaps a broken link to a class folder.


def fetch_file(container: Container, name: str) -> bytes | Path:
    if path := container.local_path(name):
        return path
    try:
        if container.size(name) > BYTES_PER_IMAGE_FILE:
            raise ValueError(f"it is over the limit of {BYTES_PER_IMAGE_FILE:,} bytes")
        return container.read(name)
    except KeyError:
        raise UnreadableImageError("the archive does not hold it") from None
    except Exception as error:  # Each compression method has errors of its own.
        raise UnreadableImageError(str(error)) from error
