"""`load_encoder`: an encoder as a torch module."""

import copy
import os
from dataclasses import replace

from ferryman.core.errors import FerrymanError
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import output_width
from ferryman.encoders.storage import open_encoder


def load_encoder(
    spec: str | os.PathLike[str] | Encoder, *, image_size: int | None = None
) -> Encoder:
    """Load a run folder, `timm:NAME` or `hf:NAME`, on the CPU and in evaluation mode.

    The module maps RGB images (N, 3, H, W), `uint8` or float in [0, 1], to embeddings, and
    normalises them itself. Its `preprocessing` gives the size that it expects.
    """
    if isinstance(spec, str | os.PathLike):
        return open_encoder(spec, image_size)
    if not isinstance(spec, Encoder):
        raise FerrymanError(
            f"The encoder is a {type(spec).__name__}. Pass a run folder, timm:NAME or hf:NAME. "
            "For a network of your own, pass its embeddings in place of the images."
        )
    encoder = copy.deepcopy(spec).cpu().eval()
    if image_size is not None:
        output_width(encoder.backbone, encoder.name, image_size)
        encoder.preprocessing = replace(encoder.preprocessing, image_size=image_size)
    return encoder
