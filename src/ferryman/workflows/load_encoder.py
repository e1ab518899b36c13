"""`load_encoder`: an encoder as a torch module."""

from typing import Annotated, Any

from ferryman.core.options import Option
from ferryman.core.settings import Resize
from ferryman.embedding.loading import resolve
from ferryman.embedding.network import NetworkSpec, Role
from ferryman.encoders.encoder import Encoder
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@verb()
def load_encoder(
    spec: Annotated[
        Any,
        Option(
            "A run or model folder, timm:NAME or hf:NAME.", takes="str, path, module or network"
        ),
    ],
    *,
    image_size: o.ImageSize = None,
    resize: Resize = None,
) -> Encoder:
    """Load an encoder as a torch module, on the CPU and in evaluation mode.

    Returns
    -------
    Encoder
        It maps RGB images to embeddings, and its `preprocessing` gives the size that it expects.

    Examples
    --------
    >>> encoder = ferryman.load_encoder("run")
    >>> encoder.width, encoder.preprocessing.image_size
    (256, 16)
    """
    return resolve(
        NetworkSpec.of(spec, image_size=image_size, resize=resize), Role.ENCODER
    ).as_encoder()
