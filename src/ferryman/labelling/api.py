"""What the page can ask for and do when each image gets one class."""

from collections import Counter
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ferryman.core.errors import FerrymanError
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import root_of
from ferryman.data.tables.editing import LabelFile
from ferryman.labelling import actions, saving
from ferryman.labelling.active.learner import LearnerState
from ferryman.labelling.active.zero_shot import ZeroShot
from ferryman.labelling.base_api import BaseApi, Reply
from ferryman.labelling.improving import Improver
from ferryman.labelling.pictures import Pictures
from ferryman.labelling.result import LabelResult
from ferryman.labelling.session import Session
from ferryman.labelling.store import ConflictError, LabelStore

if TYPE_CHECKING:
    from ferryman.encoders.hf_models import Prompts


class PageApi(BaseApi):
    requests = (*BaseApi.requests, "keep", "restore", "grid", "columns", "filter")

    def __init__(
        self, name: str, labels: Path, out: Path, task: saving.Task, overwrite: bool = False
    ) -> None:
        super().__init__(name, labels, out, task.name, overwrite)
        self._task, self.saved = task, saving.SavedModel(out)

    @property
    def session(self) -> Session:
        return self._improver.session

    def prepare(
        self,
        data: ImagesOrEmbeddings,
        images: ImageSet,
        own_labels: dict[str, str],
        classes: list[str],
        groups: str,
        settings: Settings,
    ) -> None:
        fixed = self._task.fixed_classes
        prompts = self._prompts() if classes and not fixed else None
        with self._showing_progress():  # A text model needs the embeddings that it was made for.
            data = self._task.embedded(data, images, may_be_quick=prompts is None)
        check_varied(data)
        self._stage = "Finding neighbours", 0.0
        file = LabelFile(self._labels, data.ids, settings.label_column, root_of(data))
        store = LabelStore(file, data.ids, settings.seed, self._task.name)
        own = {row: own_labels[each] for row, each in enumerate(data.ids) if each in own_labels}
        own_output = data.unrefined.embeddings
        zero_shot = ZeroShot(partial(prompts.cosines, own_output)) if prompts else None
        classes = [*dict.fromkeys([*fixed, *classes])]
        if not actions.start(store, classes, own) and own and not own.keys() & store.labels.keys():
            warn(f"{data.name} has labels of its own, which are not used. Only {file.path} counts.")
        warn(*store.file.warnings)
        learner = self._task.learner(data, groups, store.reserve)
        first = Session(data, store, zero_shot, learner)
        self._improver = Improver(self._task, first, groups, self.closed)
        self.pictures = Pictures(images, data.ids, self._task.drawn)
        self.ready = True

    def _prompts(self) -> "Prompts | None":
        try:
            return self._task.embedder.prompts()
        except FerrymanError as error:  # Labelling works without them.
            warn(f"The class names give no suggestions. {error}")
            return None

    def _state(self, measuring: bool) -> Reply:
        session, task = self.session, self._task
        found, current = session.state(measuring), session.current
        return found | {
            "model": self._standing(current),
            "can_save": task.can_save(current),
            "problem": found["problem"] or self._improver.failure,
            "improving": self._improver.stage,
            "encoder": task.choice and str(task.choice),
        }

    def _standing(self, current: LearnerState) -> str:
        return self.saved.standing(lambda model: self._task.is_current(model, current))

    def picture(self, number: int, **query: str) -> tuple[bytes, str]:
        return self.pictures.jpeg(number, "large" in query), "image/jpeg"

    def keep_fitting(self) -> None:
        self._improver.run(self._saving)

    def result(self) -> LabelResult:
        if self.session.store.file.is_gone:
            self.write_labels()
        current, given = self.session.refit(), self.session.store.labels
        counts = (
            len(self.session.data),
            len(given),
            len(current.held),
            dict(Counter(given.values())),
        )
        out = None if (standing := self._standing(current)) == "none" else self._out
        result = LabelResult(self._labels, *counts, None, None, current.passed_over, out)
        result.encoder = self._task.choice
        result.outdated, result.task = standing == "outdated", self.task
        if current.assessment:
            now = current.assessment.curve[-1]
            result.accuracy, result.interval = now.accuracy, {"low": now.low, "high": now.high}
            result.groups = current.assessment.groups
        return result

    def label(self, changes: list[dict[str, Any]]) -> Reply:
        return {"message": actions.label(self.session.store, self._changes(changes))}

    def keep(self, changes: list[dict[str, Any]], kept: bool = True) -> Reply:
        return {"message": actions.keep(self.session.store, self._changes(changes), kept)}

    def skip(self, rows: list[int] | None = None, skipped: bool = True) -> Reply:
        chosen = None if rows is None else [*map(self.row, rows)]
        return {"message": actions.skip(self.session.store, chosen, skipped)}

    def rename(self, old: str | None = None, new: str | None = None) -> Reply:
        if old in self._task.fixed_classes[:1]:
            raise FerrymanError(f"{old!r} is the class of the good parts, so it keeps its name.")
        return {"message": actions.rename(self.session.store, old, new)}

    def restore(self, wanted: bool) -> Reply:
        return {"message": actions.restore(self.session.store, wanted)}

    def undo(self, number: int, rest: bool = False) -> Reply:
        """`card` is the image to show again, if the action answered for one alone."""
        try:
            action = self.session.store.undo(number, rest)
        except ConflictError as error:
            return {"error": str(error), "conflict": number}
        rows, card = [*action.before], None
        if len(rows) == 1 and self.session.store.is_free(rows[0]):
            self.session.refit()  # Or it would suggest the very label that was undone.
            card = self.session.card(rows[0])
        return {"message": f"Undone: {action.message}", "card": card}

    def write_labels(self) -> Reply:
        """After an edit, the store writes whatever is missing from the disk."""
        with self.session.store.editing():
            return {"message": f"Wrote {self._labels} again"}

    def columns(self) -> Reply:
        return {"columns": self.session.filter.choices}

    def filter(self, column: str | None = None, value: str = "") -> None:
        with self.session.store.lock:
            self.session.filter.choose(column, value)
            self.session.store.mark_changed()  # So that the next images are chosen anew.

    def grid(self, kind: str, page: int = 0, name: str = "", rows: list[int] | None = None) -> Any:
        grids = self._improver.grids
        found = {
            "alike": lambda: grids.alike(page),
            "unknown": lambda: grids.unknown(page),
            "suspects": lambda: grids.suspects(page),
            "kept": lambda: grids.kept(page),
            "labelled": lambda: grids.labelled(page, name),
            "gallery": lambda: grids.gallery(page, name),
            "duplicates": lambda: grids.duplicates(page),
            "picked": lambda: grids.picked(page, [*map(self.row, rows or ())]),
            "unusual": lambda: grids.unusual(page, name),
            "map": grids.map,
        }
        return {"grid": found[kind]()}

    def save(self) -> Reply:
        self._improver.wait_for_best()
        with self._saving:
            self.session.refit()
            self._improver.follow_labels(exact=True)
            saving.save(self.session, self._task, self._out, self._overwrite)
        return {"message": "Saved the model and the predictions"}

    def _changes(self, given: list[dict[str, Any]]) -> list[actions.Change]:
        return [actions.Change(self.row(c["row"]), c["label"], c.get("was")) for c in given]

    def row(self, given: Any) -> int:
        return actions.checked_row(given, len(self.session.data))
