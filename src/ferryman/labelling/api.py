"""What the page can ask for and do. It also answers before the images are embedded."""

import io
import threading
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import watched
from ferryman.core.settings import Settings
from ferryman.core.warnings import collected, warn
from ferryman.data.checks import check_varied
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import root_of
from ferryman.data.tables.editing import LabelFile
from ferryman.labelling import actions, saving
from ferryman.labelling.active.zero_shot import ZeroShot
from ferryman.labelling.grids import Grids
from ferryman.labelling.session import Session
from ferryman.labelling.store import ConflictError, LabelStore

_SIDES = {False: 192, True: 1_200}
Reply = dict[str, Any]


class Pictures:
    def __init__(self, images: ImageSet, ids: list[str], task: saving.Task) -> None:
        self._task = task
        row_of = {each: row for row, each in enumerate(images.ids)}
        self._images, self._rows = images, [row_of[each] for each in ids]
        self._reading = threading.Lock()  # An archive has one position.

    def jpeg(self, row: int, large: bool) -> bytes:
        with self._reading:
            raw = self._images._to_decode(self._rows[row])
        side, file = _SIDES[large], io.BytesIO()
        image = decode(raw, side).copy()
        image.thumbnail((side, side))
        self._task.drawn(row, image, large).save(file, "JPEG", quality=92, subsampling=0)
        return file.getvalue()


class PageApi:
    """Until it is `ready` it has only its `state`. An action answers with its `message`."""

    def __init__(
        self, name: str, labels: Path, out: Path, task: saving.Task, overwrite: bool = False
    ) -> None:
        self._overwrite = overwrite
        self._paths = {"data": name, "labels": str(labels), "out": str(out), "task": task.name}
        self._labels, self._out, self._task = labels, out, task
        self._warnings, self._stage = collected(), ("Loading the encoder", 0.0)
        self._saving, self.closed = threading.Lock(), threading.Event()
        self.ready, self.saved = False, saving.SavedModel(out, task)

    def prepare(
        self,
        data: ImagesOrEmbeddings,
        images: ImageSet,
        own_labels: dict[str, str],
        classes: list[str],
        groups: str,
        settings: Settings,
    ) -> None:
        with watched(lambda *stage: setattr(self, "_stage", stage)):
            data = self._task.embedded(data, images)
        check_varied(data)
        self._stage = "Finding neighbours", 0.0
        file = LabelFile(self._labels, data.ids, settings.label_column, root_of(data))
        store = LabelStore(file, data.ids, settings.seed, self._task.name)
        fixed = self._task.fixed_classes
        own = {row: own_labels[each] for row, each in enumerate(data.ids) if each in own_labels}
        zero_shot = self._zero_shot(data.embeddings) if classes and not fixed else None
        classes = [*dict.fromkeys([*fixed, *classes])]
        if not actions.start(store, classes, own) and own and not own.keys() & store.labels.keys():
            warn(f"{data.name} has labels of its own, which are not used. Only {file.path} counts.")
        warn(*store.file.warnings)
        learner = self._task.learner(data, groups, store.reserve)
        self.session = Session(data, store, zero_shot, learner)
        self.grids, self.pictures = Grids(self.session), Pictures(images, data.ids, self._task)
        self.ready = True

    def _zero_shot(self, embeddings: np.ndarray) -> ZeroShot | None:
        try:
            prompts = self._task.embedder.prompts()
        except FerrymanError as error:  # Not worth the embeddings that were just waited for.
            warn(f"The class names give no suggestions. {error}")
            return None
        return ZeroShot(partial(prompts.cosines, embeddings)) if prompts else None

    def state(self, measuring: bool = False) -> dict[str, Any]:
        shared = self._paths | {"warnings": self._warnings}
        if not self.ready:
            return shared | {"stage": self._stage}
        found, current = shared | self.session.state(measuring), self.session.current
        model = {"model": self.saved.standing(current), "can_save": self._task.can_save(current)}
        return found | model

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
        grids = self.grids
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
        with self._saving:
            saving.save(self.session, self._task, self._out, self._overwrite)
        return {"message": "Saved the model and the predictions"}

    def close(self) -> None:
        with self._saving:
            self.closed.set()

    def _changes(self, given: list[dict[str, Any]]) -> list[actions.Change]:
        return [actions.Change(self.row(c["row"]), c["label"], c.get("was")) for c in given]

    def row(self, given: Any) -> int:
        if type(given) is not int or not 0 <= given < len(self.session.data):
            raise FerrymanError(f"There is no image {given!r}. Reload the page.")
        return given
