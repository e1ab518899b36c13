"""The version that every stored file carries."""

import json
from pathlib import Path
from typing import Any

from ferryman.core.errors import FerrymanError

FORMAT = 1


def check_format(found: object, path: Path) -> None:
    if not isinstance(found, int) or found < 1:
        raise FerrymanError(f"{path} has no valid format number. Restore it, or make it again.")
    if found > FORMAT:
        raise FerrymanError(
            f"{path} has format {found}, and this Ferryman reads up to format {FORMAT}. "
            "Upgrade Ferryman."
        )


def read_versioned_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise FerrymanError(
            f"{path} cannot be read ({error}). Restore it, or make it again."
        ) from error
    check_format(document.get("format") if isinstance(document, dict) else None, path)
    return document
