"""What a task provides, and what the verbs give it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.data.sources import Source
from ferryman.data.tables.templates import LabelTemplate
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.network import NetworkSpec
from ferryman.embedding.provenance import open_for
from ferryman.models.model import Model
from ferryman.models.predictor import Predictor
from ferryman.models.predictors import open_predictor
from ferryman.workflows.audit_result import AuditResult
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.jobs.output import Output
from ferryman.workflows.predict_result import PredictResult

if TYPE_CHECKING:
    from ferryman.drift.auditing import AuditOptions
    from ferryman.encoders.encoder import Encoder
    from ferryman.models.export.graph import Exported
    from ferryman.report.next_steps import Commands


@dataclass(frozen=True)
class FitRequest:
    """`others` are the source and the unlabelled images, if given. `options` are a task's own."""

    target: Source
    others: list[Source]
    out: Path
    embedder: Embedder
    groups: str
    options: Mapping[str, Any]


@dataclass(frozen=True)
class ModelRequest:
    """The options that say which model to run, and how."""

    model: NetworkSpec | None
    encoder: Any
    settings: Settings
    image_size: int | None = None
    layer: str = "backbone"


@dataclass(frozen=True)
class PredictRequest:
    """`settings` are those that the user gave. With `ray`, this process has others."""

    source: Source
    output: Output | None
    by: str | None
    maps: Path | None
    zoom: float | None
    overwrite: bool
    ray: str | None
    settings: Settings

    @property
    def out(self) -> Path | None:
        """The CSV file to write."""
        return self.output.file if self.output else None


@dataclass(frozen=True)
class AuditRequest:
    """`commands` gives those that a page suggests, for a target's number and if it has images."""

    sources: list[Source]
    options: "AuditOptions"
    fail_under: float | None
    out: Path | None
    commands: Callable[[int, bool], "Commands"]


class Task(ABC):
    name: ClassVar[str]

    @abstractmethod
    def fit(self, request: FitRequest) -> FitResult: ...

    @abstractmethod
    def predict(self, using: ModelRequest, request: PredictRequest) -> PredictResult: ...

    @abstractmethod
    def audit(self, using: ModelRequest, request: AuditRequest) -> AuditResult: ...

    @abstractmethod
    def reference(self, using: ModelRequest, source: Source) -> ImagesOrEmbeddings:
        """Open a monitor's reference, and refuse one that it could not learn from."""

    @abstractmethod
    def exported(
        self, encoder: "Encoder | None", model: Model | None, format: str, int8: bool
    ) -> "Exported": ...

    def opened(
        self, using: ModelRequest, *sources: Source, like: Any = None
    ) -> list[ImagesOrEmbeddings]:
        """What its predictor takes. They are read `like` other images, or else like the model's."""
        return open_for(using.settings, *sources, model=like or using.model, encoder=using.encoder)

    def predictor(
        self, using: ModelRequest, labelled: ImagesOrEmbeddings | None = None
    ) -> Predictor:
        return open_predictor(
            using.model, using.encoder, using.settings, using.image_size, using.layer, labelled
        )

    def audit_sample(
        self, template: LabelTemplate, source: Embeddings | None, predictor: Predictor, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows to label for an audit, and their sampling weights."""
        raise FerrymanError(
            f"{predictor.name} is for {self.name}, and `select` needs a classifier. To check it on "
            "other images, use `ferryman audit`."
        )
