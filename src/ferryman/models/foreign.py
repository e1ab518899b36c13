"""Classifiers that the user brings: scikit-learn estimators, and outputs that have no names."""

from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, cause_of, listed
from ferryman.core.labels import class_name
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.images import ImagesOrEmbeddings


def is_estimator(given: Any) -> bool:
    return hasattr(given, "fit") and hasattr(given, "predict")


def estimator_classes(estimator: Any) -> list[str]:
    classes: Any = getattr(estimator, "classes_", None)
    if np.ndim(classes) != 1:
        raise FerrymanError(
            f"The {type(estimator).__name__} is not a fitted classifier with one label per image. "
            "Fit it on embeddings first."
        )
    return [class_name(label) or str(label) for label in classes]


def estimator_logits(estimator: Any, data: Embeddings) -> np.ndarray:
    """The largest is always that of `predict`, which an SVM's probabilities may contradict."""
    points, rows = data.embeddings, np.arange(len(data))
    try:
        predicted = (estimator.predict(points)[:, None] == estimator.classes_).argmax(axis=1)
        if hasattr(estimator, "predict_proba"):
            logits = np.log(estimator.predict_proba(points).astype(float).clip(1e-38))
        elif hasattr(estimator, "decision_function"):
            logits = estimator.decision_function(points).astype(float).reshape(len(data), -1)
            logits = np.pad(logits, ((0, 0), (1, 0))) if logits.shape[1] == 1 else logits
        else:
            logits = np.zeros((len(data), 0))
    except ValueError as error:
        raise FerrymanError(
            f"The {type(estimator).__name__} cannot classify {data.name} ({cause_of(error)}). "
            "Embed with the encoder that it was fitted on."
        ) from error
    if logits.shape[1] != len(estimator.classes_):
        logits = np.zeros((len(data), len(estimator.classes_)))
    overruled = logits.argmax(axis=1) != predicted
    logits[rows[overruled], predicted[overruled]] = logits[overruled].max(axis=1) + 1e-3
    return logits


def names_for_numbers(
    numbers: list[str], labelled: ImagesOrEmbeddings | None, classifier: str
) -> list[str]:
    """For a classifier that knows its classes only by number."""
    known = [] if labelled is None else classes_of(labelled)
    if labelled is None or set(known) <= set(numbers):
        if not known:
            warn(f"{classifier} does not name its classes, so they are numbered. Give --classes.")
        return numbers
    order = labelled.class_names
    if sorted(map(int, numbers)) != list(range(len(order))):
        if set(known) & set(numbers):
            return numbers
        raise FerrymanError(
            f"{classifier} has {len(numbers):,} classes without names, and {labelled.name} has "
            f"{len(order):,} ({listed(order, 4)}). Give --classes, with a name for each output."
        )
    warn(
        f"{classifier} does not name its classes. Assumed, as in {labelled.name}: "
        f"{listed(order, 12)}. Give --classes if it has another order."
    )
    return [order[int(number)] for number in numbers]


def merged(logits: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Columns of one name become one. Their largest counts, so that no prediction changes."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) == len(names):
        return logits, names
    position = {name: column for column, name in enumerate(distinct)}
    largest = np.full((len(distinct), len(logits)), -np.inf)
    np.maximum.at(largest, [position[name] for name in names], logits.T)
    return largest.T, distinct
