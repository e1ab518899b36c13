"""Reviewing parts for defects, the most unusual first, each with its heat map."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import counted
from ferryman.core.groups import NONE
from ferryman.core.labels import encode_labels
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.tables.editing import LabelFile
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.active.learner import ActiveLearner, Answers, LearnerState
from ferryman.labelling.active.stopping import Advice
from ferryman.labelling.saving import Task
from ferryman.labelling.session import Session
from ferryman.models.defects.fitting import DefectFitter, HeldOut
from ferryman.models.defects.model import DEFECT, DefectModel
from ferryman.models.defects.patch_store import PatchStore
from ferryman.models.defects.targets import with_normal_class
from ferryman.models.heat_maps import CoarseMap
from ferryman.models.model import Model
from ferryman.report.heat_maps import overlaid

if TYPE_CHECKING:
    from ferryman.encoders.encoder import Encoder

_GOOD_IN_A_ROW, _COLOURED, _GAP = 20, 0.9, 8


@dataclass(frozen=True, kw_only=True)
class Review(LearnerState):
    held_out: HeldOut


class DefectLearner(ActiveLearner):
    """Images without a label count as good, and the most unusual of them comes next."""

    def __init__(self, fitter: DefectFitter, seed: int) -> None:
        super().__init__(fitter.store.means, seed, NONE, [])
        self._fitter, self._labels = fitter, dict[int, str]()
        self.latest = fitter.validated(np.full(len(self.pool), None))

    def update(self, answers: Answers, among: np.ndarray | bool = True) -> Review:
        if (labels := dict(answers.labels)) != self._labels:
            each = np.array([*map(labels.get, range(len(self.pool)))], object)
            self.latest, self._labels = self._fitter.validated(each), labels
        order = self.most_unusual()
        useful = order[self.free(answers, among)[order]].tolist()
        examples = Answers(labels).split([])[0]
        advice = self._advice([*labels.values()], bool(answers.unanswered(len(self.pool)).any()))
        groups = self.latest.groups
        return Review(examples, {}, None, useful, None, advice, 0, 0, groups, held_out=self.latest)

    def most_unusual(self) -> np.ndarray:
        return np.argsort(-self.latest.found.scores, kind="stable")

    def _advice(self, labels: list[str], any_left: bool) -> Advice:
        if not any_left:
            return Advice(True, "No image is left to label.")
        latest = labels[-_GOOD_IN_A_ROW:]
        if n := sum(label != self._fitter.normal for label in latest):
            return Advice(False, f"The latest labels include {counted(n, 'defect')}.")
        if len(latest) < _GOOD_IN_A_ROW:
            return Advice(False, "The most unusual parts come first.")
        return Advice(
            True,
            f"The latest {_GOOD_IN_A_ROW} parts were good. Any defect that is left looks less "
            "unusual than those.",
        )


def normal_for(images: ImageSet, file: LabelFile, given: str | None) -> str:
    """The label file's classes decide once it has some."""
    if file.labels:
        images = images.with_labels(*encode_labels(map(file.labels.get, range(len(images)))))
    return with_normal_class(images, given, bool(file.labels))[1]


class DefectTask(Task):
    name = "defects"

    def __init__(self, embedder: Embedder, normal: str, false_alarms: float | None) -> None:
        super().__init__(embedder)
        self.fixed_classes, self._rate = (normal, DEFECT), false_alarms

    def embedded(
        self, data: ImagesOrEmbeddings, images: ImageSet, may_be_quick: bool
    ) -> Embeddings:
        self._store = PatchStore.of(images.with_columns(data.samples.columns), self.embedder)
        return self._store.means.without_labels()

    def learner(self, data: Embeddings, groups: str, reserve: list[int]) -> DefectLearner:
        seed = self.embedder.settings.seed
        self._fitter = DefectFitter(self._store, self.fixed_classes[0], groups, seed)
        self._learner = DefectLearner(self._fitter, seed)
        return self._learner

    def can_save(self, current: LearnerState) -> bool:
        return True

    def model(self, name: str, session: Session, current: LearnerState) -> tuple[Model, "Encoder"]:
        found = self._fitter.calibrated(name, cast(Review, current).held_out, self._rate)
        return found.model, self._store.encoder

    def is_current(self, model: Model, current: LearnerState) -> bool:
        if not isinstance(model, DefectModel):
            return False
        saved, own = model.detector.arrays(), cast(Review, current).held_out.found.detector.arrays()
        return saved.keys() == own.keys() and all(
            saved[key].shape == own[key].shape and np.allclose(saved[key], own[key], atol=1e-5)
            for key in {"means", "direction"} & own.keys()
        )

    def to_predict(self, data: Embeddings) -> ImageSet:
        return self._store.images

    def drawn(self, row: int, image: Image.Image, large: bool) -> Image.Image:
        """A large image stands beside its map, which would otherwise hide the defect."""
        latest, store = self._learner.latest, self._store
        found = CoarseMap.of(latest.found.patch_scores[row], store.sizes[row], store.tiling)
        level = float(np.quantile(latest.found.scores[~latest.bad], _COLOURED))
        coloured = overlaid(image, found, level)
        if not large:
            return coloured
        beside = image.width < 1.5 * image.height
        corner = (image.width + _GAP, 0) if beside else (0, image.height + _GAP)
        both = Image.new("RGB", (corner[0] + image.width, corner[1] + image.height), "white")
        both.paste(image)
        both.paste(coloured, corner)
        return both
