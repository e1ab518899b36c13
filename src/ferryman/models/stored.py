"""A model folder: a classifier, its class names and, if it has one, its encoder."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from ferryman.core.atomic import atomic_folder, check_writable, write_bytes, write_json
from ferryman.core.embeddings import Embeddings, check_space
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.options import PathLike
from ferryman.inputs import remembered
from ferryman.models.classifier import Classifier
from ferryman.models.novelty import NoveltyDetector

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

MODEL_FILE, _CLASSIFIER_FILE = "model.json", "classifier.safetensors"
_ENCODER_FILES = ("encoder.json", "encoder.safetensors")


@dataclass(frozen=True)
class Model:
    folder: Path
    classifier: Classifier
    detector: NoveltyDetector
    class_names: list[str]
    method: str
    meta: dict[str, Any]  # Of the embeddings that it was fitted on.

    @property
    def width(self) -> int:
        return self.detector.class_centres.shape[1]

    @property
    def layer(self) -> str:
        return self.meta.get("layer", "backbone")

    @property
    def encoder(self) -> Path | None:
        return self.folder if (self.folder / _ENCODER_FILES[0]).exists() else None

    def arrays(self) -> dict[str, np.ndarray]:
        return self.classifier.arrays() | {"class_centres": self.detector.class_centres}

    def check(self, embeddings: Embeddings) -> None:
        check_space(f"The model {self.folder}", self.width, self.meta, embeddings)


def is_model(place: str) -> bool:
    return bool(place) and Path(place, MODEL_FILE).is_file()


def model_meta(*fitted_on: Embeddings) -> dict[str, Any]:
    """What identifies the embeddings' space, without where their images are."""
    meta = next((data.meta for data in fitted_on if data.meta.get("fingerprint")), {})
    return {key: value for key, value in meta.items() if key != remembered.KEY}


def check_model_destination(folder: Path) -> None:
    check_writable(folder, folder=True)
    if folder.exists() and any(folder.iterdir()) and not (folder / MODEL_FILE).exists():
        raise FerrymanError(f"--out {folder} holds something that is not a model. Change --out.")


def save_model(model: Model, encoder: "Encoder | None") -> None:
    arrays = {name: np.ascontiguousarray(values) for name, values in model.arrays().items()}
    description = {
        "format": FORMAT,
        "class_names": model.class_names,
        "method": model.method,
        "reach": model.detector.radius,
        "embeddings": model.meta,
    }
    with atomic_folder(model.folder, (MODEL_FILE, _CLASSIFIER_FILE, *_ENCODER_FILES)) as folder:
        write_bytes(
            folder / _CLASSIFIER_FILE, safetensors.numpy.save(arrays, {"format": str(FORMAT)})
        )
        write_json(folder / MODEL_FILE, description)
        if encoder is not None:
            from ferryman.encoders.storage import save_encoder

            save_encoder(encoder, folder)


def load_model(path: PathLike) -> Model:
    folder = Path(os.fspath(path))
    description = read_versioned_json(folder / MODEL_FILE)
    try:
        arrays = safetensors.numpy.load_file(folder / _CLASSIFIER_FILE)
        detector = NoveltyDetector(arrays.pop("class_centres"), float(description["reach"]))
        classifier, names = Classifier(**arrays), description["class_names"]
        if len(names) != len(classifier.offsets):
            raise ValueError("they differ in their number of classes")
        return Model(
            folder, classifier, detector, names, description["method"], description["embeddings"]
        )
    except (KeyError, TypeError, ValueError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {MODEL_FILE} or {_CLASSIFIER_FILE} is damaged ({error}). "
            "Restore the folder, or fit the model again."
        ) from error
