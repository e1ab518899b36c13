"""Run a classifier over a set of any size, and score it against the labels that the set has."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, compress
from pathlib import Path

import numpy as np

from ferryman.core.embeddings import EXACT_ENGINE
from ferryman.core.errors import counted, listed
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.groups.rules import Rule
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.models.group_shares import GroupShares, group_table, shares_by_group
from ferryman.models.prediction_files import (
    COLUMNS,
    DEFECT_COLUMNS,
    OPTIONAL_COLUMNS,
    prediction_rows,
)
from ferryman.models.predictions import Predictions
from ferryman.models.predictor import Batch, Predictor
from ferryman.stats.intervals import Rate, wilson

MOST_PROBABILITIES_KEPT = 20_000_000


@dataclass(frozen=True)
class Scored:
    """`accuracy` and its `interval` rest on `n_scored` labels, and `recall` on each class's."""

    predictions: Predictions
    engine: str
    accuracy: float | None
    interval: dict[str, float] | None
    n_scored: int
    recall: dict[str, Rate]


def predict_all(
    predictor: Predictor,
    data: ImagesOrEmbeddings,
    batches: Iterator[Batch],
    out: Path | None,
    is_stored: bool,
) -> Scored:
    """The rows are written to `out` batch by batch. With `is_stored`, fewer are kept in memory."""
    first = next(batches)
    classes, parts = first.predictions.classes, []
    scorer = _Scorer(predictor.with_own_classes(data, classes), classes)
    names_engine = predictor.embedder.settings.fast or first.engine != EXACT_ENGINE
    present = first.predictions.review is not None, scorer.active, names_engine
    columns = COLUMNS if first.predictions.scores is None else DEFECT_COLUMNS
    header = [*columns, *compress(OPTIONAL_COLUMNS, present)]
    too_many = is_stored and len(data) * len(classes) > MOST_PROBABILITIES_KEPT
    with prediction_rows(out, header) if out else nullcontext(None) as write:
        for batch in chain([first], batches):
            found = batch.predictions
            more = [scorer.true_labels(batch)] if scorer.active else []
            if write:
                more += [[batch.engine] * len(found)] * names_engine
                write(zip(*_columns(found), *more, strict=True))
            parts.append(replace(found, probabilities=None) if too_many else found)
    return Scored(Predictions._joined(parts), first.engine, *scorer.accuracy(), scorer.recall())


def _columns(found: Predictions) -> list[list]:
    if found.scores is not None:
        boxes = [json.dumps(each) if each else "" for each in found.boxes or ()]
        return [found.ids, found.labels, found.scores.round(6).tolist(), boxes]
    flags = [
        np.where(each, "true", "false").tolist()
        for each in (found.novel, found.review)
        if each is not None
    ]
    confidence = np.asarray(found.confidence).round(6).tolist()
    return [found.ids, found.labels, confidence, *(flags or [[""] * len(found)])]


def predict_by_group(
    predictor: Predictor,
    data: ImagesOrEmbeddings,
    batches: Iterator[Batch],
    rule: Rule,
    out: Path | None,
    seed: int,
) -> tuple[Scored, list[GroupShares]]:
    """As `predict_all`, but `out` gets one row per group."""
    scored = predict_all(predictor, data, batches, None, False)
    if not predictor.confusion and scored.predictions.scores is None:
        warn(
            f"The errors of {predictor.name} are not known, so the shares are those of its "
            "predictions, and their intervals do not allow for errors. A model from `fit` with "
            "enough labels of at most 100 classes knows its errors."
        )
    groups = rule.groups(data.samples)
    if len(scored.predictions) < len(data):  # Some were unreadable.
        row_of = {image_id: row for row, image_id in enumerate(data.ids)}
        groups = groups.take(np.array([row_of[each] for each in scored.predictions.ids]))
    shares = shares_by_group(scored.predictions, groups, predictor.confusion, seed)
    if out:
        table = group_table(shares, rule.text if rule.text in data.samples.columns else "group")
        with prediction_rows(out, next(table)) as write:
            write(table)
    return scored, shares


class _Scorer:
    """Labels that share no class with the classifier are taken to be about something else."""

    def __init__(self, data: ImagesOrEmbeddings, classes: list[str]) -> None:
        named, names = classes_of(data), [*data.class_names, ""]
        self.active = bool(set(named) & set(classes))
        if named and not self.active:
            warn(
                f"The labels of {data.name} ({listed(named, 4)}) name none of the model's classes, "
                "so no accuracy is given."
            )
        self._name = data.name
        self._rest = zip(data.ids, (names[label] for label in data.labels), strict=True)
        self._right: dict[str, list[bool]] = defaultdict(list)
        self._fitted = 0

    def true_labels(self, batch: Batch) -> list[str]:
        """Return them, and count them. Batches come in order, but without unreadable images."""
        found = batch.predictions
        truth = [next(name for its, name in self._rest if its == each) for each in found.ids]
        fitted = [False] * len(truth) if batch.fitted is None else batch.fitted
        for true, said, seen in zip(truth, found.labels, fitted, strict=True):
            if true and seen:
                self._fitted += 1
            elif true:
                self._right[true].append(true == said)
        return truth

    def accuracy(self) -> tuple[float | None, dict[str, float] | None, int]:
        """The accuracy, its interval, and the number of labels that it rests on."""
        if fitted := self._fitted:
            warn(
                f"The model was fitted on {counted(fitted, 'labelled image')} of {self._name}. "
                "The accuracy counts only the other images."
            )
        if not (n := sum(map(len, self._right.values()))):
            return None, None, 0
        low, high = wilson(accuracy := sum(map(sum, self._right.values())) / n, n)
        return accuracy, {"low": low, "high": high}, n

    def recall(self) -> dict[str, Rate]:
        return {name: Rate.of(np.array(right)) for name, right in sorted(self._right.items())}
