"""A fitted scikit-learn classifier as a source of logits."""

from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.labels import class_name


def is_estimator(given: Any) -> bool:
    return hasattr(given, "fit") and hasattr(given, "predict")


def estimator_classes(estimator: Any) -> list[str]:
    classes: Any = getattr(estimator, "classes_", None)
    if np.ndim(classes) != 1:
        raise FerrymanError(
            f"The {type(estimator).__name__} is not a fitted classifier with one label an image. "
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
