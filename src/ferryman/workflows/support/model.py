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
from ferryman.probes.classifier import Classifier, Territory
from ferryman.workflows.support.inputs import PathLike

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

MODEL_FILE, _CLASSIFIER_FILE = "model.json", "classifier.safetensors"
_ENCODER_FILES = ("encoder.json", "encoder.safetensors")


@dataclass(frozen=True)
class Model:
    folder: Path
    classifier: Classifier
    territory: Territory
    class_names: list[str]
    method: str
    meta: dict[str, Any]  # Of the embeddings that it was fitted on.

    @property
    def width(self) -> int:
        return self.territory.class_centres.shape[1]

    @property
    def layer(self) -> str:
        return self.meta.get("layer", "backbone")

    @property
    def encoder(self) -> Path | None:
        return self.folder if (self.folder / _ENCODER_FILES[0]).exists() else None

    def arrays(self) -> dict[str, np.ndarray]:
        return self.classifier.arrays() | {"class_centres": self.territory.class_centres}

    def check(self, embeddings: Embeddings) -> None:
        check_space(f"The model {self.folder}", self.width, self.meta, embeddings)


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
        "reach": model.territory.reach,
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
    if not (folder / MODEL_FILE).is_file():
        raise FerrymanError(
            f"{folder} is not a model: it has no {MODEL_FILE}. Make one with `fit`."
        )
    description = read_versioned_json(folder / MODEL_FILE)
    try:
        arrays = safetensors.numpy.load_file(folder / _CLASSIFIER_FILE)
        territory = Territory(arrays.pop("class_centres"), float(description["reach"]))
        classifier, names = Classifier(**arrays), description["class_names"]
        if len(names) != len(classifier.offsets):
            raise ValueError("they differ in their number of classes")
        return Model(
            folder, classifier, territory, names, description["method"], description["embeddings"]
        )
    except (KeyError, TypeError, ValueError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {MODEL_FILE} or {_CLASSIFIER_FILE} is damaged ({error}). "
            "Restore the folder, or fit the model again."
        ) from error
