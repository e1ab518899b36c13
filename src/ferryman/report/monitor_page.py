"""A monitor's page: how things stand, the trend, the alerts, and each batch."""

from itertools import groupby

from ferryman.monitoring.dates import shown
from ferryman.monitoring.description import Description
from ferryman.monitoring.gauge import Gauge
from ferryman.monitoring.history import REFERENCE, History
from ferryman.report import trend
from ferryman.report.rendering import rendered

_MOST_PICTURED = 40  # Of the latest batches, and of the latest alerts. More would bloat the file.
_MOST_CLASSES = 12


def render(told: Description, gauge: Gauge, history: History) -> str:
    records = history.records()
    alerts = [number for number, record in records.items() if record.alerted]
    pictured = {*[*records][-_MOST_PICTURED:], *alerts[-_MOST_PICTURED:]}
    runs = groupby(records.items(), lambda item: item[1].alert and item[1].causes[0])
    return rendered(
        "monitor.html",
        told=told,
        latest=(latest := history.standing()),
        latest_date=latest and shown(latest.date),
        accuracy=gauge.accuracy,
        shares=dict(zip(told.class_names, gauge.shares.tolist(), strict=False)),
        most_classes=_MOST_CLASSES,
        records=[*records.items()][::-1],
        episodes=[[*run] for cause, run in runs if cause][::-1],
        trend=trend.lay_out(records, gauge.accuracy) if records else None,
        usual=[*history.thumbnails(REFERENCE).values()],
        pictures={number: history.thumbnails(number) for number in pictured},
    )
