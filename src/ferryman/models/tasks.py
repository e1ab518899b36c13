"""Which task the options of `fit` or `label` ask for."""

from collections.abc import Mapping

from ferryman.core.errors import FerrymanError
from ferryman.core.options import flag_of

CLASSES, DEFECTS = "classes", "defects"
_UNUSED_DEFAULTS = (None, False, "backbone", "whole")


def chosen_task(
    task: str | None, for_defects: Mapping[str, object], for_classes: Mapping[str, object]
) -> str:
    """The mappings hold the options that only one task has. Those for defects imply that task."""
    given = [
        [name for name in each if _is_given(each[name])] for each in (for_defects, for_classes)
    ]
    task = task or (DEFECTS if given[0] else CLASSES)
    if foreign := given[task == DEFECTS]:
        raise FerrymanError(
            f"{flag_of(foreign[0])} does not apply to the task {task!r}. Leave it out."
        )
    return task


def _is_given(value: object) -> bool:
    return not (isinstance(value, str | bool | None) and value in _UNUSED_DEFAULTS)
