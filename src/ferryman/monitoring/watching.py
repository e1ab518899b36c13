"""What a monitor does with a batch, which depends on the task of its model."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.groups import Groups
from ferryman.core.labels import relabel
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of, with_classes_as_in
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.judge import JudgeChoice
from ferryman.drift.labelled_sample import fair_sample
from ferryman.drift.performance import Performance
from ferryman.models.predictor import Predictor
from ferryman.monitoring.alerts import State
from ferryman.monitoring.batches import Batch, BatchRecord, Findings, Labels
from ferryman.monitoring.kept_networks import KeptNetworks


@dataclass(frozen=True)
class Description:
    """What a monitor watches. `classifier` is `model`, `logits` or `nearest-mean`."""

    classifier: str
    classifier_name: str
    reference: str
    n: int
    class_names: list[str]
    image_size: int | None
    tolerance: float


@dataclass(frozen=True)
class Start:
    """What a monitor learns from. `groups` and `judge` are the options of those names."""

    folder: Path
    description: Description
    networks: KeptNetworks
    data: Embeddings
    images: ImageSet | None
    predictor: Predictor
    groups: str
    judge: JudgeChoice
    seed: int


Learnt: TypeAlias = "tuple[Monitor, Groups | None, list[str]]"  # With the ids of typical images.
NOVEL = "novel"


@dataclass(frozen=True)
class Monitor(ABC):
    """`measure` names the figure that it follows from batch to batch."""

    task: ClassVar[str]
    measure: ClassVar[str]
    folder: Path
    description: Description
    networks: KeptNetworks

    @classmethod
    @abstractmethod
    def start(cls, given: Start) -> Learnt: ...

    @staticmethod
    @abstractmethod
    def own_fields(document: Mapping[str, Any], arrays: Mapping[str, Any]) -> tuple[Any, ...]:
        """The reverse of `to_stored`."""

    @property
    @abstractmethod
    def level(self) -> float:
        """That figure on the reference."""

    @property
    def accuracy(self) -> float | None:
        return None if self.measure == "pass rate" else self.level

    @property
    def performance(self) -> Performance | None:
        """What it takes to read a batch of layout 1."""
        return None

    @property
    @abstractmethod
    def proportions(self) -> dict[str, float]:
        """Of the classes in the reference."""

    def checked(self, data: ImagesOrEmbeddings, label_file: object) -> ImagesOrEmbeddings:
        """Refuse unknown labels, since a typing error must not count as the model's error."""
        names = self.description.class_names
        data = with_classes_as_in([*names, NOVEL], data)
        if unknown := [name for name in classes_of(data) if name not in (*names, NOVEL)]:
            place = (
                label_file
                if isinstance(label_file, str)
                else getattr(label_file, "name", data.name)
            )
            raise FerrymanError(
                f"{place} has the labels {listed(unknown)}, which the monitor does not know. Its "
                f"classes are {listed(names)}. Correct the labels, use the label {NOVEL!r} for "
                "images of a new class, or pass --ignore-labels."
            )
        return data

    def labels_of(self, data: Embeddings, label_file: object) -> Labels:
        """The labels that were not chosen for training. Novel images form one further class."""
        sample = fair_sample(data, label_file, None)
        warn(*sample.warnings)
        classes = relabel(
            sample.data.labels,
            data.class_names,
            [*dict.fromkeys([*self.description.class_names, NOVEL])],
        )
        return Labels(classes, sample.weights)

    def usable_labels(self, batch: Batch) -> Labels | None:
        return batch.usable_labels()

    @abstractmethod
    def findings(
        self, data: Embeddings, images: ImageSet | None, settings: Settings
    ) -> Findings: ...

    @abstractmethod
    def step(self, state: State, batch: Batch, alerted: bool) -> tuple[State, BatchRecord]:
        """Continue the sequential tests. `alerted` is whether the batch has raised an alert."""

    @abstractmethod
    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """What it adds to monitor.json, and its arrays."""
