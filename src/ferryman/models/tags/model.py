"""The model that gives each image any number of tags."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from ferryman.classifiers.tags import TagFunction
from ferryman.core.tags import NO_TAGS, SEPARATOR
from ferryman.models.model import Arrays
from ferryman.models.predictions import Predictions
from ferryman.models.vector_model import VectorModel

TAGS_FILE = "tags.safetensors"


@dataclass(frozen=True, eq=False, repr=False)
class TagModel(VectorModel):
    """`held_out` has the logits of each image of the `record`, from a fit without its group."""

    task: ClassVar[str] = "tags"
    classifier: TagFunction
    thresholds: np.ndarray
    held_out: np.ndarray

    def __repr__(self) -> str:
        return f"Model({self.name!r}, {len(self.classes):,} tags)"

    @property
    def width(self) -> int:
        return len(self.classifier.centre)

    def _on_vectors(self, ids: list[str], vectors: np.ndarray) -> Predictions:
        return tagged(ids, self.classifier.logits(vectors), self.classes, self.thresholds)

    def _stored(self) -> tuple[dict[str, Any], dict[str, Arrays]]:
        stated = dict(zip(self.classes, self.thresholds.tolist(), strict=True))
        return {"thresholds": stated}, {
            TAGS_FILE: vars(self.classifier) | {"held_out": self.held_out}
        }

    @staticmethod
    def _own_fields(stated: Mapping[str, Any], read: Callable[[str], Arrays]) -> dict[str, Any]:
        arrays, names = read(TAGS_FILE), stated["class_names"]
        if len(names) != len(arrays["offsets"]):
            raise ValueError("they differ in their number of tags")
        thresholds = np.array([stated["thresholds"][name] for name in names], float)
        return {
            "held_out": arrays.pop("held_out"),
            "classifier": TagFunction(**arrays),
            "thresholds": thresholds,
        }


def tagged(
    ids: list[str], logits: np.ndarray, names: list[str], thresholds: np.ndarray
) -> Predictions:
    probabilities = scipy.special.expit(logits.astype(float))
    return tagged_by(ids, probabilities, names, probabilities > thresholds)


def tagged_by(
    ids: list[str], probabilities: np.ndarray, names: list[str], given: np.ndarray
) -> Predictions:
    """The confidence is the probability of the least certain of an image's decisions."""
    tags = [[names[column] for column in np.flatnonzero(row)] for row in given]
    labels = [SEPARATOR.join(each) or NO_TAGS for each in tags]
    confidence = np.where(given, probabilities, 1 - probabilities).min(axis=1)
    return Predictions(ids, labels, confidence, probabilities, names, tags=tags)
