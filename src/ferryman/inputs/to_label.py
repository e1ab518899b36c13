"""What a person who labels is handed: a sheet to fill in, and copies of the images."""

from pathlib import Path
from urllib.parse import quote

from PIL import Image

from ferryman.core.atomic import atomic_path
from ferryman.core.errors import FerrymanError
from ferryman.data.images import ImageSet
from ferryman.data.label_files import is_id_column
from ferryman.data.tables import read_sheet


def copy_pictures(images: ImageSet, folder: Path) -> None:
    for image_id, pixels in zip(images.ids, images, strict=True):
        with atomic_path(folder / f"{quote(image_id, safe=' ')[-180:]}.png") as partial:
            Image.fromarray(pixels).save(partial, "PNG")


def refuse_to_lose_labels(out: Path) -> None:
    if out.is_file() and out.stat().st_size:
        try:
            rows = read_sheet(out.read_bytes(), str(out), is_id_column).rows
            blank = not any(any(row[1:]) for row in rows)
        except FerrymanError:
            blank = False
        if not blank:
            raise FerrymanError(
                f"--out {out} holds labels or other content, which would be lost. Change --out, "
                f"and pass --labels {out} to carry its labels over."
            )
