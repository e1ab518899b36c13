"""A monitor's folder: what `start` stores there, which never changes afterwards."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import safetensors

from ferryman.core.atomic import atomic_folder, write_json
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_arrays, read_versioned_json, write_arrays
from ferryman.core.groups import Grouping
from ferryman.core.labels import class_name
from ferryman.core.outputs import claim_folder, is_of_kind, json_with, refuse_to_replace_input
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.data.checks import check_varied
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.origin import images_if_any
from ferryman.data.resizing import thumbnails
from ferryman.drift.causes import NO_PIXELS
from ferryman.drift.judge import JudgeChoice
from ferryman.embedding.network import NetworkSpec
from ferryman.models.predictor import Predictor
from ferryman.models.predictors import classifier_name
from ferryman.monitoring.class_monitor import ClassMonitor, MapMonitor
from ferryman.monitoring.defect_monitor import DefectMonitor
from ferryman.monitoring.history import HISTORY_FILE, create_history
from ferryman.monitoring.kept_networks import (
    ENCODER_FOLDER,
    JUDGE_FOLDER,
    MODEL_FOLDER,
    KeptNetworks,
    check_copy,
    keep_networks,
)
from ferryman.monitoring.tag_monitor import TagMonitor
from ferryman.monitoring.watching import Description, Monitor, Start

DESCRIPTION_FILE, _REFERENCE_FILE = "monitor.json", "reference.safetensors"
PAGE_FILE, METRICS_FILE = "monitor.html", "metrics.prom"
_FILES = (
    DESCRIPTION_FILE,
    _REFERENCE_FILE,
    HISTORY_FILE,
    f"{HISTORY_FILE}-journal",
    PAGE_FILE,
    METRICS_FILE,
)
_NETWORKS = MODEL_FOLDER, ENCODER_FOLDER, JUDGE_FOLDER
_LAYOUT = 2
_TRIED = 16
_MONITORS: dict[str, type[Monitor]] = {
    each.task: each for each in (ClassMonitor, TagMonitor, DefectMonitor, MapMonitor)
}


@dataclass(frozen=True)
class MonitorOptions:
    """The options of `monitor start` that have these names."""

    task: str
    model: NetworkSpec | None
    has_encoder: bool
    tolerance: float
    groups: str
    judge: JudgeChoice


def claim_monitor(folder: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """Refuse a `folder` that holds anything. A history is work, so that includes a monitor."""
    is_monitor = is_of_kind(folder / DESCRIPTION_FILE, json_with("networks"))
    if is_monitor and not overwrite:
        raise FerrymanError(
            f"{folder} is a monitor already, and its history would be lost. Continue it with "
            "`ferryman monitor add`, change --out, or pass --overwrite to start again."
        )
    files = dict.fromkeys(_FILES, lambda _: False)
    claim_folder(folder, files, overwrite, inputs, only="a monitor")
    for networks in (folder / name for name in _NETWORKS):
        refuse_to_replace_input(networks, inputs)
        if networks.exists() and not is_monitor:
            raise FerrymanError(
                f"{networks} does not belong to a monitor, and would be lost. Change --out."
            )


def start_monitor(
    opened: ImagesOrEmbeddings,
    predictor: Predictor,
    options: MonitorOptions,
    out: Path,
    settings: Settings,
) -> tuple[Monitor, Grouping | None]:
    """Make the folder, whole or not at all. The stored networks read the reference too."""
    few = opened.take(sample_rows(len(opened), _TRIED, settings.seed))
    (tried,) = predictor.scored(few)
    with atomic_folder(out, (*_FILES, *_NETWORKS)) as folder:
        networks = keep_networks(predictor, options.model, options.has_encoder, tried, folder)
        check_copy(tried, networks.scored(folder, few, settings), predictor.name or "The encoder")
        data = networks.scored(folder, opened, settings)
        check_varied(data)
        images = images_if_any(opened, data.ids, NO_PIXELS)
        kind = "model" if options.model else "nearest-mean" if data.logits is None else "logits"
        name, size = classifier_name(kind, predictor), predictor.image_size(data)
        description = Description(
            kind, name, data.name, len(data), data.logit_names, size, options.tolerance
        )
        given = Start(
            folder,
            description,
            networks,
            data,
            images,
            predictor,
            options.groups,
            options.judge,
            settings.seed,
        )
        monitor, groups, shown = _MONITORS[options.task].start(given)
        _save(monitor)
        create_history(folder, thumbnails(images, shown))
    return replace(monitor, folder=out), groups.grouping if groups else None


def _save(monitor: Monitor) -> None:
    own, arrays = monitor.to_stored()
    document = {
        "format": FORMAT,
        "layout": _LAYOUT,
        "task": monitor.task,
        **asdict(monitor.description),
    }
    document |= {"networks": asdict(monitor.networks), **own}
    write_arrays(monitor.folder / _REFERENCE_FILE, arrays)
    write_json(monitor.folder / DESCRIPTION_FILE, document)


def load_monitor(folder: Path) -> Monitor:
    if not (folder / DESCRIPTION_FILE).is_file():
        cause = f"it has no {DESCRIPTION_FILE}" if folder.exists() else "it does not exist"
        raise FerrymanError(
            f"{folder} is not a monitor: {cause}. Give the --out of `ferryman monitor start`."
        )
    document = read_versioned_json(folder / DESCRIPTION_FILE)
    if (layout := document.get("layout", 1)) not in range(1, _LAYOUT + 1):
        raise FerrymanError(
            f"{folder / DESCRIPTION_FILE} has layout {layout}, and this Ferryman reads up to "
            f"layout {_LAYOUT}. Upgrade Ferryman."
        )
    try:
        arrays = read_arrays(folder / _REFERENCE_FILE)
        document["class_names"] = [class_name(name) or name for name in document["class_names"]]
        description = Description(
            **{each.name: document[each.name] for each in fields(Description)}
        )
        kind = _MONITORS[document.get("task", ClassMonitor.task)]
        networks = KeptNetworks(**document["networks"])
        return kind(folder, description, networks, *kind.own_fields(document, arrays))
    except (KeyError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {DESCRIPTION_FILE} or {_REFERENCE_FILE} is damaged ({error}). "
            "Restore the folder, or start a new monitor."
        ) from error
