"""Map a set of scenes in bounded memory. Finished blocks are kept, so that a killed run resumes."""

import hashlib
import io
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from zipfile import BadZipFile

import numpy as np

from ferryman.core.atomic import PARTIAL_SUFFIX, write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import array_bytes
from ferryman.core.locks import held
from ferryman.core.progress import announce, progress
from ferryman.core.warnings import warn
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.embedding.caching import network_key
from ferryman.models.maps.fitting import spatial_groups
from ferryman.models.maps.mapping import Layout, Mapper
from ferryman.models.maps.scores import MapScores


@dataclass(frozen=True)
class Area:
    """How much of a scene has one class. `share` is of the pixels with data."""

    id: str
    label: str
    pixels: int
    share: float
    square_metres: float | None

    def row(self) -> list[object]:
        area = "" if self.square_metres is None else float(f"{self.square_metres:.9g}")
        return [self.id, self.label, self.pixels, round(self.share, 6), area]


class Tally:
    """A scene's pixels and square metres of each class, and its mean confidence."""

    def __init__(self, layout: Layout, n_classes: int) -> None:
        self.layout, self._sum = layout, 0.0
        self._counts, self._metres = np.zeros(n_classes, np.int64), np.zeros(n_classes)

    def add(self, rows: slice, columns: slice, layers: np.ndarray) -> None:
        counts = np.bincount(layers[0].ravel(), minlength=len(self._counts) + 1)[1:]
        left, top, right, bottom = self.layout.box(rows, columns)
        area = self.layout.scene.pixel_area((left + right) / 2, (top + bottom) / 2)
        self._counts += counts
        self._metres += counts * (area or np.nan) * self.layout.step**2
        self._sum += float(layers[1].sum()) / 255

    @property
    def pixels(self) -> np.ndarray:
        return self._counts * self.layout.step**2

    @property
    def confidence(self) -> float:
        return self._sum / max(1, self._counts.sum())

    def areas(self, classes: list[str]) -> list[Area]:
        shares = (self._counts / max(1, self._counts.sum())).tolist()
        metres = [None if np.isnan(each) else each for each in self._metres.tolist()]
        rows = zip(classes, self.pixels.tolist(), shares, metres, strict=True)
        return [Area(self.layout.scene.id, *row) for row in rows]


@dataclass(frozen=True)
class StoredBlocks:
    layout: Layout
    folder: Path

    def get(self, rows: slice, columns: slice) -> np.ndarray | None:
        with (
            suppress(OSError, ValueError, EOFError, BadZipFile),
            np.load(self._path(rows, columns)) as file,
        ):
            return file["layers"]
        return None

    def put(self, rows: slice, columns: slice, layers: np.ndarray) -> None:
        np.savez_compressed(file := io.BytesIO(), layers=layers)
        write_bytes(self._path(rows, columns), file.getvalue())

    def layer(self, number: int) -> Iterator[tuple[slice, slice, np.ndarray]]:
        for rows, columns in self.layout.blocks():
            with np.load(self._path(rows, columns)) as file:
                yield rows, columns, file["layers"][number]

    def _path(self, rows: slice, columns: slice) -> Path:
        return self.folder / f"{rows.start}-{columns.start}.npz"


class MapRun:
    """Blocks are kept in a hidden folder of `maps`, until the whole run has succeeded."""

    def __init__(self, mapper: Mapper, scenes: Scenes, maps: Path | None) -> None:
        self._mapper, self._scenes, self._stack = mapper, scenes, ExitStack()
        self._layouts = [*map(mapper.layout, scenes)]
        self._partial = maps and maps / f".blocks{PARTIAL_SUFFIX}"
        for each in self._layouts if maps else ():
            if each.step > 1:
                warn(
                    f"{each.scene.id} is too large for a PNG, so its map has 1/{each.step} of its "
                    "size."
                )

    def __enter__(self) -> Self:
        if partial := self._partial:
            partial.mkdir(parents=True, exist_ok=True)
            if self._stack.enter_context(held(partial / "lock")) is False:
                self._stack.close()
                raise FerrymanError(
                    f"Another command is writing maps to {partial.parent}. Wait for it."
                )
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        with self._stack:
            if self._partial and kind is None:
                shutil.rmtree(self._partial, ignore_errors=True)

    def mapped(self, points: Points) -> Iterator[tuple[Tally, StoredBlocks | None]]:
        """Scene by scene. Meanwhile it notes the class at each of the `points`."""
        mapper, done, self._at_points = self._mapper, 0, np.full(len(points), -1)
        stores = self._stores()
        with progress("Mapping", sum(1 for each in self._layouts for _ in each.blocks())) as report:
            for number, (layout, stored) in enumerate(zip(self._layouts, stores, strict=True)):
                tally, probabilities = (
                    Tally(layout, len(mapper.model.classes)),
                    mapper.on(layout.scene),
                )
                own = np.flatnonzero(points.scenes == number)
                x, y = (points.places[own] * layout.size / layout.scene.size).astype(int).T
                for rows, columns in layout.blocks():
                    if (layers := stored.get(rows, columns) if stored else None) is None:
                        layers = mapper.block(layout, probabilities, rows, columns)
                        if stored:
                            stored.put(rows, columns, layers)
                    tally.add(rows, columns, layers)
                    inside = (
                        (y >= rows.start)
                        & (y < rows.stop)
                        & (x >= columns.start)
                        & (x < columns.stop)
                    )
                    self._at_points[own[inside]] = (
                        layers[0, y[inside] - rows.start, x[inside] - columns.start] - 1.0
                    )
                    report(done := done + 1, layout.scene.id)
                yield tally, stored

    def scores(self, points: Points, pixels: np.ndarray) -> MapScores | None:
        """On those of the points that have data. `pixels` are the map's of each class."""
        if not len(points := points.take(known := self._at_points >= 0)):
            return None
        groups = spatial_groups(points, self._scenes)[0]
        return MapScores.of(points, self._at_points[known], groups, pixels / pixels.sum())

    def _stores(self) -> list[StoredBlocks | None]:
        """Blocks are used again only if the model, the scenes and the code are all the same."""
        if not (partial := self._partial):
            return [None] * len(self._layouts)
        mapper, stamp = self._mapper, self._scenes.images.stamp()
        stated, files = mapper.model._stored()
        digest = hashlib.sha256(
            ascii((stated, mapper.scale, stamp, self._scenes.images.ids)).encode()
        )
        digest.update(
            network_key(mapper.extractor._inference) + b"".join(map(array_bytes, files.values()))
        )
        job = partial / digest.hexdigest()[:16]
        for other in partial.glob("*/"):
            if other != job or stamp is None:
                shutil.rmtree(other)
        if job.exists():
            announce("Continuing from the blocks that an earlier run has finished.")
        return [StoredBlocks(each, job / str(n)) for n, each in enumerate(self._layouts)]
