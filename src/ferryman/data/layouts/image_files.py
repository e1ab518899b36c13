"""Which files are images, and how a container hands one over."""

from pathlib import PurePosixPath

from ferryman.data.containers.base import Container
from ferryman.data.decoding import RawImage, UnreadableImageError
from ferryman.data.limits import BYTES_PER_IMAGE_FILE

# The second line cannot be decoded without a plug-in. Listing it gets those files reported.
IMAGE_ENDINGS = frozenset(
    "jpg jpeg jpe jfif png webp bmp tif tiff gif ppm pgm pbm pnm avif jp2 "  # noqa: SIM905
    "heic heif jxl dng cr2 cr3 nef arw raf orf rw2 psd exr dcm svg".split()
)
_OTHER_ENDINGS = frozenset(
    "txt csv tsv json jsonl xml md yaml yml xlsx py html db ini log "  # noqa: SIM905
    "npy npz xmp aae mov mp4 cls".split()
)
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"II*\x00", b"MM\x00*")
_BRANDS = (b"WEBP", b"heic", b"heix", b"mif1", b"avif")


def ending(name: str) -> str:
    return name.rpartition(".")[2].lower()


def parent(name: str) -> str:
    """The folder of a name, as a prefix for its neighbours."""
    return name[: name.rfind("/") + 1]


def base_name(name: str) -> str:
    return name[name.rfind("/") + 1 :]


def is_image(container: Container, name: str) -> bool:
    """Go by the ending where it is a known one, else by the first bytes."""
    if (kind := ending(name)) in IMAGE_ENDINGS or kind in _OTHER_ENDINGS:
        return kind in IMAGE_ENDINGS
    try:
        start = container.start_of(name, 12)
    except OSError:
        return not PurePosixPath(name).suffix  # Perhaps a broken link to a class folder.
    is_bitmap = start[:2] == b"BM" and start[6:10] == bytes(4)
    return start.startswith(_SIGNATURES) or start[8:] in _BRANDS or is_bitmap


def fetch_file(container: Container, name: str) -> RawImage:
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
