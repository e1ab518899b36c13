"""A monitor's page: the present status, the trend, the alerts, and each batch."""

from typing import TYPE_CHECKING

from ferryman.monitoring.dates import shown
from ferryman.monitoring.history import REFERENCE, History
from ferryman.report import trend
from ferryman.report.rendering import rendered

if TYPE_CHECKING:
    from ferryman.monitoring.watching import Monitor

_MOST_PICTURED = 40  # Of the latest batches, and of the latest alerts. More would bloat the file.
_MOST_CLASSES, _RECENT = 12, 30


def render(monitor: "Monitor", history: History) -> str:
    records = history.records()
    alerts = [number for number, record in records.items() if record.alerted]
    pictured = {*[*records][-_MOST_PICTURED:], *alerts[-_MOST_PICTURED:]}
    latest, newest_first = history.standing(), [*records.items()][::-1]
    before = [pair for pair in newest_first if pair[1] != latest][:_RECENT]
    return rendered(
        "monitor.html",
        description=monitor.description,
        latest=latest,
        recent=[pair for pair in before if pair[1].alert],
        n_recent=len(before),
        latest_date=latest and shown(latest.date),
        measure=monitor.measure,
        level=monitor.level,
        proportions=monitor.proportions,
        most_classes=_MOST_CLASSES,
        records=newest_first,
        alerts=[pair for pair in newest_first if pair[1].alerted],
        trend=trend.lay_out(records, monitor.level) if records else None,
        usual=[*history.thumbnails(REFERENCE).values()],
        pictures={number: history.thumbnails(number) for number in pictured},
    )
