"""Draw heat maps, alone and over their images, and write the folder of `predict --maps`."""

import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, PngImagePlugin

from ferryman.core.atomic import write_bytes, write_text
from ferryman.core.outputs import png_titled
from ferryman.core.progress import progress
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet
from ferryman.models.heat_maps import Box, CoarseMap
from ferryman.models.predictions import Predictions
from ferryman.report.map_folders import PAGE_FILE, claim_maps, file_stems
from ferryman.report.rendering import is_page, jpeg, rendered

if TYPE_CHECKING:
    from ferryman.models.defects.model import DefectModel

_TITLE = "Heat map"
_SHOWN, _SIDE = 24, 320
_WARM, _HOT, _OPACITY = np.array([255, 200, 0]), np.array([255, 0, 0]), 0.55


@dataclass(frozen=True)
class Part:
    """A row of a page, with three JPEGs: the image, its map over it, and the nearest good image."""

    id: str
    score: float
    failed: bool
    pictures: list[bytes]


def grey_levels(scores: np.ndarray, threshold: float) -> np.ndarray:
    """The threshold is middle grey in every map, and no score is too high to be told apart."""
    power = np.maximum(scores / threshold, 0) ** 4
    return (255 * power / (1 + power)).round().astype(np.uint8)


def overlaid(
    image: Image.Image, found: CoarseMap, threshold: float, boxes: Sequence[Box] = ()
) -> Image.Image:
    """Yellow where the scores approach the threshold, and red well beyond it."""
    level = ((found.enlarged(image.size) - 1) / max(threshold - 1, 0.05))[..., None]
    colour = _WARM + (level - 1).clip(0, 1) * (_HOT - _WARM)
    opacity = _OPACITY * (2 * level - 1.2).clip(0, 1)
    drawn = Image.fromarray((opacity * colour + (1 - opacity) * np.asarray(image)).astype(np.uint8))
    for box in boxes:
        corners = np.multiply(box, [*np.divide(image.size, found.size)] * 2).tolist()
        ImageDraw.Draw(drawn).rectangle(corners, outline="cyan", width=2)
    return drawn


def worst_parts(
    model: "DefectModel", images: ImageSet, scores: np.ndarray, most: int = _SHOWN
) -> list[Part]:
    """The highest score first. `model` must have its encoder loaded, since it sees them again."""
    shown, parts = images.take(np.sort(np.argsort(-scores, kind="stable")[:most])), []
    for row, each in enumerate(model._inspected(shown)):
        image = decode(shown._to_decode(row), _SIDE)
        size = np.multiply(image.size, _SIDE / max(image.size)).round().clip(1).astype(int)
        image, failed = image.resize(tuple(size)), each.score > model.threshold
        boxes = each.map.boxes(model.threshold) if failed else []
        good = decode(model.examples.nearest_to(each.vector)).resize(image.size)
        pictures = [*map(jpeg, (image, overlaid(image, each.map, model.threshold, boxes), good))]
        parts.append(Part(shown.ids[row], each.score, failed, pictures))
    return sorted(parts, key=lambda part: -part.score)


class MapFolder:
    def __init__(
        self, folder: Path, ids: list[str], overwrite: bool, inputs: Iterable[object]
    ) -> None:
        self.folder = folder
        self._names = {each: f"{stem}.png" for each, stem in zip(ids, file_stems(ids), strict=True)}
        kinds = dict.fromkeys(self._names.values(), png_titled(_TITLE))
        claim_maps(folder, {PAGE_FILE: is_page("The most unusual")} | kinds, overwrite, inputs)

    def write(self, model: "DefectModel", images: ImageSet, found: Predictions) -> None:
        notes = PngImagePlugin.PngInfo()
        notes.add_text("Title", _TITLE)
        with progress("Writing the maps", len(found)) as report:
            for done, (name, each) in enumerate(zip(found.ids, found.maps or (), strict=True), 1):
                file = io.BytesIO()
                Image.fromarray(grey_levels(each, model.threshold)).save(file, "PNG", pnginfo=notes)
                write_bytes(self.folder / self._names[name], file.getvalue())
                report(done)
        page = rendered(
            "parts_page.html",
            model=model,
            name=images.name,
            n=len(found),
            n_failed=len(found) - found.labels.count(model.normal),
            worst=worst_parts(model, images.with_ids(found.ids), np.asarray(found.scores)),
        )
        write_text(self.folder / PAGE_FILE, page)
