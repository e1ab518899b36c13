"""Map a scene block by block, with a model for maps or, a tile at a time, with a classifier."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import numpy as np

from ferryman.classifiers.pixels import PixelSpace
from ferryman.core.allocator import release_freed_memory
from ferryman.core.composite import Composite
from ferryman.core.errors import FerrymanError
from ferryman.core.progress import silenced
from ferryman.data.decoding import ToDecode
from ferryman.data.images import ImageSet
from ferryman.data.scenes.masks import MOST_CLASSES
from ferryman.data.scenes.scene import Box, Scene, Scenes
from ferryman.data.scenes.windows import as_read
from ferryman.embedding.scene_windows import WindowNetwork
from ferryman.models.class_model import ClassModel
from ferryman.models.maps.features import SceneFeatures, projected_grids
from ferryman.models.maps.scale import Scale
from ferryman.models.model import Model
from ferryman.models.predictions import Predictions
from ferryman.stats.vectors import Affine, softmax

# The probabilities (classes, H, W) for a box and a picture's size.
Probabilities = Callable[[Box, tuple[int, int]], np.ndarray]
_BLOCK, _UNIT, _MOST_UNITS = 1_024, 256, 4  # The network's pixels, and a map's.
_MOST_PNG_PIXELS = 2**29
_TILES_KEPT = 2**14


@dataclass(frozen=True)
class Layout:
    """A scene's map, in square blocks. Its `size` is the scene's, divided by `step`."""

    scene: Scene
    size: tuple[int, int]
    step: int
    side: int

    @classmethod
    def of(cls, scene: Scene, zoom: float) -> "Layout":
        step = 1
        while not scene.georeference and math.prod(scene.size) / step**2 > _MOST_PNG_PIXELS:
            step *= 2
        units = min(_MOST_UNITS, max(1, round(_BLOCK / zoom / step / _UNIT)))
        return cls(
            scene, (-(-scene.size[0] // step), -(-scene.size[1] // step)), step, _UNIT * units
        )

    def blocks(self) -> Iterator[tuple[slice, slice]]:
        """The rows and the columns of each."""
        for top, left in product(*(range(0, n, self.side) for n in self.size[::-1])):
            yield (
                slice(top, min(top + self.side, self.size[1])),
                slice(left, min(left + self.side, self.size[0])),
            )

    def box(self, rows: slice, columns: slice) -> Box:
        x, y = np.divide(self.scene.size, self.size)
        return columns.start * x, rows.start * y, columns.stop * x, rows.stop * y


class Mapper(ABC):
    def __init__(self, model: Model, scale: Scale) -> None:
        if model.extractor is None:
            raise FerrymanError(
                f"{model.name} has no encoder, so it cannot take scenes. Fit it on images."
            )
        if len(model.classes) > MOST_CLASSES:
            raise FerrymanError(
                f"{model.name} has over {MOST_CLASSES} classes, which no map can hold."
            )
        self.model, self.extractor = model, model.extractor
        self.composite: Composite = model.extractor.composite
        self.scale = scale

    @abstractmethod
    def on(self, scene: Scene) -> Probabilities: ...

    def layout(self, scene: Scene) -> Layout:
        return Layout.of(scene, self.scale.zoom_for(scene))

    @staticmethod
    def block(
        layout: Layout, probabilities: Probabilities, rows: slice, columns: slice
    ) -> np.ndarray:
        """(2, H, W): 1 + each pixel's class, and 255 × its probability, or 0 without data."""
        box, size = (
            layout.box(rows, columns),
            (columns.stop - columns.start, rows.stop - rows.start),
        )
        if not (known := layout.scene.known(box, size)).any():
            return np.zeros((2, *known.shape), np.uint8)
        release_freed_memory()
        found = probabilities(box, size)
        layers = 1 + found.argmax(axis=0), (255 * found.max(axis=0)).round().clip(1, 255)
        return np.array(layers, np.uint8) * known


class PixelMapper(Mapper):
    def __init__(self, model: Model, space: PixelSpace, classifier: Affine, scale: Scale) -> None:
        super().__init__(model, scale)
        self._space, network = space, WindowNetwork(self.extractor)
        if sum(network.widths) != len(self._space.patches.weights):
            raise FerrymanError(
                f"The encoder in {model.name} does not belong to its classifier. Restore the "
                "folder, or fit the model again."
            )
        # Only logits are kept of each window, so that a whole row of them fits into memory.
        on_patches, on_colours = np.split(classifier.weights, [self._space.n_patch_features])
        folded = Affine(*(each @ on_patches for each in vars(self._space.patches).values()))
        self._grids = projected_grids(network, folded)
        rest = np.vstack([np.eye(len(model.classes)), on_colours])
        self._classifier = Affine(rest, classifier.offsets)

    def on(self, scene: Scene) -> Probabilities:
        features = SceneFeatures(self._grids, scene, self.scale.zoom_for(scene))
        return lambda box, size: features.region(box, self._space).probabilities(
            self._classifier, size
        )


class TileMapper(Mapper):
    """Its `zoom` is from a scene's pixels to those of the tiles that the model was fitted on."""

    def __init__(self, model: ClassModel, zoom: float | None = None) -> None:
        super().__init__(
            model, Scale(1.0, model.tile.pixel_size if model.tile else None).given(zoom)
        )
        self._function = model.classifier
        self.side = model.tile.side if model.tile else model.meta["image_size"]

    def on(self, scene: Scene) -> Probabilities:
        extent = np.minimum(self.side / self.scale.zoom_for(scene), scene.size)
        nothing = np.zeros(len(self.model.classes), np.float32)

        @lru_cache(_TILES_KEPT)
        def tile(column: int, row: int) -> np.ndarray:
            start = np.minimum(extent * (column, row), scene.size - extent)
            window = scene.read((*start, *(start + extent)), (self.side, self.side))
            if not window.known.any():
                return nothing
            vectors = self.extractor(ToDecode(window.pixels, as_read(self.composite))).vectors
            return softmax(self._function.logits(vectors))[0].astype(np.float32)

        def probabilities(box: Box, size: tuple[int, int]) -> np.ndarray:
            (columns, x), (rows, y) = (
                np.unique(
                    np.linspace(box[n], box[n + 2], 2 * size[n] + 1)[1::2] // extent[n],
                    return_inverse=True,
                )
                for n in range(2)
            )
            found = np.array([[tile(int(c), int(r)) for c in columns] for r in rows])
            return np.moveaxis(found, 2, 0)[:, y][:, :, x]

        return probabilities


def summarised(
    ids: list[str],
    counts: np.ndarray,
    confidence: np.ndarray,
    classes: list[str],
    maps: Sequence[np.ndarray] | None,
) -> Predictions:
    """A scene's label is its commonest class, and its probabilities are the classes' shares."""
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    labels = [classes[row.argmax()] if row.any() else "" for row in counts]
    return Predictions(ids, labels, confidence, shares, classes, maps=maps)


def maps_in_memory(mapper: Mapper, images: ImageSet) -> Predictions:
    maps, confidence, k = [], [], len(mapper.model.classes)
    with silenced():
        scenes = Scenes(images)
    for scene in scenes:
        layout, probabilities = mapper.layout(scene), mapper.on(scene)
        layers = np.empty((2, *layout.size[::-1]), np.uint8)
        for rows, columns in layout.blocks():
            layers[:, rows, columns] = mapper.block(layout, probabilities, rows, columns)
        maps.append(layers[0].copy())
        confidence.append(layers[1].sum() / 255 / max(1, np.count_nonzero(layers[1])))
    counts = np.array([[np.count_nonzero(each == 1 + c) for c in range(k)] for each in maps])
    return summarised(images.ids, counts, np.array(confidence), mapper.model.classes, maps)
