"""What the exports for timm and for transformers share."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ferryman.core.atomic import atomic_folder
from ferryman.core.errors import FerrymanError
from ferryman.core.names import openable
from ferryman.encoders.encoder import Encoder
from ferryman.models.export.claiming import LIBRARY_FILES
from ferryman.models.export.graph import Exported


def own_encoder(module: Exported, family: str) -> Encoder:
    """Return a copy of the encoder, or raise an error if that library cannot represent it."""
    encoder, remedy = module.encoder, "Use --format torch or onnx."
    if encoder is None or module.model:
        raise FerrymanError(f"--format {family} cannot store a fitted classifier. {remedy}")
    if encoder.architecture["family"] != family:
        raise FerrymanError(
            f"The architecture of {encoder.name} is not one of {family}'s. {remedy}"
        )
    if encoder.bands is not None:
        raise FerrymanError(f"--format {family} cannot store more than three bands. {remedy}")
    if encoder.refiner:
        raise FerrymanError(
            f"{family} has no place for what `refine` added to {encoder.name}. {remedy}"
        )
    if encoder._joined:
        raise FerrymanError(
            f"--format {family} cannot store the head, which is part of the embeddings of "
            f"{encoder.name}. {remedy}"
        )
    if "stem" in encoder.architecture:
        raise FerrymanError(
            f"{encoder.name} has a stem for small images, which {family}'s "
            f"{encoder.architecture['name']} lacks. {remedy}"
        )
    return copy.deepcopy(encoder)


@contextmanager
def library_folder(out: Path) -> Iterator[Path]:
    with atomic_folder(out, LIBRARY_FILES) as staged, openable(staged) as folder:
        yield folder
