"""The model that passes or fails each image, and maps how unusual its regions are."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np

from ferryman.classifiers.anomaly import PatchDetector, image_scores
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.tiling import Tiling
from ferryman.models.heat_maps import CoarseMap, HeatMaps
from ferryman.models.model import Arrays, Model, ids_of
from ferryman.models.predictions import Predictions
from ferryman.stats.neighbours import nearest

DEFECT, DETECTOR_FILE = "defect", "detector.safetensors"


@dataclass(frozen=True)
class Inspection:
    """One image's map, and the mean of its residuals, which shows how it differs as a whole."""

    map: CoarseMap
    vector: np.ndarray

    @property
    def score(self) -> float:
        return float(image_scores(self.map.grid.ravel()))


@dataclass(frozen=True)
class GoodExamples:
    """Small JPEGs of varied good images, laid end to end, and each one's `Inspection.vector`."""

    vectors: np.ndarray
    jpegs: np.ndarray
    ends: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray, jpegs: list[bytes]) -> "GoodExamples":
        return cls(vectors, np.frombuffer(b"".join(jpegs), np.uint8), np.cumsum([*map(len, jpegs)]))

    def nearest_to(self, vector: np.ndarray) -> bytes:
        row = nearest(vector[None], self.vectors, 1)[1].item()
        return np.split(self.jpegs, self.ends)[row].tobytes()


@dataclass(frozen=True, eq=False, repr=False)
class DefectModel(Model):
    """`kinds` are the labels of the defects that it was given.

    `held_out` has a row for each image of the `record`: its score, and the length of its vector,
    from a detector that was fitted without it.
    """

    task: ClassVar[str] = "defects"
    detector: PatchDetector
    tiling: Tiling
    threshold: float = field(kw_only=True)
    false_alarms: float
    kinds: list[str]
    examples: GoodExamples
    held_out: np.ndarray

    def __repr__(self) -> str:
        return f"Model({self.name!r}, defects)"

    @property
    def normal(self) -> str:
        return self.classes[0]

    def _inspected(self, images: Any) -> Iterator[Inspection]:
        from ferryman.embedding.tiles import patches_of

        if isinstance(images, Embeddings):
            raise FerrymanError(
                f"{images.name} holds embeddings, but {self.name} looks for defects in each patch "
                "of an image. Pass the images."
            )
        if self.extractor is None:
            raise FerrymanError(f"{self.name} lacks its encoder. Restore the folder, or fit again.")
        for patches in patches_of(self.extractor, self.tiling, images):
            if patches.vectors.shape != self.detector.means.shape:
                raise FerrymanError(
                    f"The encoder in {self.name} does not belong to its detector. Restore the "
                    "folder, or fit the model again."
                )
            residuals = self.detector.residuals(patches.vectors)
            found = CoarseMap.of(self.detector.scores(residuals), patches.size, self.tiling)
            yield Inspection(found, residuals.mean(axis=0))

    def _judged(self, ids: list[str], found: list[Inspection]) -> Predictions:
        scores, maps = np.array([each.score for each in found]), [each.map for each in found]
        failed = (scores > self.threshold).tolist()
        boxes = [m.boxes(self.threshold) if f else [] for m, f in zip(maps, failed, strict=True)]
        labels = [self.classes[each] for each in failed]
        return Predictions(
            ids, labels, None, None, self.classes, scores=scores, maps=HeatMaps(maps), boxes=boxes
        )

    def _predicted(self, data: Any) -> Predictions:
        found = [*self._inspected(data)]
        return self._judged(ids_of(data, len(found)), found)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        stated = {name: getattr(self, name) for name in ("threshold", "false_alarms", "kinds")}
        arrays = self.detector.arrays() | {"held_out": self.held_out}
        arrays |= {f"good.{name}": each for name, each in vars(self.examples).items()}
        return stated | {"tiling": asdict(self.tiling)}, {DETECTOR_FILE: arrays}

    @staticmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        arrays = read(DETECTOR_FILE)
        examples = GoodExamples(*(arrays.pop(f"good.{n}") for n in ("vectors", "jpegs", "ends")))
        return {
            "held_out": arrays.pop("held_out"),
            "detector": PatchDetector(**arrays),
            "tiling": Tiling(**stated["tiling"]),
            "threshold": float(stated["threshold"]),
            "false_alarms": float(stated["false_alarms"]),
            "kinds": [*stated["kinds"]],
            "examples": examples,
        }
