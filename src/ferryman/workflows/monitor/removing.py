"""`monitor remove`: take a batch out of the history."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from ferryman.core.errors import counted
from ferryman.core.options import Option
from ferryman.core.results import Result, Table
from ferryman.core.settings import Quiet
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@dataclass
class RemoveResult(Result):
    """What `monitor.remove` took out.

    Attributes
    ----------
    name, date, n
        The batch's name, date and number of images, as recorded.
    alert : bool
        Whether the monitor raises an alert without it.
    """

    name: str
    date: str
    n: int
    alert: bool

    def summary(self) -> list[str | Table]:
        state = "raises an alert" if self.alert else "raises no alert"
        batch = f"{self.name} of {self.date}, with {counted(self.n, 'image')}"
        return [f"Removed the batch {batch}. The monitor now {state}."]


@verb("watch line-2 --date 2026-03-31")
def remove(
    folder: o.MonitorFolder,
    name: Annotated[str, Option("The batch's name, as `monitor show` lists it.", "NAME")],
    *,
    date: Annotated[
        Any, Option("Its date, if several batches have that name.", "DATE", "str or date")
    ] = None,
    quiet: Quiet = False,
) -> RemoveResult:
    """Take a batch that was added by mistake out of the history, with its labels.

    The later batches are evaluated again without it, and its images can be added again.

    Returns
    -------
    RemoveResult
        The batch that was removed.

    Examples
    --------
    >>> _ = ferryman.monitor.start("studio", encoder="run", out="watch")
    >>> _ = ferryman.monitor.add("watch", "field", name="trial")
    >>> ferryman.monitor.remove("watch", "trial").n
    30
    """
    from ferryman.monitoring.dates import date_text
    from ferryman.monitoring.monitor import METRICS_FILE, load_monitor
    from ferryman.monitoring.updates import BatchName, remove_batch
    from ferryman.report.prometheus import refresh_metrics

    monitor = load_monitor(Path(folder))
    record, alert = remove_batch(
        monitor, BatchName(name, None if date is None else date_text(date))
    )
    refresh_metrics(monitor.folder / METRICS_FILE, monitor.accuracy)
    return RemoveResult(record.name, record.date, record.n, alert)
