"""`load_model`: a fitted model, ready to predict in memory."""

from pathlib import Path
from typing import Annotated

from ferryman.core.errors import FerrymanError
from ferryman.core.options import PathLike
from ferryman.core.settings import Device
from ferryman.models.model import Model
from ferryman.models.stored import MODEL_FILE, stored_model
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@verb()
def load_model(
    model: Annotated[PathLike, o.path_option("The folder that `fit` or `label` wrote.", "MODEL")],
    *,
    device: Device = None,
) -> Model:
    """Load a model into memory, to use it in a program of your own.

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
    if (found := stored_model(model)) is None:
        cause = f"it has no {MODEL_FILE}" if Path(model).exists() else "it does not exist"
        raise FerrymanError(
            f"{Path(model)} is not a model folder: {cause}. Pass the folder that `fit` or `label` "
            "wrote. To load an encoder, use `load_encoder`."
        )
    return found._with_encoder_loaded(device)
