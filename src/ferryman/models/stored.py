"""A model folder: a classifier, its class names and, if it has one, its encoder."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from ferryman.classifiers.decision import DecisionFunction
from ferryman.core.atomic import atomic_folder, write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_arrays, read_versioned_json, write_arrays
from ferryman.core.labels import class_name
from ferryman.core.options import PathLike
from ferryman.core.outputs import claim_folder, is_arrays, json_with, png_titled
from ferryman.data import origin
from ferryman.models.model import Model
from ferryman.models.review import REVIEW_FILE, REVIEW_TITLE
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.novelty import NoveltyDetector
from ferryman.stats.quantification import Confusion

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

MODEL_FILE, _CLASSIFIER_FILE = "model.json", "classifier.safetensors"
_RECORD_FILE, _ERRORS_FILE = "fitted_on.safetensors", "confusion.safetensors"
_ENCODER_FILES = ("encoder.json", "encoder.safetensors")
OWN_FILES = {
    MODEL_FILE: json_with("class_names", "method", "reach"),
    _CLASSIFIER_FILE: is_arrays,
    _RECORD_FILE: is_arrays,
    _ERRORS_FILE: is_arrays,
    REVIEW_FILE: png_titled(REVIEW_TITLE),
    _ENCODER_FILES[0]: json_with("architecture", "preprocessing"),
    _ENCODER_FILES[1]: is_arrays,
}


def is_model(place: str) -> bool:
    return bool(place) and Path(place, MODEL_FILE).is_file()


def model_meta(*fitted_on: Embeddings) -> dict[str, Any]:
    """What identifies the embeddings' space, without where their images are."""
    meta = next((data.meta for data in fitted_on if data.meta.get("fingerprint")), {})
    return {key: value for key, value in meta.items() if key != origin.KEY}


def claim_model(folder: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    claim_folder(folder, OWN_FILES, overwrite, inputs, only="a model")


def save_model(
    model: Model,
    folder: Path,
    encoder: "Encoder | None",
    outdated: Collection[str] = (),
    draw_review: Callable[[Path], None] | None = None,
) -> None:
    """`outdated` are other files that belong to the model which this one replaces."""
    description = {
        "format": FORMAT,
        "class_names": model.classes,
        "method": model.method,
        "reach": model.detector.radius,
        "embeddings": model.meta,
    }
    if model.review_below is not None:
        description["review_below"] = model.review_below
    with atomic_folder(folder, [*OWN_FILES, *outdated]) as staged:
        write_arrays(staged / _CLASSIFIER_FILE, model._arrays())
        if model.confusion:
            write_arrays(staged / _ERRORS_FILE, vars(model.confusion))
        if model.record:
            write_arrays(staged / _RECORD_FILE, model.record.arrays())
        write_json(staged / MODEL_FILE, description)
        if draw_review:
            draw_review(staged / REVIEW_FILE)
        if encoder is not None:
            from ferryman.encoders.storage import save_encoder

            save_encoder(encoder, staged)


def stored_model(given: Any) -> Model | None:
    """The model that an argument is or names, if Ferryman fitted it."""
    if isinstance(given, str | os.PathLike) and is_model(os.fspath(given)):
        return read_model(given)
    return given if isinstance(given, Model) else None


def read_model(path: PathLike) -> Model:
    """Read all but the encoder, so that work on embeddings needs no torch."""
    folder = Path(os.fspath(path))
    description = read_versioned_json(folder / MODEL_FILE)
    try:
        arrays: dict[str, Any] = read_arrays(folder / _CLASSIFIER_FILE)
        detector = NoveltyDetector(arrays.pop("class_centres"), float(description["reach"]))
        classifier, names = DecisionFunction(**arrays), description["class_names"]
        names = [class_name(name) or name for name in names]  # Earlier releases kept raw bytes.
        if len(names) != len(classifier.offsets):
            raise ValueError("they differ in their number of classes")
        record = None
        if (folder / _RECORD_FILE).exists():
            record = TrainingRecord(**read_arrays(folder / _RECORD_FILE))
        method, meta = description["method"], description["embeddings"]
        learnt: dict[str, Any] = {}
        if "review_below" in description:
            learnt["review_below"] = float(description["review_below"])
        if (folder / _ERRORS_FILE).exists():
            errors = read_arrays(folder / _ERRORS_FILE)
            counts = errors["counts"].reshape(len(names), len(names))
            learnt["confusion"] = Confusion(counts, errors["correlation"].item())
    except (KeyError, TypeError, ValueError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {MODEL_FILE} or a .safetensors file is damaged ({error}). "
            "Restore the folder, or fit the model again."
        ) from error
    encoder = folder if (folder / _ENCODER_FILES[0]).exists() else None
    return Model(
        os.fspath(path), names, method, classifier, detector, meta, record, encoder, **learnt
    )
