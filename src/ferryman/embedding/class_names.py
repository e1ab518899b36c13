"""The names of a classifier's outputs, as a user or a model file gives them."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.labels import class_name, without_numbers
from ferryman.core.text import decode_text, not_unicode
from ferryman.core.warnings import warn

_REMEDY = "List the class of each output, in order, one per line or as JSON."
_IMAGENET_TWINS = ({134: "bird", 517: "machine"}, {638: "tights", 639: "tank suit"})


def class_names(given: Any, source: str = "--classes") -> list[str] | None:
    """Read class names from a file, a sequence, or a mapping between positions and names."""
    if given is None:
        return None
    if isinstance(given, str | os.PathLike):
        source = f"--classes {os.fspath(given)}"
        given = _read(Path(given), source)
    if isinstance(given, Mapping):
        given = _in_order(given.get("id2label", given), source)
    names = [class_name(name) for name in given] if hasattr(given, "__len__") else []
    if len(set(names)) < 2 or None in names:
        raise FerrymanError(f"{source} has a blank name, or fewer than two classes. {_REMEDY}")
    return disambiguated([str(name) for name in names])


def disambiguated(names: list[str]) -> list[str]:
    """Rename ImageNet's two pairs of equal names, which would otherwise count as one class."""
    names = [*names]
    for pair in _IMAGENET_TWINS if len(names) == 1_000 else ():
        if len({names[position].casefold() for position in pair}) == 1:
            for position, meaning in pair.items():
                names[position] += f" ({meaning})"
    return names


def _read(path: Path, source: str) -> Any:
    try:
        text, unicode = decode_text(path.read_bytes(), source)
        lines = [line.strip() for line in text.strip().splitlines()]
        if not unicode:
            warn(not_unicode(source, lines))
        return json.loads(text) if path.suffix.lower() == ".json" else without_numbers(lines)
    except OSError as error:
        raise FerrymanError(
            f"{source} cannot be read: {error.strerror}. Check the path."
        ) from error
    except ValueError as error:
        raise FerrymanError(f"{source} cannot be read ({cause_of(error)}). {_REMEDY}") from error


def _in_order(table: Mapping[Any, Any], source: str) -> list[Any]:
    if all(isinstance(value, int) for value in table.values()):
        table = {position: name for name, position in table.items()}
    by_position = {str(position): name for position, name in table.items()}
    if by_position.keys() != set(map(str, range(len(table)))):
        raise FerrymanError(f"{source} does not number its classes from 0. {_REMEDY}")
    return [by_position[str(position)] for position in range(len(table))]
