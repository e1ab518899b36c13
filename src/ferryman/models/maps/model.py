"""The model that gives each pixel of a scene a class."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.data.scenes.points import Points
from ferryman.data.scenes.scene import Scenes
from ferryman.models.maps.scale import Scale
from ferryman.models.model import Arrays, Model
from ferryman.models.predictions import Predictions
from ferryman.stats.vectors import Affine

if TYPE_CHECKING:
    from ferryman.classifiers.pixels import PixelSpace
    from ferryman.models.maps.mapping import Mapper

MAP_FILE = "map.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class MapModel(Model):
    """It was fitted on `points`. Each of their `scenes` is an id, a width and a height."""

    task: ClassVar[str] = "map"
    space: "PixelSpace"
    classifier: Affine
    scale: Scale
    scenes: list[tuple[str, int, int]]
    points: Points

    def points_on(self, scenes: Scenes) -> Points:
        """Those of its points that lie on these scenes, numbered as they are there."""
        numbers = {(scene.id, *scene.size): number for number, scene in enumerate(scenes)}
        found = np.array([numbers.get(each, -1) for each in self.scenes])[self.points.scenes]
        return Points(**vars(self.points) | {"scenes": found}).take(found >= 0)

    def mapper(self, zoom: float | None = None) -> "Mapper":
        from ferryman.models.maps.mapping import PixelMapper

        return PixelMapper(self, self.space, self.classifier, self.scale.given(zoom))

    def _predicted(self, data: Any) -> Predictions:
        from ferryman.embedding.frames import as_image_set
        from ferryman.models.maps.mapping import maps_in_memory

        if isinstance(data, Embeddings):
            raise FerrymanError(f"{self.name} maps scenes, and cannot take embeddings.")
        mapper = self.mapper()
        return maps_in_memory(mapper, as_image_set(data, mapper.composite))

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        arrays = self.space.arrays() | vars(self.classifier)
        arrays |= {f"points.{name}": each for name, each in self.points._arrays().items()}
        kind = {name: bool(getattr(self.points, name)) for name in ("dense", "representative")}
        return {"scale": asdict(self.scale), "scenes": self.scenes, "points": kind}, {
            MAP_FILE: arrays
        }

    @staticmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        from ferryman.classifiers.pixels import PixelSpace

        arrays = read(MAP_FILE)
        if len(arrays["offsets"]) != len(stated["class_names"]):
            raise ValueError("they differ in their number of classes")
        points = {key[7:]: each for key, each in arrays.items() if key.startswith("points.")}
        return {
            "space": PixelSpace.from_arrays(arrays),
            "classifier": Affine(arrays["weights"], arrays["offsets"]),
            "scale": Scale(**stated["scale"]),
            "scenes": [*map(tuple, stated["scenes"])],
            "points": Points(**points, **stated["points"], class_names=[*stated["class_names"]]),
        }
