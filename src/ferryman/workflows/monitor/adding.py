"""`monitor add`: record a batch, or its labels."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError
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
        Whether accuracy has evidently fallen, or the feed is broken or has stalled. `passed` is
        its opposite.
    verdict : str
        The same in words.
    causes : list of str
        What changed, the likeliest first. Without an alert, it is drift that seems harmless.
    explanations : list of Explanation
        For each `cause` its `sentence`, the `share` of images, `advice`, and ids as `examples`.
    estimate : Estimate
        The batch's `accuracy`, `low` and `high`, and the `method`.
    class_shares : dict
        The share of images that the classifier gives each class.
    novel_share : float or None
        The share in no class, if that can be told. Its range is in `intervals`.
    name, date, n, n_labelled
        The batch's, as recorded.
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
        told = (
            f"  {e.cause}: {e.sentence}" + f" {e.advice}" * self.alert for e in self.explanations
        )
        return [
            f"{self.name}, {shown(self.date)}: {self.n:,} images{labelled}",
            self.verdict,
            *told,
        ]


@verb("watch today/")
def add(
    folder: o.MonitorFolder,
    batch: Annotated[
        Any, o.data_option("Images or embeddings. Leave it out to add only `labels`.", "BATCH")
    ] = None,
    *,
    name: Annotated[str | None, Option("Default: the batch's path.", "TEXT")] = None,
    date: Annotated[
        Any,
        Option(
            "As 2026-03-31 or 2026-03-31T14:00, with any zone. Default: now.", "DATE", "str or date"
        ),
    ] = None,
    labels: Annotated[Any, o.labels_option("All images, or a random sample.")] = None,
    ignore_labels: Annotated[
        bool, Option("Do not take the batch's folders or columns for labels.")
    ] = False,
    backfill: Annotated[bool, Option("Accept a date before the latest batch's.")] = False,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[BatchOptions],
) -> AddResult:
    """Record a batch, and exit with status 3 if it raises an alert.

    Each image counts once, and a new batch without a new image is an alert. Labels that come later
    go with the same `batch`, or with its `name` or `date`, and correct the estimates from there on.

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
    from ferryman.embedding.provenance import open_for
    from ferryman.monitoring.dates import date_text
    from ferryman.monitoring.folder import METRICS_FILE, load_monitor
    from ferryman.monitoring.naming import Naming
    from ferryman.monitoring.recording import add_batch
    from ferryman.monitoring.revising import add_labels
    from ferryman.report.prometheus import refresh_metrics

    settings, monitor = Settings(**shared), load_monitor(Path(folder))
    naming = Naming(name, None if date is None else date_text(date), backfill)
    if batch is not None:
        use = LabelUse.UNREAD if ignore_labels else LabelUse.SCARCE
        source = Source(batch, labels, split, domain, label_use=use)
        reference = Provenance.of("the monitor's reference", monitor.networks.embeddings)
        (opened,) = open_for(settings, source, model=reference)
        if ignore_labels and labels is None:
            opened = opened.with_labels(0 * opened.labels - 1, [])
        record, new = add_batch(monitor, opened, labels, naming, settings)
    elif labels is not None and (name or date):
        record, new = add_labels(monitor, labels, naming, settings), False
    else:
        raise FerrymanError(
            "There is nothing to add. Give a BATCH, or --labels with a batch's --name or --date."
        )
    refresh_metrics(monitor.folder / METRICS_FILE, monitor.gauge.accuracy)
    told = {key: value for key, value in vars(record).items() if key not in ("alerted", "examples")}
    return AddResult(**told, new=new)
