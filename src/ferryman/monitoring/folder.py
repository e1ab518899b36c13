"""A monitor's folder: what `start` learnt, which never changes afterwards."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from ferryman.core.array_files import write_arrays
from ferryman.core.atomic import check_writable, write_json
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.monitoring.description import Description
from ferryman.monitoring.gauge import Gauge
from ferryman.monitoring.kept_networks import KeptNetworks
from ferryman.shift.appearance import Appearance
from ferryman.shift.traits import Looks

DESCRIPTION_FILE, _REFERENCE_FILE = "monitor.json", "reference.safetensors"
PAGE_FILE, METRICS_FILE = "monitor.html", "metrics.prom"


@dataclass(frozen=True)
class Monitor:
    """`appearance` is None if the reference came without its images."""

    folder: Path
    description: Description
    networks: KeptNetworks
    gauge: Gauge
    appearance: Appearance | None


def check_monitor_destination(folder: Path) -> None:
    check_writable(folder, folder=True)
    if (folder / DESCRIPTION_FILE).exists():
        raise FerrymanError(
            f"{folder} is a monitor already, whose history would be lost. Go on with "
            "`ferryman monitor add`, or change --out."
        )
    if folder.exists() and any(folder.iterdir()):
        raise FerrymanError(f"--out {folder} holds other files. Choose a new or empty folder.")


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
        arrays = safetensors.numpy.load_file(folder / _REFERENCE_FILE)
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
