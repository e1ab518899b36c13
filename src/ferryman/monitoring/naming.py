"""Which batch the user means."""

from dataclasses import dataclass

from ferryman.core.errors import FerrymanError, listed
from ferryman.monitoring.batch import Batch
from ferryman.monitoring.dates import is_before
from ferryman.monitoring.folder import Monitor
from ferryman.monitoring.record import BatchRecord


@dataclass(frozen=True)
class Naming:
    """What the user said of a batch. With `backfill` it may be older than the latest."""

    name: str | None
    date: str | None
    backfill: bool = False

    def fits(self, batch: Batch | BatchRecord) -> bool:
        dates = self.date or batch.date, batch.date
        apart = (is_before(*dates) or is_before(*dates[::-1])) and not dates[1].startswith(dates[0])
        return self.name in (None, batch.name) and not apart


def one_batch(monitor: Monitor, records: dict[int, BatchRecord], naming: Naming, other: str) -> int:
    fitting = [number for number, record in records.items() if naming.fits(record)]
    if len(fitting) != 1:
        shown = [records[number] for number in fitting or records][::-1]
        raise FerrymanError(
            f"{len(fitting):,} batches of {monitor.folder} fit that name and --date. Give those of "
            f"one{other}. The latest are "
            f"{listed((f'{each.name} of {each.date}' for each in shown), 5) or 'none'}."
        )
    return fitting[0]
