"""A model folder: a classifier or a detector, its class names and, if it has one, its encoder."""

import os
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import safetensors

from ferryman.core.atomic import atomic_folder, write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.encoder_files import DESCRIPTION_FILE, WEIGHTS_FILE
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_arrays, read_versioned_json, write_arrays
from ferryman.core.labels import class_name
from ferryman.core.options import PathLike
from ferryman.core.outputs import claim_folder, is_arrays, json_with, png_titled
from ferryman.data import origin
from ferryman.embedding.stored_graph import GRAPH_FILE, is_stored_graph, write_graph
from ferryman.models.class_model import CLASSIFIER_FILE, ERRORS_FILE, ClassModel
from ferryman.models.defects.model import DETECTOR_FILE, DefectModel
from ferryman.models.maps.model import MAP_FILE, MapModel
from ferryman.models.model import Model
from ferryman.models.review import REVIEW_FILE, REVIEW_TITLE
from ferryman.models.tags.model import TAGS_FILE, TagModel
from ferryman.models.training_record import TrainingRecord

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

MODEL_FILE, _RECORD_FILE = "model.json", "fitted_on.safetensors"
_TASKS: dict[str, type[Model]] = {
    each.task: each for each in (ClassModel, TagModel, DefectModel, MapModel)
}
OWN_FILES = {
    MODEL_FILE: json_with("class_names", "method", "embeddings"),
    **dict.fromkeys(
        (CLASSIFIER_FILE, _RECORD_FILE, ERRORS_FILE, TAGS_FILE, DETECTOR_FILE, MAP_FILE), is_arrays
    ),
    REVIEW_FILE: png_titled(REVIEW_TITLE),
    DESCRIPTION_FILE: json_with("architecture", "preprocessing"),
    WEIGHTS_FILE: is_arrays,
    GRAPH_FILE: is_stored_graph,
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
    stated, files = model._stored()
    description = {
        "format": FORMAT,
        "task": model.task,
        "class_names": model.classes,
        "method": model.method,
        "embeddings": model.meta,
        **stated,
    }
    with atomic_folder(folder, [*OWN_FILES, *outdated]) as staged:
        for name, arrays in files.items():
            write_arrays(staged / name, arrays)
        if model.record:
            write_arrays(staged / _RECORD_FILE, model.record.arrays())
        write_json(staged / MODEL_FILE, description)
        if draw_review:
            draw_review(staged / REVIEW_FILE)
        if encoder is not None:
            from ferryman.encoders.storage import save_encoder

            save_encoder(encoder, staged)
            if isinstance(model, ClassModel | TagModel) and model.layer == "backbone":
                write_graph(encoder, staged)


def stored_model(given: Any) -> Model | None:
    """The model that an argument is or names, if Ferryman fitted it."""
    if isinstance(given, str | os.PathLike) and is_model(os.fspath(given)):
        return read_model(given)
    return given if isinstance(given, Model) else None


def stored_task(given: Any) -> str | None:
    """The task of the model that an argument is or names, if Ferryman fitted it."""
    if isinstance(given, str | os.PathLike) and is_model(os.fspath(given)):
        return _task_in(Path(given), read_versioned_json(Path(given, MODEL_FILE)))
    return given.task if isinstance(given, Model) else None


def _task_in(folder: Path, description: dict[str, Any]) -> str:
    if (task := description.get("task", ClassModel.task)) not in [*_TASKS]:
        raise FerrymanError(f"{folder} is for the unknown task {task!r}. Upgrade Ferryman.")
    return task


def read_model(path: PathLike) -> Model:
    """Read all but the encoder, so that work on embeddings needs no torch."""
    folder = Path(os.fspath(path))
    description = read_versioned_json(folder / MODEL_FILE)
    task = _task_in(folder, description)

    def read(name: str) -> dict[str, Any]:
        return read_arrays(folder / name) if (folder / name).exists() else {}

    try:
        # Earlier releases kept raw bytes.
        names = [class_name(name) or name for name in description["class_names"]]
        return _TASKS[task](
            *(os.fspath(path), names, description["method"], description["embeddings"]),
            record=TrainingRecord(**arrays) if (arrays := read(_RECORD_FILE)) else None,
            encoder_folder=folder if (folder / DESCRIPTION_FILE).exists() else None,
            **_TASKS[task]._own_fields(description, read),
        )
    except (KeyError, TypeError, ValueError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {MODEL_FILE} or a .safetensors file is damaged or missing ({error}). "
            "Restore the folder, or fit the model again."
        ) from error
