"""What the verbs do differently for each task. A verb asks for its task, and hands over."""

from collections.abc import Callable
from typing import Any, TypeVar

from ferryman.core.errors import FerrymanError
from ferryman.core.labels import NoLabelsError, SeveralLabelsError
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.selection import WhichColumnError
from ferryman.data.sources import Source
from ferryman.embedding.network import MultiLabelError, NetworkSpec
from ferryman.models.stored import stored_task
from ferryman.workflows.tasks.base import Task
from ferryman.workflows.tasks.classes import ClassTask
from ferryman.workflows.tasks.defects import DefectTask
from ferryman.workflows.tasks.maps import MapTask
from ferryman.workflows.tasks.tags import TagTask, holds_tags

T = TypeVar("T")
TASKS: dict[str, Task] = {
    each.name: each for each in (ClassTask(), TagTask(), DefectTask(), MapTask())
}


def task_of(model: NetworkSpec | None, asked: str | None) -> str | None:
    """The task of a model that Ferryman fitted, and otherwise the one that was asked for."""
    own = stored_task(model.what) if model else None
    if model and own and asked not in (None, own):
        raise FerrymanError(f"{model.name} is for {own}, and not for {asked}. Leave out --task.")
    return own or asked


def with_task(
    name: str | None, work: Callable[[Task], T], labelled: Source, settings: Settings
) -> T:
    """Without a `name` the task is classes, unless the model or the labels turn out to be tags."""
    try:
        return work(TASKS[name or ClassTask.name])
    except (SeveralLabelsError, WhichColumnError, NoLabelsError, MultiLabelError) as error:
        if name or not (isinstance(error, MultiLabelError) or holds_tags(labelled, settings)):
            raise
    warn("There are several labels for each image, so the task is tags.")
    return work(TASKS[TagTask.name])


def require_classes(model: Any, verb: str) -> None:
    if (task := task_of(model, None)) not in (None, ClassTask.name):
        raise FerrymanError(
            f"{model.name} is for {task}, and `{verb}` needs a classifier. To check it on other "
            "images, use `ferryman audit`."
        )
