"""Which task the options of `fit` or `label` ask for."""

from collections.abc import Mapping

from ferryman.core.errors import FerrymanError
from ferryman.core.options import flag_of
from ferryman.data.scenes.labels import lie_on_scenes

CLASSES, TAGS, DEFECTS, MAP = "classes", "tags", "defects", "map"
# The options that only some tasks have.
_TASKS_OF = {
    **dict.fromkeys(("probe", "balanced", "max_error", "source", "refine"), (CLASSES,)),
    **dict.fromkeys(("unlabelled", "layer", "resize"), (CLASSES, TAGS)),
    "image_size": (CLASSES, TAGS, DEFECTS),
    **dict.fromkeys(("normal", "false_alarms"), (DEFECTS,)),
    "zoom": (MAP,),
}
_UNUSED_DEFAULTS = (None, False, "backbone", "whole", "auto", "off")


def implied_task(options: Mapping[str, object], labels: object) -> str | None:
    """The task that an option or the form of the labels leaves no doubt of."""
    for name in ("normal", "false_alarms", "zoom"):
        if _is_given(options.get(name)):
            return _TASKS_OF[name][0]
    return MAP if lie_on_scenes(labels) else None


def check_options(task: str, options: Mapping[str, object]) -> None:
    for name, tasks in _TASKS_OF.items():
        if task not in tasks and _is_given(options.get(name)):
            raise FerrymanError(
                f"{flag_of(name)} does not apply to the task {task!r}. Leave it out."
            )


def _is_given(value: object) -> bool:
    return not (isinstance(value, str | bool | None) and value in _UNUSED_DEFAULTS)
