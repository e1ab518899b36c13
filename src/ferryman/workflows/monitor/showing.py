"""`monitor show`: the history, as a table, a page and metrics."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ferryman.core.atomic import is_stream, write_text
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import PathLike
from ferryman.core.outputs import claim_file, opening_with
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import Quiet
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.monitoring.batches import BatchRecord

_PRINTED = 60


@dataclass
class ShowResult(Result):
    """A monitor's history.

    Attributes
    ----------
    classifier_name : str
        The classifier that is watched.
    reference_accuracy, reference_pass_rate : float or None
        Its accuracy on the reference, or for defects the fraction of the reference that passes.
    measure : {'accuracy', 'F1 score', 'pass rate'}
        What it follows. For tags, each accuracy is the mean F1 score of an image.
    tolerance : float
        The loss of accuracy that is tolerated without an alert.
    alert : bool
        Whether the latest batch raises an alert, or the feed has stalled since.
    batches : list of BatchRecord
        Oldest first, each with what `monitor.add` gives, and `alerted` if it ever raised an alert.
    out, prometheus : Path
        The page and the metrics that were written.
    stall : BatchRecord or None
        The last attempt since the latest batch, if it brought no new image.
    """

    classifier_name: str
    reference_accuracy: float | None
    tolerance: float
    alert: bool
    batches: "list[BatchRecord]"
    out: Path
    prometheus: Path
    stall: "BatchRecord | None" = None
    reference_pass_rate: float | None = None
    measure: str = "accuracy"

    def summary(self) -> list[str | Table]:
        level, column = f"an {self.measure} of {percent(self.reference_accuracy)}", "estimate"
        if self.reference_pass_rate is not None:
            level, column = f"a pass rate of {percent(self.reference_pass_rate)}", "pass rate"
        parts: list[str | Table] = [
            f"Classifier: {self.classifier_name}, with {level} on the reference"
        ]
        if earlier := self.batches[:-_PRINTED]:
            alerts = sum(batch.alert for batch in earlier)
            batches = counted(len(earlier), "earlier batch", "earlier batches")
            parts.append(f"The table leaves out {batches}, with {counted(alerts, 'alert')}.")
        header = ["date", "batch", "images", "labelled", column, "status", "causes"]
        rows = [_row(batch) for batch in (*self.batches[-_PRINTED:], self.stall) if batch]
        parts.append(Table(header, rows) if rows else "No batch has been added yet.")
        return [*parts, f"The page is {self.out}."]


def _row(batch: "BatchRecord") -> list[str]:
    from ferryman.monitoring.dates import shown

    found = batch.figure
    span = "" if found.accuracy is None else f" ({found.low:.0%} to {found.high:.0%})"
    return [
        shown(batch.date),
        batch.name,
        f"{batch.n:,}",
        f"{batch.n_labelled:,}",
        percent(found.accuracy) + span,
        "ALERT" if batch.alert else batch.status,
        ", ".join(batch.causes),
    ]


@verb("watch")
def show(
    folder: o.MonitorFolder,
    *,
    out: Annotated[
        PathLike | None,
        o.path_option("Where to write the page. Default: monitor.html in `folder`.", "FILE"),
    ] = None,
    prometheus: Annotated[
        PathLike | None,
        o.path_option("Where to write the metrics. Default: metrics.prom in `folder`.", "FILE"),
    ] = None,
    overwrite: o.Overwrite = False,
    quiet: Quiet = False,
) -> ShowResult:
    """Print the history, and write it as one offline page and as Prometheus metrics.

    Returns
    -------
    ShowResult
        Every batch's record.

    Examples
    --------
    >>> _ = ferryman.monitor.start("studio", encoder="run", out="watch")
    >>> _ = ferryman.monitor.add("watch", "field", date="2026-03-31")
    >>> [(batch.name, batch.date) for batch in ferryman.monitor.show("watch").batches]
    [('field', '2026-03-31')]
    """
    from ferryman.monitoring.history import open_history
    from ferryman.monitoring.monitor import METRICS_FILE, PAGE_FILE, load_monitor
    from ferryman.report import monitor_page
    from ferryman.report.prometheus import metrics_text
    from ferryman.report.rendering import is_page

    monitor = load_monitor(Path(folder))
    page = Path(out or monitor.folder / PAGE_FILE)
    metrics = Path(prometheus or monitor.folder / METRICS_FILE)
    for flag, path, endings, kind in (
        ("--out", page, (".html", ".htm"), is_page("Is it still working?")),
        ("--prometheus", metrics, (".prom",), opening_with("# HELP ferryman_batches_total")),
    ):
        if path.suffix.lower() not in endings and not is_stream(path):
            raise FerrymanError(f"{flag} {path} has an unknown ending. Name it *{endings[0]}.")
        claim_file(path, kind, overwrite, flag=flag)
    with open_history(monitor.folder) as history:
        batches, standing = [*history.records().values()], history.standing()
        texts = (
            monitor_page.render(monitor, history),
            metrics_text(monitor.folder, monitor.accuracy, history),
        )
    for path, text in zip((page, metrics), texts, strict=True):
        write_text(path, text)
    description, alert = monitor.description, bool(standing and standing.alert)
    stall = standing if standing and standing not in batches else None
    figures = description.classifier_name, monitor.accuracy, description.tolerance
    pass_rate = monitor.level if monitor.accuracy is None else None
    return ShowResult(*figures, alert, batches, page, metrics, stall, pass_rate, monitor.measure)
