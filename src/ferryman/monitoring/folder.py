"""A monitor's folder: what `start` learnt, which never changes afterwards."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import safetensors

from ferryman.core.atomic import write_json
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_arrays, read_versioned_json, write_arrays
from ferryman.core.labels import class_name
from ferryman.core.outputs import claim_folder, is_of_kind, json_with, refuse_to_replace_input
from ferryman.drift.appearance import Appearance
from ferryman.drift.traits import Looks
from ferryman.monitoring.description import Description
from ferryman.monitoring.gauge import Gauge
from ferryman.monitoring.history import HISTORY_FILE
from ferryman.monitoring.kept_networks import ENCODER_FOLDER, MODEL_FOLDER, KeptNetworks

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
OWN_NAMES = (*_FILES, MODEL_FOLDER, ENCODER_FOLDER)


@dataclass(frozen=True)
class Monitor:
    """`appearance` is None if the reference came without its images."""

    folder: Path
    description: Description
    networks: KeptNetworks
    gauge: Gauge
    appearance: Appearance | None


def claim_monitor(folder: Path, overwrite: bool, inputs: Iterable[object]) -> None:
    """A history is work, so not even a monitor is replaced unasked."""
    is_monitor = is_of_kind(folder / DESCRIPTION_FILE, json_with("networks"))
    if is_monitor and not overwrite:
        raise FerrymanError(
            f"{folder} is a monitor already, whose history would be lost. Go on with "
            "`ferryman monitor add`, change --out, or pass --overwrite to start anew."
        )
    files = dict.fromkeys(_FILES, lambda _: False)
    claim_folder(folder, files, overwrite, inputs, only="a monitor")
    for networks in (folder / MODEL_FOLDER, folder / ENCODER_FOLDER):
        refuse_to_replace_input(networks, inputs)
        if networks.exists() and not is_monitor:
            raise FerrymanError(f"{networks} is no monitor's, and would be lost. Change --out.")


def save_monitor(monitor: Monitor) -> None:
    arrays: dict[str, Any] = dict(vars(monitor.gauge))
    document = {"format": FORMAT, **asdict(monitor.description)}
    document |= {"networks": asdict(monitor.networks), "appearance": None}
    if usual := monitor.appearance:
        causes, effects = usual.effects()
        looks = {**vars(usual.looks), "labels": usual.labels, "effects": effects}
        arrays |= {f"appearance.{name}": values for name, values in looks.items()}
        document["appearance"] = {"side": usual.side, "causes": causes}
    write_arrays(monitor.folder / _REFERENCE_FILE, arrays)
    write_json(monitor.folder / DESCRIPTION_FILE, document)


def load_monitor(folder: Path) -> Monitor:
    if not (folder / DESCRIPTION_FILE).is_file():
        cause = f"it has no {DESCRIPTION_FILE}" if folder.exists() else "it does not exist"
        raise FerrymanError(
            f"{folder} is not a monitor: {cause}. Give the --out of `ferryman monitor start`."
        )
    document = read_versioned_json(folder / DESCRIPTION_FILE)
    try:
        arrays = read_arrays(folder / _REFERENCE_FILE)
        document["class_names"] = [class_name(name) or name for name in document["class_names"]]
        values = {name: each if each.ndim else each.item() for name, each in arrays.items()}
        return Monitor(
            folder,
            _picked(Description, document),
            KeptNetworks(**document["networks"]),
            _picked(Gauge, values),
            document["appearance"] and _appearance(document["appearance"], arrays),
        )
    except (KeyError, TypeError, OSError, safetensors.SafetensorError) as error:
        raise FerrymanError(
            f"{folder}: {DESCRIPTION_FILE} or {_REFERENCE_FILE} is damaged ({error}). "
            "Restore the folder, or start a new monitor."
        ) from error


def _appearance(stated: dict[str, Any], arrays: dict[str, Any]) -> Appearance:
    own = {name.removeprefix("appearance."): values for name, values in arrays.items()}
    effects = stated["causes"], own["effects"]
    return Appearance(
        stated["side"], _picked(Looks, own), arrays["appearance.labels"], lambda: effects
    )


def _picked(kind: Any, values: dict[str, Any]) -> Any:
    return kind(**{field.name: values[field.name] for field in fields(kind)})
