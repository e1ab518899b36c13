"""Label or remove a recorded batch, and judge the later ones again."""

from typing import cast

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.labels import UNLABELLED
from ferryman.core.samples import Samples
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import with_classes_as_in
from ferryman.data.sources import Source, open_sources
from ferryman.monitoring.alarm import Labels, step
from ferryman.monitoring.batch import Batch
from ferryman.monitoring.folder import Monitor
from ferryman.monitoring.history import History, open_history
from ferryman.monitoring.labelling import NOVEL, check_labels, labels_of, usable_labels, with_labels
from ferryman.monitoring.naming import Naming, one_batch
from ferryman.monitoring.record import BatchRecord, record_of


def remove_batch(monitor: Monitor, naming: Naming) -> tuple[BatchRecord, bool]:
    """Its record, and whether the monitor raises an alert afterwards."""
    with open_history(monitor.folder, to_write=True) as history:
        stalls = {n: record for n, (record, _) in history.stalls().items() if naming.fits(record)}
        records = history.records()
        if stalls and not any(map(naming.fits, records.values())):
            for number in stalls:
                history.remove_stall(number)
            removed = stalls[number]
        else:
            removed = records[number := one_batch(monitor, records, naming, "")]
            history.remove(number)
            if later := [*records][[*records].index(number) + 1 :]:
                _replay(monitor, history, later[:1])
        return removed, bool((standing := history.standing()) and standing.alert)


def add_labels(
    monitor: Monitor, label_file: object, naming: Naming, settings: Settings
) -> BatchRecord:
    """To the batch that `naming` picks, whose images need not exist any more."""
    names = monitor.description.class_names
    with open_history(monitor.folder, to_write=True) as history:
        batch = history.batch(
            number := one_batch(monitor, history.records(), naming, ", or its images")
        )
        n = len(batch.ids)
        bare = Embeddings(
            np.zeros((n, 1)), Samples.of(np.full(n, UNLABELLED), [], batch.ids), name=batch.name
        )
        (data,) = open_sources(Settings(settings.label_column), Source(bare, label_file))
        data = with_classes_as_in([*names, NOVEL], data)
        check_labels(data, names, label_file)
        labels = labels_of(bare.with_labels(data.labels, data.class_names), names, label_file)
        return settle(monitor, history, {number: batch}, batch.keys, labels)[0]


def settle(
    monitor: Monitor, history: History, batches: dict[int, Batch], keys: np.ndarray, labels: Labels
) -> tuple[BatchRecord, bool]:
    """Give these batches the labels, and go through the history from there.

    Returns the last one's record, and whether anything has changed.
    """
    changed = [number for number in batches if history.record(number) is None]
    for number, batch in batches.items():
        labelled = with_labels(batch, keys, labels)
        if not np.array_equal(labelled.labels.classes, batch.labels.classes):
            history.replace(number, labelled)
            changed.append(number)
            if usable_labels(labelled) is None:
                warn(
                    f"The labelled images of {batch.name} differ from its others more than a "
                    "random sample would. They are kept, but not used. Label a random sample."
                )
    if changed:
        _replay(monitor, history, changed)
    return cast(BatchRecord, history.record(max(batches))), bool(changed)


def _replay(monitor: Monitor, history: History, changed: list[int]) -> None:
    gauge, told = monitor.gauge, monitor.description
    state, numbers = history.onwards(changed)
    for number in numbers:
        batch, before = history.batch(number), history.record(number)
        state, outcome = step(gauge, told.tolerance, state, batch.reading, usable_labels(batch))
        alerted = before is not None and before.alerted
        record = record_of(batch, outcome, alerted, told.class_names, gauge.accuracy)
        history.settle(number, record, state)
