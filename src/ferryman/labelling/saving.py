"""What a session is for, and how its model is stored with a prediction for every image."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from PIL import Image

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.labels import encode_labels
from ferryman.core.warnings import collecting
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.active.learner import ActiveLearner, LearnerState
from ferryman.labelling.session import Session
from ferryman.models.model import Model
from ferryman.models.prediction_files import claim_predictions, keep_corrections
from ferryman.models.stored import MODEL_FILE, claim_model, read_model, save_model
from ferryman.training.refining.choice import EncoderChoice
from ferryman.workflows.predict import predict

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

PREDICTIONS_FILE = "predictions.csv"


class Task(ABC):
    """`fixed_classes` are there from the start, and the first of them keeps its name."""

    name: str
    fixed_classes: tuple[str, ...] = ()
    is_provisional = False  # Whether its embeddings are quick ones, of which no model is saved.
    choice: EncoderChoice | None = None

    def __init__(self, embedder: Embedder) -> None:
        self.embedder = embedder

    @abstractmethod
    def embedded(
        self, data: ImagesOrEmbeddings, images: ImageSet, may_be_quick: bool
    ) -> Embeddings: ...

    def prepare_best(self) -> None:  # noqa: B027
        """Do the slow work that quick embeddings put off."""

    def better(self, session: Session, exact: bool = False) -> Embeddings | None:
        """Embeddings that suit the labels better, if any. `embedder` is then theirs.

        Unless it must be `exact`, it looks again only once the labels have grown by much.
        """
        return None

    @abstractmethod
    def learner(self, data: Embeddings, groups: str, reserve: list[int]) -> ActiveLearner: ...

    @abstractmethod
    def can_save(self, current: LearnerState) -> bool: ...

    @abstractmethod
    def model(
        self, name: str, session: Session, current: LearnerState
    ) -> tuple[Model, "Encoder | None"]: ...

    @abstractmethod
    def is_current(self, model: Model, current: LearnerState) -> bool: ...

    def to_predict(self, data: Embeddings) -> ImagesOrEmbeddings:
        return replace(data, logits=None)

    def drawn(self, row: int, image: Image.Image, large: bool) -> Image.Image:
        """An image as the page shows it."""
        return image


def claim(out: Path, overwrite: bool, inputs: Iterable[object] = ()) -> None:
    claim_model(out, overwrite, inputs)
    if out.exists():
        claim_predictions(out / PREDICTIONS_FILE, overwrite, inputs)


def save(session: Session, task: Task, out: Path, overwrite: bool) -> None:
    current, data = session.refit(), session.data
    model, encoder = task.model(str(out), session, current)
    claim(out, overwrite)  # Again, since a session is long.
    keep_corrections(out / PREDICTIONS_FILE)
    save_model(model, out, encoder, [PREDICTIONS_FILE])
    labels, names = encode_labels(map((current.training | current.held).get, range(len(data))))
    labelled = task.to_predict(data).with_labels(labels, names)
    with collecting():  # That the model was fitted on some of the labels is no news here.
        predict(labelled, model=out, out=out / PREDICTIONS_FILE, quiet=True)


class SavedModel:
    """What the folder `out` holds, judged by its files, which also outlast a restart."""

    def __init__(self, out: Path) -> None:
        self._out, self._changed = out, 0
        self._model: Model | None = None

    def standing(
        self, is_current: Callable[[Model], bool]
    ) -> Literal["none", "outdated", "current"]:
        model = None
        with suppress(OSError, FerrymanError):
            if (changed := (self._out / MODEL_FILE).stat().st_mtime_ns) != self._changed:
                self._model, self._changed = read_model(self._out), changed
            model = self._model
        if model is None:
            return "none"
        return "current" if is_current(model) else "outdated"
