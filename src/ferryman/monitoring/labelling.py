"""A batch's labels, which may come long after it."""

from dataclasses import replace

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import UNLABELLED, relabel
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.sources import Opened
from ferryman.drift.labelled_sample import fair_sample
from ferryman.monitoring.alarm import Labels
from ferryman.monitoring.batch import Batch
from ferryman.stats.sampling_design import looks_random

NOVEL = "novel"


def check_labels(data: Opened, names: list[str], given: object) -> None:
    """A typo must not count as an error of the classifier's."""
    if unknown := [name for name in classes_of(data) if name not in (*names, NOVEL)]:
        place = given if isinstance(given, str) else getattr(given, "name", data.name)
        raise FerrymanError(
            f"{place} has the labels {listed(unknown)}, which the monitor does not know. Its "
            f"classes are {listed(names)}. Correct them, label a new class {NOVEL!r}, or pass "
            "--ignore-labels."
        )


def labels_of(data: Embeddings, names: list[str], given: object) -> Labels:
    """Without those that were chosen for training. A novel image is of one further class."""
    sample = fair_sample(data, given, None)
    warn(*sample.warnings)
    classes = relabel(sample.data.labels, data.class_names, [*dict.fromkeys([*names, NOVEL])])
    return Labels(classes, np.ones(len(data)) if sample.weights is None else sample.weights)


def with_labels(batch: Batch, keys: np.ndarray, labels: Labels) -> Batch:
    """`labels` go with `keys`, and overrule those that the batch has."""
    rows = {key: row for row, key in enumerate(keys.tolist()) if labels.classes[row] != UNLABELLED}
    found = np.array([rows.get(key, -1) for key in batch.keys.tolist()])
    merged = (
        np.where(found >= 0, new[found], old)
        for new, old in zip(vars(labels).values(), vars(batch.labels).values(), strict=True)
    )
    return replace(batch, labels=Labels(*merged))


def usable_labels(batch: Batch) -> Labels | None:
    """Labels from complaints or from the least sure images do not speak for the rest."""
    labels, reading = batch.labels, batch.reading
    rows = np.flatnonzero(labels.classes != UNLABELLED)
    if len(rows) in (0, len(batch.ids)):
        return labels if len(rows) else None
    fair = looks_random(rows, labels.weights[rows], [reading.errors], reading.predicted)
    return labels if fair else None
