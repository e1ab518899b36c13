"""Change a monitor's history: add a batch, add its labels, or remove it.

Each change replays the sequential tests from the earliest batch that it touches.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import cast

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, counted, listed
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import Samples, sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_if_any, root_of
from ferryman.data.resizing import thumbnails
from ferryman.data.sources import Source, open_sources
from ferryman.drift.causes import EXAMPLES, NO_PIXELS
from ferryman.drift.performance import FEWEST
from ferryman.monitoring.batches import (
    Batch,
    BatchRecord,
    Findings,
    Labels,
    stalled_record,
)
from ferryman.monitoring.dates import is_before, is_future, now_text, span_of
from ferryman.monitoring.history import History, open_history
from ferryman.monitoring.repeats import aliases_of, fresh_rows, keys_of
from ferryman.monitoring.watching import Monitor

_RETRY = timedelta(minutes=30)  # Within this time, the same command again is not a new delivery.


@dataclass(frozen=True)
class BatchName:
    """The name and date that the user gave. With `backfill` it may be older than the latest."""

    name: str | None
    date: str | None
    backfill: bool = False

    def fits(self, batch: Batch | BatchRecord) -> bool:
        dates = self.date or batch.date, batch.date
        apart = (is_before(*dates) or is_before(*dates[::-1])) and not dates[1].startswith(dates[0])
        return self.name in (None, batch.name) and not apart


def add_batch(
    monitor: Monitor,
    opened: ImagesOrEmbeddings,
    label_file: object,
    given: BatchName,
    settings: Settings,
) -> tuple[BatchRecord, bool]:
    """Return its record, and whether it is new. The slow work is done before any lock is taken."""
    pictured = isinstance(opened, ImageSet)
    if given.date and is_future(given.date):
        raise FerrymanError(f"--date {given.date} is in the future. Correct it.")
    opened = monitor.checked(opened, label_file)
    with open_history(monitor.folder) as history:
        latest = history.latest()  # Two that start together may finish in either order.
    data = monitor.networks.scored(monitor.folder, opened, settings)
    keys, aliases = keys_of(opened, data), aliases_of(data.embeddings)
    labels = monitor.labels_of(data, label_file)
    origin = str(root) if (root := root_of(opened)) else None
    with open_history(monitor.folder) as history:
        keys = history.as_known(keys, aliases, pictured)
        fresh = fresh_rows(_earlier(monitor, history, keys, given).values(), keys)
    batch, pictures = None, {}
    if len(fresh):
        _check_new(data, fresh, given, latest)
        some = data.take(fresh)
        images = images_if_any(opened, some.ids, NO_PIXELS)
        found = monitor.findings(some, images, settings)
        batch = _new_batch(some, found, keys[fresh], given, origin)
        shown = (image for each in batch.findings.explanations for image in each.examples)
        pictures = thumbnails(images, [*batch.examples, *shown])
    with open_history(monitor.folder, to_write=True) as history:
        batches = _earlier(monitor, history, keys, given)
        new = batch is not None and len(fresh_rows(batches.values(), keys)) > 0
        if batch and new:
            batches[number := history.add(batch, aliases[fresh], pictured, given.backfill)] = batch
            history.add_thumbnails(number, pictures)
        record, changed = _apply_labels(monitor, history, batches, keys, labels)
        if changed or label_file is not None:
            return record, new
        warn(
            f"The images of {data.name} were already recorded in the batch {record.name!r} of "
            f"{record.date}, and count once."
        )
        if _has_stalled(batches[max(batches)], given, data.name, origin, history.latest()):
            stall = stalled_record(given.name or data.name, given.date or now_text(), record)
            history.add_stall(stall)
            record = replace(stall, name=record.name, date=record.date, n=record.n)
    return record, False


def add_labels(
    monitor: Monitor, label_file: object, given: BatchName, settings: Settings
) -> BatchRecord:
    """Add labels to a recorded batch, whose images need not exist any more."""
    with open_history(monitor.folder, to_write=True) as history:
        number = _one_batch(monitor, history.records(), given, ", or give its images")
        batch = history.batch(number, monitor.performance)
        n = len(batch.ids)
        bare = Embeddings(
            np.zeros((n, 1)), Samples.of(np.full(n, UNLABELLED), [], batch.ids), name=batch.name
        )
        source = Source(bare, label_file, for_tags=monitor.task == "tags")
        data = monitor.checked(open_sources(Settings(settings.label_column), source)[0], label_file)
        labels = monitor.labels_of(replace(bare, samples=data.samples), label_file)
        return _apply_labels(monitor, history, {number: batch}, batch.keys, labels)[0]


def remove_batch(monitor: Monitor, given: BatchName) -> tuple[BatchRecord, bool]:
    """Return its record, and whether the monitor raises an alert afterwards."""
    with open_history(monitor.folder, to_write=True) as history:
        stalls = {n: record for n, (record, _) in history.stalls().items() if given.fits(record)}
        records = history.records()
        if stalls and not any(map(given.fits, records.values())):
            for number in stalls:
                history.remove_stall(number)
            removed = stalls[number]
        else:
            removed = records[number := _one_batch(monitor, records, given, "")]
            history.remove(number)
            if later := [*records][[*records].index(number) + 1 :]:
                _replay(monitor, history, later[:1])
        return removed, bool((standing := history.standing()) and standing.alert)


def _new_batch(
    data: Embeddings, findings: Findings, keys: np.ndarray, given: BatchName, origin: str | None
) -> Batch:
    examples = [data.ids[row] for row in sample_rows(len(data), EXAMPLES, 0)]
    name, date = given.name or data.name, given.date or now_text()
    labels = Labels(np.full(findings.predicted.shape, UNLABELLED), np.ones(len(data)))
    return Batch(name, date, data.ids, keys, findings, labels, examples, now_text(), origin)


def _apply_labels(
    monitor: Monitor, history: History, batches: dict[int, Batch], keys: np.ndarray, labels: Labels
) -> tuple[BatchRecord, bool]:
    """Label these batches and replay. Return the last one's record, and whether any changed."""
    changed = [number for number in batches if history.record(number) is None]
    for number, batch in batches.items():
        labelled = batch.with_labels(keys, labels)
        if not np.array_equal(labelled.labels.classes, batch.labels.classes):
            history.replace(number, labelled)
            changed.append(number)
            if monitor.usable_labels(labelled) is None:
                warn(
                    f"The labelled images of {batch.name} differ from its other images more than a "
                    "random sample would. The labels are kept, but not used. Label a random sample."
                )
    if changed:
        _replay(monitor, history, changed)
    return cast(BatchRecord, history.record(max(batches))), bool(changed)


def _replay(monitor: Monitor, history: History, changed: list[int]) -> None:
    state, numbers = history.onwards(changed)
    for number in numbers:
        batch, before = history.batch(number, monitor.performance), history.record(number)
        state, record = monitor.step(state, batch, before is not None and before.alerted)
        history.set_record(number, record, state)


def _one_batch(
    monitor: Monitor, records: dict[int, BatchRecord], given: BatchName, otherwise: str
) -> int:
    fitting = [number for number, record in records.items() if given.fits(record)]
    if len(fitting) != 1:
        shown = [records[number] for number in fitting or records][::-1]
        raise FerrymanError(
            f"{len(fitting):,} batches of {monitor.folder} have that name and --date. Give the "
            f"name and date of exactly one{otherwise}. The latest batches are: "
            f"{listed((f'{each.name} of {each.date}' for each in shown), 5) or 'none'}."
        )
    return fitting[0]


def _has_stalled(
    earlier: Batch, given: BatchName, name: str, origin: str | None, latest: BatchRecord | None
) -> bool:
    """Whether images that are all known were meant as a new batch, and are not a retry."""
    if given.date:
        is_late = latest is not None and is_before(given.date, latest.date)
        return is_before(earlier.date, given.date) and not is_late
    same = (given.name or name) == earlier.name or (origin and origin == earlier.origin)
    return not same or datetime.now(UTC) - span_of(earlier.arrived or earlier.date)[1] > _RETRY


def _earlier(
    monitor: Monitor, history: History, keys: np.ndarray, given: BatchName
) -> dict[int, Batch]:
    """The batches that hold some of these images.

    A camera that is still frozen on another day sends a new batch, although its frame is old.
    """
    distinct, found = len(np.unique(keys)), {}
    for number, (shared, own) in history.overlaps(keys).items():
        batch = history.batch(number, monitor.performance)
        frozen = shared == distinct and (batch.findings.broken_fraction or distinct < len(keys) / 2)
        if not frozen or (own == distinct and given.fits(batch)):
            found[number] = batch
    return found


def _check_new(
    data: Embeddings, fresh: np.ndarray, given: BatchName, latest: BatchRecord | None
) -> None:
    if len(fresh) < FEWEST:
        count = counted(len(fresh), "new image" if len(fresh) < len(data) else "image")
        raise FerrymanError(
            f"{data.name} has only {count}, and a batch needs at least {FEWEST}. Collect more, and "
            "add them together."
        )
    if latest and given.date and is_before(given.date, latest.date) and not given.backfill:
        raise FerrymanError(
            f"--date {given.date} is before the date of the latest batch, {latest.name!r} of "
            f"{latest.date}. Correct it, or pass --backfill to insert the batch at that date."
        )
    if old := len(data) - len(fresh):
        warn(
            f"{data.name} has {counted(old, 'image')} from earlier batches, which count only once."
        )
