"""What a monitor does with a batch, which depends on the task of its model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from ferryman.core.embeddings import Embeddings
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.performance import Performance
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
class Monitor(ABC):
    """`measure` names the figure that it follows from batch to batch."""

    measure: ClassVar[str]
    folder: Path
    description: Description
    networks: KeptNetworks

    @property
    @abstractmethod
    def level(self) -> float:
        """That figure on the reference."""

    @property
    def accuracy(self) -> float | None:
        return self.level if self.measure == "accuracy" else None

    @property
    def performance(self) -> Performance | None:
        """What it takes to read a batch of layout 1."""
        return None

    @property
    @abstractmethod
    def proportions(self) -> dict[str, float]:
        """Of the classes in the reference."""

    def with_own_classes(self, data: ImagesOrEmbeddings) -> ImagesOrEmbeddings:
        return data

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
