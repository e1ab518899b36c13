"""Add a batch to the history, or notice that it brings nothing new."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import with_classes_as_in
from ferryman.data.images import ImageSet
from ferryman.data.origin import images_if_any, root_of
from ferryman.data.sources import Opened
from ferryman.data.thumbnails import thumbnails
from ferryman.drift.answers import Answers
from ferryman.drift.causes import EXAMPLES, NO_PIXELS
from ferryman.drift.traits import looks_of
from ferryman.monitoring.alarm import Labels
from ferryman.monitoring.batch import Batch
from ferryman.monitoring.dates import is_before, is_future, now_text, span_of
from ferryman.monitoring.folder import Monitor
from ferryman.monitoring.history import History, open_history
from ferryman.monitoring.labelling import NOVEL, check_labels, labels_of
from ferryman.monitoring.naming import Naming
from ferryman.monitoring.reading import FEWEST, read_batch
from ferryman.monitoring.record import BatchRecord, stalled_record
from ferryman.monitoring.repeats import aliases_of, fresh_rows, keys_of
from ferryman.monitoring.revising import settle
from ferryman.stats.vectors import normalised

_RETRY = timedelta(minutes=30)  # Within this time, the same command again is no new delivery.


def add_batch(
    monitor: Monitor, opened: Opened, label_file: object, naming: Naming, settings: Settings
) -> tuple[BatchRecord, bool]:
    """Its record, and whether it is new. The slow work is done before the history is locked."""
    names, pictured = monitor.description.class_names, isinstance(opened, ImageSet)
    if naming.date and is_future(naming.date):
        raise FerrymanError(f"--date {naming.date} is in the future. Correct it.")
    opened = with_classes_as_in([*names, NOVEL], opened)
    check_labels(opened, names, label_file)
    with open_history(monitor.folder) as history:
        latest = history.latest()  # Two that start together may finish in either order.
    data = monitor.networks.scored(monitor.folder, opened, settings)
    keys, aliases = keys_of(opened, data), aliases_of(data.embeddings)
    labels = labels_of(data, names, label_file)
    origin = str(root) if (root := root_of(opened)) else None
    with open_history(monitor.folder) as history:
        keys = history.as_known(keys, aliases, pictured)
        fresh = fresh_rows(_earlier(history, keys, naming).values(), keys)
    batch, pictures = None, {}
    if len(fresh):
        _check_new(data, fresh, naming, latest)
        some = data.take(fresh)
        images = images_if_any(opened, some.ids, NO_PIXELS)
        batch = replace(_read(monitor, some, images, keys[fresh], naming), origin=origin)
        shown = (image for each in batch.reading.explanations for image in each.examples)
        pictures = thumbnails(images, [*batch.examples, *shown])
    with open_history(monitor.folder, to_write=True) as history:
        batches = _earlier(history, keys, naming)
        new = batch is not None and len(fresh_rows(batches.values(), keys)) > 0
        if batch and new:
            batches[number := history.add(batch, aliases[fresh], pictured, naming.backfill)] = batch
            history.add_thumbnails(number, pictures)
        record, changed = settle(monitor, history, batches, keys, labels)
        if changed or label_file is not None:
            return record, new
        warn(
            f"The images of {data.name} were recorded as {record.name!r} of {record.date}, and "
            "count once."
        )
        if _has_stalled(batches[max(batches)], naming, data.name, origin, history.latest()):
            stall = stalled_record(naming.name or data.name, naming.date or now_text(), record)
            history.add_stall(stall)
            record = replace(stall, name=record.name, date=record.date, n=record.n)
    return record, False


def _has_stalled(
    earlier: Batch, naming: Naming, name: str, origin: str | None, latest: BatchRecord | None
) -> bool:
    """Whether images that are all known are meant to be new, and not a command that is repeated."""
    if naming.date:
        is_late = latest is not None and is_before(naming.date, latest.date)
        return is_before(earlier.date, naming.date) and not is_late
    same = (naming.name or name) == earlier.name or (origin and origin == earlier.origin)
    return not same or datetime.now(UTC) - span_of(earlier.arrived or earlier.date)[1] > _RETRY


def _earlier(history: History, keys: np.ndarray, naming: Naming) -> dict[int, Batch]:
    """The batches that hold some of these images.

    A camera that is still frozen on another day is news, although its frame is not.
    """
    distinct, found = len(np.unique(keys)), {}
    for number, (shared, own) in history.overlaps(keys).items():
        batch = history.batch(number)
        frozen = shared == distinct and (batch.reading.broken_share or distinct < len(keys) / 2)
        if not frozen or (own == distinct and naming.fits(batch)):
            found[number] = batch
    return found


def _check_new(
    data: Embeddings, fresh: np.ndarray, naming: Naming, latest: BatchRecord | None
) -> None:
    if len(fresh) < FEWEST:
        count = f"{len(fresh)} {'new ' * (len(fresh) < len(data))}image{'s' * (len(fresh) > 1)}"
        raise FerrymanError(
            f"{data.name} has only {count}, and a batch needs {FEWEST}. Collect more, and add them "
            "together."
        )
    if latest and naming.date and is_before(naming.date, latest.date) and not naming.backfill:
        raise FerrymanError(
            f"--date {naming.date} is before that of the latest batch, {latest.name!r} of "
            f"{latest.date}. Correct it, or pass --backfill to put the batch in its place."
        )
    if len(fresh) < len(data):
        warn(f"{len(data) - len(fresh):,} images of {data.name} are in earlier batches already.")


def _read(
    monitor: Monitor, data: Embeddings, images: ImageSet | None, keys: np.ndarray, naming: Naming
) -> Batch:
    gauge, usual, names = monitor.gauge, monitor.appearance, monitor.description.class_names
    points, n = normalised(data.embeddings), len(data)
    if monitor.description.classifier == "nearest-mean":
        logits = gauge.nearest_mean_logits(points)
    elif data.logits is None or not set(data.logit_names) <= set(names):
        raise FerrymanError(
            f"{data.name} has no logits for the classes {listed(names, 4)}, and those are what "
            "this monitor watches. Save them with the embeddings, as in the reference."
        )
    else:
        logits = Answers.from_logits(data, names).scores(np.arange(n))
    looks = looks_of(images, usual.side) if images and usual else None
    return Batch(
        naming.name or data.name,
        naming.date or now_text(),
        data.ids,
        keys,
        read_batch(gauge, names, data.ids, points, logits, usual, looks),
        Labels(np.full(n, UNLABELLED), np.ones(n)),
        [data.ids[row] for row in sample_rows(n, EXAMPLES, 0)],
        now_text(),
    )
