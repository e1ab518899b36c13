"""A monitor's folder: what `start` stores there, which never changes afterwards."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path

import safetensors

from ferryman.core.atomic import atomic_folder, write_json
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.formats import FORMAT, read_arrays, read_versioned_json, write_arrays
from ferryman.core.labels import class_name
from ferryman.core.outputs import claim_folder, is_of_kind, json_with, refuse_to_replace_input
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.origin import images_if_any
from ferryman.data.resizing import thumbnails
from ferryman.drift.causes import NO_PIXELS
from ferryman.drift.estimator import Estimator, with_prefix
from ferryman.drift.highlights import typical
from ferryman.drift.judge import Audited, JudgeChoice
from ferryman.drift.reference import Reference
from ferryman.embedding.network import NetworkSpec
from ferryman.models.predictors import Predictor, classifier_name
from ferryman.monitoring.history import HISTORY_FILE, create_history
from ferryman.monitoring.kept_networks import (
    ENCODER_FOLDER,
    JUDGE_FOLDER,
    MODEL_FOLDER,
    KeptJudge,
    KeptNetworks,
    check_copy,
    keep_networks,
)
from ferryman.monitoring.migration import reference_of_layout_1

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
_ENOUGH = 300


@dataclass(frozen=True)
class MonitorOptions:
    """The options of `monitor start` that have these names."""

    model: NetworkSpec | None
    has_encoder: bool
    tolerance: float
    groups: str
    judge: JudgeChoice


@dataclass(frozen=True)
class Description:
    """What a monitor watches. `classifier` is `model`, `logits` or `nearest-mean`."""

    classifier: str
    classifier_name: str
    reference: str
    n: int
    class_names: list[str]
    image_size: int | None
    tolerance: float


@dataclass(frozen=True)
class Monitor:
    """`estimator` is that of `reference`, which always has one here."""

    folder: Path
    description: Description
    networks: KeptNetworks
    reference: Reference
    estimator: Estimator
    judge: KeptJudge | None

    @property
    def accuracy(self) -> float:
        """The classifier's accuracy on the reference."""
        return self.estimator.performance.accuracy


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
) -> Monitor:
    """Make the folder, whole or not at all. The stored networks read the reference too."""
    few = opened.take(sample_rows(len(opened), _TRIED, settings.seed))
    (tried,) = predictor.scored(few)
    with atomic_folder(out, (*_FILES, *_NETWORKS)) as folder:
        networks = keep_networks(predictor, options.model, options.has_encoder, tried, folder)
        check_copy(tried, networks.scored(folder, few, settings), predictor.name or "The encoder")
        data = grouped(networks.scored(folder, opened, settings), options.groups)
        check_varied(data)
        kind = "model" if options.model else "nearest-mean" if data.logits is None else "logits"
        images = images_if_any(opened, data.ids, NO_PIXELS)
        reference = Reference(
            data,
            images,
            uses_logits=kind != "nearest-mean",
            seed=settings.seed,
            record=predictor.record,
        )
        reference.warn_of_flaws(predictor.name)
        name, size = classifier_name(kind, predictor), predictor.image_size(data)
        description = Description(
            kind, name, data.name, len(data), reference.names, size, options.tolerance
        )
        estimator = _checked_estimator(reference)
        audited = Audited(reference.source, images, data.meta, predictor.independent)
        judge = KeptJudge.of(options.judge(audited), folder)
        monitor = Monitor(folder, description, networks, reference, estimator, judge)
        _save(monitor)
        create_history(folder, thumbnails(images, typical(reference.source.side, data.ids)))
    return replace(monitor, folder=out)


def _checked_estimator(reference: Reference) -> Estimator:
    if (estimator := reference.estimator) is None:
        raise FerrymanError(
            f"{reference.name} has too few labelled images to learn what is normal. Give at least "
            "ten, including two of the same class. A few hundred are better."
        )
    model, performance = estimator.model, estimator.performance
    warn(*performance.calibration(model, model.priors).warnings)
    if performance.size < _ENOUGH:
        warn(
            f"{reference.name} has only {counted(performance.size, 'distinct labelled image')}, so "
            f"only a large loss will raise an alert. With {_ENOUGH} or more, the monitor is more "
            "sensitive."
        )
    return estimator


def _save(monitor: Monitor) -> None:
    fitted, arrays = monitor.reference.to_stored()
    document = {"format": FORMAT, "layout": _LAYOUT, **asdict(monitor.description)}
    document |= {"networks": asdict(monitor.networks), "fitted": fitted}
    if judge := monitor.judge:
        document["judge"] = {"name": judge.name, "network": judge.network}
        arrays |= {f"judge.{key}": each for key, each in judge.estimator.to_stored()[1].items()}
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
        stored = (
            reference_of_layout_1(document, arrays) if layout == 1 else (document["fitted"], arrays)
        )
        reference = Reference.from_stored(*stored)
        if reference.estimator is None:
            raise KeyError("model")
        networks = KeptNetworks(**document["networks"])
        judge = None
        if stated := document.get("judge"):
            own = None, with_prefix("judge", arrays), reference.classes, reference.seed
            if (estimator := Estimator.from_stored(*own)) is None:
                raise KeyError("judge")
            judge = KeptJudge(stated["name"], stated["network"], estimator)
        return Monitor(folder, description, networks, reference, reference.estimator, judge)
    except (KeyError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {DESCRIPTION_FILE} or {_REFERENCE_FILE} is damaged ({error}). "
            "Restore the folder, or start a new monitor."
        ) from error
