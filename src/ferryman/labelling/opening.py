"""Check what `label` was given, and choose the page for its task."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from ferryman.core.atomic import is_stream
from ferryman.core.errors import FerrymanError
from ferryman.core.outputs import check_writable
from ferryman.data.groups.finding import check_groups
from ferryman.data.origin import root_of
from ferryman.data.sources import LabelUse, Source
from ferryman.data.tables.editing import LabelFile
from ferryman.data.tables.templates import claim_notes, read_notes
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.api import PageApi
from ferryman.labelling.base_api import BaseApi
from ferryman.labelling.class_task import ClassTask
from ferryman.labelling.defect_task import DefectTask, normal_for
from ferryman.labelling.saving import Task
from ferryman.labelling.session import open_pool, open_with_images
from ferryman.labelling.tag_api import TagApi
from ferryman.models.tasks import DEFECTS, MAP, TAGS, check_options, implied_task
from ferryman.workflows.tasks import with_task
from ferryman.workflows.tasks.mapping import open_scenes

Opened = tuple[BaseApi, Callable[[], None]]  # The page, and the slow work that makes it ready.


@dataclass(frozen=True)
class PageRequest:
    """`options` are those that only some tasks have."""

    source: Source
    labels: Path
    out: Path
    embedder: Embedder
    classes: list[str]
    groups: str
    options: Mapping[str, Any]
    overwrite: bool


def open_page(task: str | None, request: PageRequest) -> Opened:
    check_writable(file := request.labels, flag="--labels")
    if is_stream(file):
        raise FerrymanError(f"{file} cannot be read back, as labelling must. Change --labels.")
    claim_notes(file, request.overwrite, "--labels")
    earlier = read_notes(file).get("task")
    task = task or implied_task(request.options, file) or (earlier if earlier in _PAGES else None)

    def opened(name: str) -> Opened:
        check_options(name, request.options)
        return _PAGES.get(name, partial(_for_classes, name))(request)

    labelled = replace(request.source, labels=file)
    return with_task(task, lambda chosen: opened(chosen.name), labelled, request.embedder.settings)


def _for_classes(task: str, request: PageRequest) -> Opened:
    embedder, file = request.embedder, request.labels
    settings, options = embedder.settings, request.options
    source = replace(request.source, label_use=LabelUse.UNREAD, for_defects=task == DEFECTS)
    opened, images, own = open_pool(source, embedder.spec, file, settings)
    chosen: Task = ClassTask(embedder, options["refine"])
    if task == DEFECTS:
        earlier = LabelFile(file, images.ids, settings.label_column, root_of(images))
        normal = normal_for(images, earlier, options["normal"])
        chosen = DefectTask(embedder, normal, options["false_alarms"])
    check_groups(request.groups, opened.samples, opened.name)
    api = PageApi(opened.name, file, request.out, chosen, request.overwrite)
    return api, partial(api.prepare, opened, images, own, request.classes, request.groups, settings)


def _for_tags(request: PageRequest) -> Opened:
    embedder = request.embedder
    source = replace(request.source, label_use=LabelUse.SCARCE, for_tags=True)
    opened, images = open_with_images(source, embedder.spec, embedder.settings)
    check_groups(request.groups, opened.samples, opened.name)
    api = TagApi(opened, request.labels, request.out, embedder, request.overwrite)
    return api, partial(api.prepare, images, request.classes, request.groups)


def _for_map(request: PageRequest) -> Opened:
    from ferryman.labelling.map_api import MapApi

    embedder = request.embedder
    scenes = open_scenes(request.source, embedder.settings, encoder=embedder.spec)
    api = MapApi(scenes, request.labels, request.out, embedder, request.overwrite)
    return api, partial(api.prepare, request.classes, request.groups, request.options["zoom"])


_PAGES: dict[str, Callable[[PageRequest], Opened]] = {MAP: _for_map, TAGS: _for_tags}
