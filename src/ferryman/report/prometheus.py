"""A monitor's present status, in Prometheus's text format."""

from pathlib import Path

from ferryman.core.atomic import write_text
from ferryman.core.errors import RunFailedError
from ferryman.core.names import readable
from ferryman.core.warnings import warn
from ferryman.drift.causes import CAUSES
from ferryman.monitoring.dates import span_of
from ferryman.monitoring.history import History, open_history

_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})


def refresh_metrics(path: Path, reference_accuracy: float | None) -> None:
    """Rewrite the metrics at `path`, which lies in the monitor's folder."""
    try:
        with open_history(path.parent, to_write=True) as history:  # So the last writer's is last.
            write_text(path, metrics_text(path.parent, reference_accuracy, history))
    except RunFailedError as error:
        warn(f"The history is up to date, but the metrics could not be written. {error}")


def metrics_text(folder: Path, reference_accuracy: float | None, history: History) -> str:
    """The metrics file. A value that is unknown has no sample."""
    own, lines = {"monitor": folder.resolve().name}, list[str]()

    def add(name: str, meaning: str, values: float | dict | None, label: str = "") -> None:
        kind, name = "counter" if name.endswith("_total") else "gauge", f"ferryman_{name}"
        lines.extend([f"# HELP {name} {meaning}", f"# TYPE {name} {kind}"])
        for key, value in (values if isinstance(values, dict) else {"": values}).items():
            labels = own | ({label: key} if label else {})
            quoted = ",".join(f'{k}="{text.translate(_ESCAPES)}"' for k, text in labels.items())
            lines.extend([] if value is None else [f"{name}{{{quoted}}} {float(value):.12g}"])

    batches, alerts = history.counts()
    add("batches_total", "Batches recorded.", batches)
    add("alerts_total", "Batches that raised an alert.", alerts)
    add("reference_accuracy", "Accuracy on the reference.", reference_accuracy)
    if (last := history.standing()) and (batch := history.latest()):
        add("alert", "Whether the latest batch raises an alert.", last.alert)
        moment = span_of(batch.date)[0].timestamp()
        add("batch_timestamp_seconds", "The latest batch's date.", moment)
        add("batch_images", "The number of images in the latest batch.", last.n)
        add("accuracy", "The estimated accuracy on the latest batch.", last.estimate.accuracy)
        add("accuracy_low", "The low end of that estimate's range.", last.estimate.low)
        add("accuracy_high", "The high end of that estimate's range.", last.estimate.high)
        if reference_accuracy is None:
            add("pass_rate", "The fraction of the latest batch that passed.", last.figure.accuracy)
        add("novel_share", "The estimated fraction that fits no known class.", last.novel_share)
        add(
            "cause",
            "Whether the latest batch shows a cause.",
            {c: c in last.causes for c in CAUSES},
            "cause",
        )
        add(
            "class_share",
            "The fraction that is assigned to each class.",
            last.class_shares,
            "class",
        )
    return readable("\n".join(lines) + "\n")
