"""Ferryman's own stored files: JSON documents and safetensors, each with a format number."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferryman.core.atomic import write_bytes
from ferryman.core.errors import FerrymanError
from ferryman.core.names import openable

if TYPE_CHECKING:
    import numpy as np

FORMAT = 1


def check_format(found: object, path: object) -> None:
    """Refuse a file whose format number is missing, or newer than this release."""
    if not isinstance(found, int) or found < 1:
        raise FerrymanError(f"{path} has no valid format number. Restore it, or create it again.")
    if found > FORMAT:
        raise FerrymanError(
            f"{path} has format {found}, but this version of Ferryman reads only up to format "
            f"{FORMAT}. Upgrade Ferryman."
        )


def read_versioned_json(path: Path) -> dict[str, Any]:
    """Read a JSON object, and check its format number."""
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FerrymanError(
            f"{path} cannot be read ({error}). Restore it, or create it again."
        ) from error
    check_format(document.get("format") if isinstance(document, dict) else None, path)
    return document


def read_arrays(path: Path) -> "dict[str, np.ndarray]":
    import safetensors.numpy

    with openable(path) as name:
        return safetensors.numpy.load_file(name)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    write_bytes(path, array_bytes(arrays))


def array_bytes(arrays: Mapping[str, Any]) -> bytes:
    """The content of a safetensors file with these arrays and the format number."""
    import numpy as np
    import safetensors.numpy

    packed = {name: np.array(values, order="C") for name, values in arrays.items()}
    return safetensors.numpy.save(packed, {"format": str(FORMAT)})
