"""A monitor's page: the present status, the trend, the alerts, and each batch."""

from itertools import groupby
from typing import TYPE_CHECKING

from ferryman.monitoring.dates import shown
from ferryman.monitoring.history import REFERENCE, History
from ferryman.report import trend
from ferryman.report.rendering import rendered

if TYPE_CHECKING:
    from ferryman.monitoring.monitor import Monitor

_MOST_PICTURED = 40  # Of the latest batches, and of the latest alerts. More would bloat the file.
_MOST_CLASSES = 12


def render(monitor: "Monitor", history: History) -> str:
    records = history.records()
    alerts = [number for number, record in records.items() if record.alerted]
    pictured = {*[*records][-_MOST_PICTURED:], *alerts[-_MOST_PICTURED:]}
    runs = groupby(records.items(), lambda item: item[1].alert and item[1].causes[0])
    names = [monitor.reference.names[label] for label in monitor.reference.classes]
    return rendered(
        "monitor.html",
        description=monitor.description,
        latest=(latest := history.standing()),
        latest_date=latest and shown(latest.date),
        accuracy=monitor.accuracy,
        proportions=dict(zip(names, monitor.estimator.model.priors.tolist(), strict=True)),
        most_classes=_MOST_CLASSES,
        records=[*records.items()][::-1],
        episodes=[[*run] for cause, run in runs if cause][::-1],
        trend=trend.lay_out(records, monitor.accuracy) if records else None,
        usual=[*history.thumbnails(REFERENCE).values()],
        pictures={number: history.thumbnails(number) for number in pictured},
    )
