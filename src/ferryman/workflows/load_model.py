"""`load_model`: a fitted model, ready to predict in memory."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from ferryman.core.errors import FerrymanError
from ferryman.core.options import PathLike
from ferryman.core.settings import Device
from ferryman.models.export.loaded import read_exported_model
from ferryman.models.model import Model
from ferryman.models.stored import MODEL_FILE, stored_model
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

_MODEL = "The folder that `fit` or `label` wrote, or an .onnx file that `export` made of it."


@verb()
def load_model(
    model: Annotated[PathLike, o.path_option(_MODEL, "MODEL", address="copied")],
    *,
    device: Device = None,
) -> Model:
    """Load a model into memory, to use it in a program of your own.

    An exported model takes only images, runs on the CPU, and needs no torch.

    Returns
    -------
    Model
        Its `predict` takes images or embeddings. It no longer needs the folder.

    Examples
    --------
    >>> model = ferryman.load_model(ferryman.fit("photos", encoder="run", out="model"))
    >>> len(model.predict("field").labels)
    30
    """
    if Path(model).suffix.lower() == ".onnx" and Path(model).is_file():
        if device not in (None, "auto", "cpu"):
            raise FerrymanError(f"{model} runs on the CPU. For {device}, load the model's folder.")
        return read_exported_model(Path(model))
    if (found := stored_model(model)) is None:
        cause = f"it has no {MODEL_FILE}" if Path(model).exists() else "it does not exist"
        raise FerrymanError(
            f"{Path(model)} is not a model folder: {cause}. Pass the folder that `fit` or `label` "
            "wrote. To load an encoder, use `load_encoder`."
        )
    if found.encoder_folder and not find_spec("torch"):
        raise FerrymanError(
            f"{Path(model)} needs torch, which is not installed. Install it, or load the file that "
            f"`ferryman export {Path(model)} --out model.onnx` writes on a machine that has it."
        )
    return found._with_encoder_loaded(device)
