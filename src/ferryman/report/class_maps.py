"""Write class maps and confidence maps as PNG or cloud-optimised GeoTIFF, with a page of them."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, PngImagePlugin

from ferryman.core.atomic import atomic_path, write_text
from ferryman.core.outputs import Kind, opening_with
from ferryman.data.rasters.from_pillow import unlimited
from ferryman.data.scenes.masks import CLASSES_KEY
from ferryman.data.scenes.readers import gdal, open_dataset
from ferryman.data.scenes.scene import Scenes
from ferryman.report.colours import class_colours, shown
from ferryman.report.map_folders import PAGE_FILE, claim_maps, file_stems
from ferryman.report.rendering import is_page, jpeg, rendered

if TYPE_CHECKING:
    from ferryman.models.maps.runs import StoredBlocks, Tally

_TITLES = "Class map", "Confidence map"
_TILED = {"tiled": True, "blockxsize": 256, "blockysize": 256, "bigtiff": "if_safer"}
_MOST_SHOWN, _SIDE, _OPACITY = 24, 640, 0.55


class ClassMapFolder(Sequence[np.ndarray]):
    """As a sequence, it reads each scene's class map when that is asked for."""

    def __init__(
        self,
        folder: Path,
        scenes: Scenes,
        classes: list[str],
        overwrite: bool,
        inputs: Iterable[object],
    ) -> None:
        self.folder, self._classes, self._colours = folder, classes, class_colours(len(classes))
        endings = [".tif" if scene.georeference else ".png" for scene in scenes]
        stems = file_stems(scenes.images.ids, "-confidence")
        self._names = [
            (stem + end, f"{stem}-confidence{end}")
            for stem, end in zip(stems, endings, strict=True)
        ]
        kinds = {
            name: _kind(name, title)
            for pair in self._names
            for name, title in zip(pair, _TITLES, strict=True)
        }
        claim_maps(folder, {PAGE_FILE: is_page("Class maps")} | kinds, overwrite, inputs)
        self._written, self._shown = 0, list[dict[str, Any]]()

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        if (path := self.folder / self._names[index][0]).suffix == ".tif":
            with open_dataset(path) as dataset:
                return dataset.read(1)
        with unlimited():
            image = Image.open(path)
        with image:
            return np.array(image)

    def add(self, blocks: "StoredBlocks", tally: "Tally") -> None:
        """Write the next scene's two maps."""
        write = self._write_geotiff if blocks.layout.scene.georeference else self._write_png
        for layer, name in enumerate(self._names[self._written]):
            with atomic_path(self.folder / name) as staged:
                write(blocks, layer, staged)
        self._written += 1
        if len(self._shown) < _MOST_SHOWN:
            areas = tally.areas(self._classes)
            self._shown.append(
                {"id": blocks.layout.scene.id, "pictures": self._pictures(blocks), "areas": areas}
            )

    def write_page(self, model: str) -> None:
        colours = ["#{:02x}{:02x}{:02x}".format(*each) for each in self._colours]
        page = rendered(
            "class_maps.html", model=model, n=len(self), scenes=self._shown, colours=colours
        )
        write_text(self.folder / PAGE_FILE, page)

    def _write_png(self, blocks: "StoredBlocks", layer: int, path: Path) -> None:
        values, notes = np.empty(blocks.layout.size[::-1], np.uint8), PngImagePlugin.PngInfo()
        for rows, columns, block in blocks.layer(layer):
            values[rows, columns] = block
        image = Image.fromarray(values)
        notes.add_text("Title", _TITLES[layer])
        if not layer:
            notes.add_text(CLASSES_KEY, json.dumps(self._classes))
            image.putpalette([0, 0, 0, *self._colours.ravel().tolist()])
        image.save(path, "PNG", pnginfo=notes, compress_level=3, bits=8, transparency=0)

    def _write_geotiff(self, blocks: "StoredBlocks", layer: int, path: Path) -> None:
        """GDAL writes the optimised layout only as a copy of a finished file."""
        import rasterio.shutil
        from rasterio.windows import Window

        (width, height), place, draft = (
            blocks.layout.size,
            blocks.layout.scene.georeference,
            blocks.folder / "draft.tif",
        )
        with gdal():
            with rasterio.open(
                draft,
                "w",
                "GTiff",
                width,
                height,
                1,
                dtype="uint8",
                nodata=0,
                compress="lzw",
                **vars(place),
                **_TILED,
            ) as file:
                file.update_tags(TIFFTAG_DOCUMENTNAME=_TITLES[layer])
                if layer:
                    file.scales = [1 / 255]
                else:
                    file.update_tags(**{CLASSES_KEY: json.dumps(self._classes)})
                    file.write_colormap(
                        1, {0: (0, 0, 0, 0)} | dict(enumerate(map(tuple, self._colours), 1))
                    )
                for rows, columns, block in blocks.layer(layer):
                    file.write(block, 1, window=Window.from_slices(rows, columns))
            resampling = "average" if layer else "mode"
            rasterio.shutil.copy(
                draft,
                path,
                "COG",
                compress="deflate",
                bigtiff="if_safer",
                overview_resampling=resampling,
            )
        draft.unlink()

    def _pictures(self, blocks: "StoredBlocks") -> list[bytes]:
        """JPEGs of the scene, alone and under its map."""
        layout = blocks.layout
        picture = shown(layout.scene.overview(_SIDE))
        x, y = (
            ((np.arange(n) + 0.5) * whole / n).astype(int)
            for n, whole in zip(picture.shape[1::-1], layout.size, strict=True)
        )
        classes = np.zeros(picture.shape[:2], np.uint8)
        for rows, columns, block in blocks.layer(0):
            down, across = (
                (y >= rows.start) & (y < rows.stop),
                (x >= columns.start) & (x < columns.stop),
            )
            classes[np.ix_(down, across)] = block[
                np.ix_(y[down] - rows.start, x[across] - columns.start)
            ]
        opacity = _OPACITY * (classes > 0)[..., None]
        overlaid = opacity * self._colours[classes.clip(1) - 1] + (1 - opacity) * picture
        return [jpeg(Image.fromarray(each.astype(np.uint8))) for each in (picture, overlaid)]


def _kind(name: str, title: str) -> Kind:
    def is_geotiff(path: Path) -> bool:
        with open_dataset(path) as dataset:
            return dataset.tags()["TIFFTAG_DOCUMENTNAME"] == title

    return is_geotiff if name.endswith(".tif") else opening_with(f"Title\0{title}")
