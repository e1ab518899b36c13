"""`monitor add`: record a batch, or its labels."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, counted
from ferryman.core.options import Option
from ferryman.core.results import Result, Table
from ferryman.core.settings import BatchOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.drift.causes import Explanation
    from ferryman.drift.findings import Estimate


@dataclass
class AddResult(Result):
    """What `monitor.add` found.

    Attributes
    ----------
    alert : bool
        Whether accuracy has clearly fallen, or the feed is broken or has stalled. `passed` is its
        opposite. For defects, it is whether clearly more parts fail than usual.
    verdict : str
        The alert and the accuracy in words.
    causes : list of str
        What changed, the likeliest cause first. Without an alert, the change seems harmless.
    explanations : list of Explanation
        For each `cause`, a `sentence`, the `share` of images that it affects, `advice`, and the ids
        of some `examples`.
    estimate : Estimate
        The batch's `accuracy`, `low` and `high`, and the `method`.
    class_shares : dict
        The fraction of the images that the classifier assigns to each class.
    novel_share : float or None
        The fraction that fits no known class, if it can be estimated. Its range is in `intervals`.
    name, date, n, n_labelled
        The batch's name, date, and numbers of images and labels, as recorded.
    new : bool
        False if the history had the batch already.
    """

    alert: bool
    verdict: str
    causes: list[str]
    explanations: "list[Explanation]"
    estimate: "Estimate"
    class_shares: dict[str, float]
    novel_share: float | None
    intervals: dict[str, dict[str, float]]
    name: str
    date: str
    n: int
    n_labelled: int
    new: bool

    @property
    def passed(self) -> bool:
        return not self.alert

    def summary(self) -> list[str | Table]:
        from ferryman.monitoring.dates import shown

        labelled = f", {self.n_labelled:,} labelled" * bool(self.n_labelled)
        causes = (
            f"  {e.cause}: {e.sentence}" + f" {e.advice}" * self.alert for e in self.explanations
        )
        return [
            f"{self.name}, {shown(self.date)}: {counted(self.n, 'image')}{labelled}",
            self.verdict,
            *causes,
        ]


@verb("watch today/")
def add(
    folder: o.MonitorFolder,
    batch: Annotated[
        Any, o.data_option("Images or embeddings. Leave it out to add only `labels`.", "BATCH")
    ] = None,
    *,
    name: Annotated[str | None, Option("A name for the batch. Default: its path.", "TEXT")] = None,
    date: Annotated[
        Any,
        Option(
            "The batch's date, as 2026-03-31 or 2026-03-31T14:00 in any time zone. Default: now.",
            "DATE",
            "str or date",
        ),
    ] = None,
    labels: Annotated[Any, o.labels_option("Label all of the images, or a random sample.")] = None,
    ignore_labels: Annotated[
        bool, Option("Do not use the batch's folders or columns as labels.")
    ] = False,
    backfill: Annotated[bool, Option("Accept a date before the latest batch's.")] = False,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[BatchOptions],
) -> AddResult:
    """Record a batch, and exit with status 3 if it raises an alert.

    Each image counts once, and a new batch without any new image raises an alert. To add labels
    later, give the same `batch`, or its `name` or `date`. They correct the estimates from there on.

    Returns
    -------
    AddResult
        The alert, its causes and the estimated accuracy.

    Examples
    --------
    >>> _ = ferryman.monitor.start("studio", encoder="run", out="watch")
    >>> result = ferryman.monitor.add("watch", torch.zeros(20, 3, 16, 16))
    >>> result.alert, result.causes
    (True, ['dark', 'frozen'])
    """
    from ferryman.data.composites import Provenance
    from ferryman.data.sources import LabelUse, Source
    from ferryman.monitoring.dates import date_text
    from ferryman.monitoring.monitor import METRICS_FILE, load_monitor
    from ferryman.monitoring.updates import BatchName, add_batch, add_labels
    from ferryman.report.prometheus import refresh_metrics
    from ferryman.workflows.tasks import TASKS
    from ferryman.workflows.tasks.base import ModelRequest

    settings, monitor = Settings(**shared), load_monitor(Path(folder))
    given = BatchName(name, None if date is None else date_text(date), backfill)
    if batch is not None:
        use = LabelUse.UNREAD if ignore_labels else LabelUse.SCARCE
        source = Source(batch, labels, split, domain, label_use=use)
        reference = Provenance.of("the monitor's reference", monitor.networks.embeddings)
        using = ModelRequest(monitor.networks.specs(monitor.folder)[0], None, settings)
        (opened,) = TASKS[monitor.task].opened(using, source, like=reference)
        if ignore_labels and labels is None:
            opened = opened.with_labels(0 * opened.labels - 1, [])
            opened = replace(opened, samples=replace(opened.samples, tags=None))
        record, new = add_batch(monitor, opened, labels, given, settings)
    elif labels is not None and (name or date):
        record, new = add_labels(monitor, labels, given, settings), False
    else:
        raise FerrymanError(
            "There is nothing to add. Give a BATCH, or --labels with a batch's --name or --date."
        )
    refresh_metrics(monitor.folder / METRICS_FILE, monitor.accuracy)
    fields = {
        key: value for key, value in vars(record).items() if key not in ("alerted", "examples")
    }
    return AddResult(**fields, new=new)
