"""Images for people to look at: `inspect`'s contact sheet, and copies of what `select` chose."""

import io
import math
import os
from collections.abc import Iterable
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin
from PIL.PngImagePlugin import PngInfo

from ferryman.core.atomic import atomic_path, is_stream, write_bytes
from ferryman.core.composite import n_groups
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.labels import UNLABELLED
from ferryman.core.outputs import claim_folder, png_titled
from ferryman.core.preprocessing import WHOLE, Preprocessing
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, by_band_groups
from ferryman.data.parallel import map_images, without_unreadable
from ferryman.data.resizing import NetworkInput
from ferryman.data.tables.id_index import picture_name

_TILE = 160
_MOST, _COLUMNS, _GAP, _LINE = 48, 8, 8, 15
_PAPER, _INK, _FAINT = "#eceff1", "#102027", "#546e7a"  # Not white, so that blank images show.
_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_MARK = "Ferryman contact sheet"
_TITLE = "Chosen by ferryman select"


def check_contact_sheet_path(out: Path, data: object) -> None:
    if out.suffix.lower() not in _FORMATS and not is_stream(out):
        raise FerrymanError(f"--out {out} has an unknown file extension. Use .png or .jpg.")
    if isinstance(data, str | os.PathLike) and Path(data).resolve() in out.resolve().parents:
        raise FerrymanError(
            f"{out} is inside {data}, where it would be read as one of the images. Change --out."
        )


def write_contact_sheet(
    out: Path, images: ImageSet, wanted: Preprocessing | None, size: int | None, settings: Settings
) -> None:
    """Write a contact sheet. Without an encoder's preprocessing, `settings` decide the resizing."""
    plain = Preprocessing(size or _TILE, (), ()).with_resize(settings.resize or WHOLE)
    resize = NetworkInput(wanted or plain)
    title = f"at {resize.size} px" if wanted or size else "as squares"
    title += f", read with {images._composite}" if images._composite else ""
    most = max(1, _MOST // n_groups(images._composite.channels))
    sheet = _sheet(images, images.take(_rows(images.labels, most, settings.seed)), resize, title)
    file, notes = io.BytesIO(), PngImagePlugin.PngInfo()
    notes.add_text("comment", _MARK)
    sheet.save(
        file, _FORMATS.get(out.suffix.lower(), "PNG"), pnginfo=notes, comment=_MARK, quality=95
    )
    write_bytes(out, file.getvalue())


def _sheet(images: ImageSet, shown: ImageSet, resize: NetworkInput, title: str) -> Image.Image:
    title = f"{len(shown):,} of {counted(len(images), 'image')} in {images.name}, {title}"
    if len(groups := by_band_groups(shown)) > len(shown):
        bands = (groups._to_decode(row).composite.bands or () for row in range(len(groups)))
        names = (",".join(map(str, dict.fromkeys(each))) for each in bands)
        shown = groups.renamed([f"{i} ({n})" for i, n in zip(groups.ids, names, strict=True)])
    rows = math.ceil(len(shown) / _COLUMNS)
    across, down, top = _TILE + _GAP, _TILE + 2 * _LINE + _GAP, 2 * _LINE + _GAP
    columns = max(4, min(len(shown), _COLUMNS))
    sheet = Image.new("RGB", (_GAP + columns * across, top + rows * down), _PAPER)
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), 12)
    draw.text((_GAP, _LINE - 4), _fitted(title, font, sheet.width - 2 * _GAP), _INK, font)
    # Enlarged without smoothing, which would hide how few pixels there are.
    scaling = Image.Resampling.NEAREST if resize.size < _TILE else Image.Resampling.BICUBIC
    failures: dict[int, str] = {}
    tiles = [*map_images(shown, resize, None, failures)]
    shown = without_unreadable(shown, failures, skip=True)
    for place, (pixels, _) in enumerate(tiles):
        x, y = _GAP + place % _COLUMNS * across, top + place // _COLUMNS * down
        sheet.paste(Image.fromarray(pixels).resize((_TILE, _TILE), scaling), (x, y))
        label = shown.labels[place]
        lines = {_INK: shown.class_names[label]} if label != UNLABELLED else {}
        for line, (colour, text) in enumerate((lines | {_FAINT: shown.ids[place]}).items()):
            draw.text((x, y + _TILE + 1 + line * _LINE), _fitted(text, font, _TILE), colour, font)
    return sheet


def is_contact_sheet(path: Path) -> bool:
    with Image.open(path, formats=("PNG", "JPEG")) as image:
        return image.info.get("comment") in (_MARK, _MARK.encode())


def _rows(labels: np.ndarray, most: int, seed: int) -> np.ndarray:
    """The rows to show. They are drawn from each class in turn, so that rare ones appear too."""
    order = np.random.default_rng(seed).permutation(len(labels))
    grouped = order[np.argsort(labels[order], kind="stable")]
    turns = np.arange(len(labels)) - np.searchsorted(labels[grouped], labels[grouped])
    chosen = np.sort(grouped[np.argsort(turns, kind="stable")[:most]])
    return chosen[np.argsort(labels[chosen], kind="stable")]


def _fitted(text: str, font: ImageFont.FreeTypeFont, width: int) -> str:
    """`text`, with its middle left out if it is wider than `width`."""
    text = fitted = "".join(c if c.isprintable() else "?" for c in text)
    kept = min(len(text), width) // 2
    while font.getlength(fitted) > width:
        kept -= 1
        fitted = f"{text[:kept]}…{text[-kept:]}"
    return fitted


def claim_pictures(
    images: ImageSet, folder: Path, overwrite: bool, inputs: Iterable[object]
) -> None:
    """Refuse `folder` if a copy of any of the images would replace a file of the user's."""
    there = {path.name for path in folder.glob("*")}
    taken = there.intersection(map(picture_name, images.ids))
    files = dict.fromkeys(sorted(taken), png_titled(_TITLE))
    claim_folder(folder, files, overwrite, inputs, "--pictures")


def write_pictures(images: ImageSet, folder: Path) -> None:
    """Write each image as a PNG that is named by its id."""
    texts = PngInfo()
    texts.add_text("Title", _TITLE)
    for image_id, pixels in zip(images.ids, images, strict=True):
        with atomic_path(folder / picture_name(image_id)) as file:
            Image.fromarray(pixels).save(file, "PNG", pnginfo=texts)
