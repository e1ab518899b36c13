"""A model that was exported to ONNX, as `load_model` runs it without torch."""

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from PIL import Image

from ferryman.core.composite import Composite
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.formats import check_format
from ferryman.core.preprocessing import Preprocessing
from ferryman.data.composites import Provenance
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.frames import Frame, read_frames
from ferryman.embedding.network import NetworkSpec
from ferryman.embedding.onnx_sessions import session_for
from ferryman.models.heat_maps import CoarseMap, HeatMaps
from ferryman.models.model import Arrays, Model, ids_of
from ferryman.models.predictions import Predictions
from ferryman.models.tags.model import tagged_by

_BATCH = 8


class _Graph:
    """Pickled, it holds the file's content, unless the weights are in a second file."""

    def __init__(self, source: bytes | str) -> None:
        self._source, self.session = source, session_for(source)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Graph, (self._source,)

    def __call__(self, pixels: list[np.ndarray]) -> dict[str, np.ndarray]:
        images = np.ascontiguousarray(np.stack(pixels).transpose(0, 3, 1, 2)) / np.float32(255)
        names = [each.name for each in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, {"images": images}), strict=True))


@dataclass(frozen=True, eq=False, repr=False)
class OnnxClassModel(Model):
    """`meta` is the file's metadata."""

    task: ClassVar[str] = "classes"
    graph: _Graph

    @property
    def spec(self) -> NetworkSpec:
        """A verb that is given this model reads its file."""
        return NetworkSpec(self.name)

    @property
    def estimator(self) -> Any:
        raise AttributeError(f"{self.name} is an export, and has no scikit-learn estimator.")

    @property
    def provenance(self) -> Provenance:
        return Provenance(self.name, Composite.of(self.meta.get("composite", {})))

    def _predicted(self, data: Any) -> Predictions:
        if isinstance(data, Embeddings):
            raise FerrymanError(f"{self.name} takes images, and not embeddings. Pass the images.")
        frames, sizes, outputs = self._frames(data), [], []
        while batch := [*islice(frames, _BATCH)]:
            sizes += [frame.size for frame in batch]
            outputs.append(self.graph([frame.pixels for frame in batch]))
        found = {name: np.concatenate([each[name] for each in outputs]) for name in outputs[0]}
        return self._answers(ids_of(data, len(sizes)), found, sizes)

    def _frames(self, images: Any) -> Iterator[Frame]:
        resize = NetworkInput(Preprocessing.from_dict(self.meta["preprocessing"]))
        return read_frames(images, self.provenance.composite, resize)

    def _answers(self, ids: list[str], found: Arrays, sizes: list[tuple[int, int]]) -> Predictions:
        probabilities = found["probabilities"].astype(float)
        labels = [self.classes[column] for column in probabilities.argmax(axis=1)]
        flags = found["novel"], found.get("review")
        return Predictions(ids, labels, probabilities.max(1), probabilities, self.classes, *flags)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        raise FerrymanError(f"{self.name} is an export. Pass the model's folder.")

    @staticmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        return {"threshold": stated.get("threshold")}


class OnnxTagModel(OnnxClassModel):
    task: ClassVar[str] = "tags"

    def _answers(self, ids: list[str], found: Arrays, sizes: list[tuple[int, int]]) -> Predictions:
        return tagged_by(ids, found["probabilities"].astype(float), self.classes, found["tags"])


class OnnxDefectModel(OnnxClassModel):
    task: ClassVar[str] = "defects"

    def _frames(self, images: Any) -> Iterator[Frame]:
        size = self.meta["preprocessing"]["width"], self.meta["preprocessing"]["height"]
        for frame in read_frames(images, self.provenance.composite, None):
            bands = map(Image.fromarray, np.moveaxis(frame.pixels, 2, 0))
            scaled = [np.asarray(band.resize(size, Image.Resampling.BICUBIC)) for band in bands]
            yield Frame(np.dstack(scaled), frame.size)

    def _answers(self, ids: list[str], found: Arrays, sizes: list[tuple[int, int]]) -> Predictions:
        maps, failed = [*map(CoarseMap, found["maps"], sizes)], found["failed"].tolist()
        return Predictions(
            *(ids, [self.classes[each] for each in failed], None, None, self.classes),
            scores=found["scores"].astype(float),
            maps=HeatMaps(maps),
            boxes=[
                each.boxes(self.meta["threshold"]) if has_failed else []
                for each, has_failed in zip(maps, failed, strict=True)
            ],
        )


_TASKS = {each.task: each for each in (OnnxClassModel, OnnxTagModel, OnnxDefectModel)}


def read_exported_model(path: Path) -> Model:
    try:
        in_two = Path(f"{path}.data").exists()
        graph = _Graph(str(path.absolute()) if in_two else path.read_bytes())
    except Exception as error:  # onnxruntime has a type for each status.
        raise FerrymanError(
            f"{path} cannot be loaded as ONNX ({cause_of(error)}). Export the model again."
        ) from error
    texts = graph.session.get_modelmeta().custom_metadata_map
    if not {"format", "class_names", "preprocessing"} <= texts.keys():
        raise FerrymanError(
            f"{path} is not a model for images that `ferryman export` wrote. Export a model that "
            "has an encoder, or pass this file to `predict` as its model."
        )
    stated = {key: json.loads(text) for key, text in texts.items()}
    check_format(stated["format"], path)
    if (kind := _TASKS.get(task := stated.get("task", "classes"))) is None:
        raise FerrymanError(f"{path} is for the unknown task {task!r}. Upgrade Ferryman.")
    own = kind._own_fields(stated, lambda _: {})
    return kind(str(path), stated["class_names"], "exported", stated, graph, **own)
