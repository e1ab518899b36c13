"""Labels as LabelMe saves them: a JSON file for each image, with a flag for each class."""

import json
from collections.abc import Sequence

from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.labels import SeveralLabelsError
from ferryman.data.containers.base import Container
from ferryman.data.limits import check_table_size


def flagged_classes(container: Container, names: Sequence[str]) -> dict[str, str | None]:
    """The class in each of these files, by its path without `.json`. Empty for other JSON."""
    found: dict[str, str | None] = {}
    for name in (name for name in names if name.endswith(".json")):
        check_table_size(container.describe(name), container.size(name))
        try:
            flags = json.loads(container.read(name)).get("flags")
        except (ValueError, AttributeError) as error:
            if not found:
                return {}
            raise FerrymanError(
                f"{container.describe(name)} is damaged ({cause_of(error)}). Save it again."
            ) from error
        if not isinstance(flags, dict):
            if not found:
                return {}
            continue
        classes = [key for key, raised in flags.items() if raised and not key.startswith("__")]
        if len(classes) > 1:
            raise SeveralLabelsError(container.describe(name), classes)
        found[name[: -len(".json")]] = next(iter(classes), None)
    return found if any(found.values()) else {}
