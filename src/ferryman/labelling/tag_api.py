"""What the page can ask for and do when each image gets any number of tags."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import scipy

from ferryman.classifiers.selection import greedy_design
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.tags import NO_TAGS, PRESENT, UNCHECKED, Tags
from ferryman.core.warnings import collecting
from ferryman.data.checks import check_varied
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import root_of
from ferryman.data.tables.tag_file import TagFile
from ferryman.embedding.embedder import Embedder
from ferryman.labelling.actions import checked_name, checked_row
from ferryman.labelling.active.learner import reserve_of
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.base_api import Reply
from ferryman.labelling.pictures import Pictures
from ferryman.labelling.saving import PREDICTIONS_FILE
from ferryman.labelling.table_api import FEWEST_MEASURED, Measured, TableApi
from ferryman.models.model import Model
from ferryman.models.prediction_files import keep_corrections
from ferryman.models.stored import save_model
from ferryman.models.tags.fitting import TagFit, TagFitter, learnable
from ferryman.models.tags.model import TagModel
from ferryman.workflows.predict import predict

_AHEAD, _PLANNED, _MOST_CANDIDATES, _NOISE = 2, 16, 10_000, 0.6


class TagApi(TableApi[TagFile]):
    def __init__(
        self, data: ImagesOrEmbeddings, labels: Path, out: Path, embedder: Embedder, overwrite: bool
    ) -> None:
        super().__init__(data.name, labels, out, "tags", overwrite)
        self._opened, self._embedder = data, embedder
        self._file_of(data)  # A faulty file is refused before the images are embedded.
        self._fit_now: TagFit | None = None
        self._useful, self._returned = list[int](), list[int]()

    def _file_of(self, data: ImagesOrEmbeddings) -> TagFile:
        return TagFile(self._labels, data.ids, self._embedder.settings.label_column, root_of(data))

    def prepare(self, images: ImageSet, classes: list[str], groups: str) -> None:
        with self._showing_progress():
            self.data = data = self._embedder.embed_all(self._opened)[0]
        check_varied(data)
        self._stage, seed = ("Finding neighbours", 0.0), self._embedder.settings.seed
        self._fitter, self.file = TagFitter(data, groups, seed), self._file_of(data)
        self._reserve, self._pictures = reserve_of(data.ids, seed), Pictures(images, data.ids)
        self._queue = Queue(len(data), self._reserve)
        self._start(data.ids, classes)
        own = data.samples.tags
        if own and own.known.any() and not (self._labels.exists() or classes):
            with self._acting() as step:
                self.file.change(
                    {row: _stated(own, row) for row in np.flatnonzero(own.known).tolist()}
                )
                step.message = f"Took the tags that came with {counted(own.known.sum(), 'image')}"

    def picture(self, number: int, **query: str) -> tuple[bytes, str]:
        return self._pictures.jpeg(number, "large" in query), "image/jpeg"

    def label(self, row: int, tags: dict[str, bool], was: dict[str, bool]) -> Reply:
        """`tags` are all that the page showed, and `was` is what the file then said of them."""
        stated = {checked_name(name): bool(has) for name, has in tags.items()}
        with self._acting() as step:
            name = self.data.ids[checked_row(row, len(self.data))]
            if not stated:
                raise FerrymanError("There are no tags yet. Type the name of one first.")
            if _stated(self.file.tags, row) != was:
                raise FerrymanError(f"{name} was changed elsewhere, so nothing was saved.")
            self.notes.add_classes(stated)
            self.file.change({row: stated})
            self.notes.skipped.discard(row)
            if was:
                self.notes.confirmed.add(row)
            elif row in self._reserve:
                self.notes.drawn.add(row)
            else:
                self.notes.batches[row] = len(self.notes.batches)
            step.message = f"Saved {name} as {', '.join(filter(stated.get, stated)) or NO_TAGS}"
        return {"message": step.message}

    def skip(self, row: int) -> Reply:
        with self._acting() as step:
            self.notes.skipped.add(checked_row(row, len(self.data)))
            if row in self._reserve and not self.file.tags.known[row]:
                self.notes.drawn.add(row)
            step.message = f"Skipped {self.data.ids[row]}"
        return {"message": step.message}

    def undo(self, number: int, rest: bool = False) -> Reply:
        """The image of that step is shown again."""
        with self.lock:
            done = {*np.flatnonzero(self.file.tags.known).tolist(), *self.notes.skipped}
            reply = super().undo(number)
            self._returned = [*islice(filter(self._is_free, done), 1)]
        return reply

    def _is_free(self, row: int) -> bool:
        return (self.file.tags.values[row] == UNCHECKED).all() and row not in self.notes.skipped

    def _chosen_ids(self) -> list[str]:
        from_template = (self._row_of.get(each) for each in self._stored.get("ids", ()))
        listed = {*self.file.blank, *np.flatnonzero(self.file.tags.known).tolist()}
        return [
            self.data.ids[row] for row in sorted(listed & {*self.notes.batches, *from_template})
        ]

    def _measuring(self) -> np.ndarray:
        return self.file.tags.known & ~np.isin(self.data.ids, self._chosen_ids())

    def _counts(self) -> tuple[int, int, int, Mapping[str, int]]:
        tags = self.file.tags
        counts = dict(zip(tags.names, (tags.values == PRESENT).sum(axis=0).tolist(), strict=True))
        return len(self.data), int(tags.known.sum()), int(self._measuring().sum()), counts

    def _fit(self) -> None:
        with self.lock:
            tags, measuring, closed = self.file.tags, self._measuring(), [*self.notes.skipped]
        found, self.measured = None, None
        if names := learnable(tags):
            found = self._fitter.fit(str(self._out), tags.on(names), measuring)
        if found and found.f1 and found.f1.n >= FEWEST_MEASURED:
            rows = {
                name: [rate.value if rate else None for rate in (each.precision, each.recall)]
                for name, each in found.scores.items()
            }
            self.measured = Measured(found.f1, found.groups, ["precision", "recall"], rows)
        free = ~tags.known
        free[[*closed, *self._reserve]] = False
        self._fit_now, self._useful = found, self._most_useful(tags.known, np.flatnonzero(free))

    def _most_useful(self, known: np.ndarray, free: np.ndarray) -> list[int]:
        """Those that `select` would choose, since a doubt about one tag says little of the rest."""
        free, points = (
            free[:: 1 + len(free) // _MOST_CANDIDATES],
            np.hsplit(self._fitter.features, 2)[0],
        )
        moments, count = points[free].T @ points[free], min(_PLANNED, len(free))
        return free[greedy_design(points[free], points[known], moments, count, _NOISE)].tolist()

    def _own_state(self, measuring: bool) -> Reply:
        tags, notes, found = self.file.tags.on(self.notes.classes), self.notes, self._fit_now
        known = self.file.tags.known

        rows = [*islice(filter(self._is_free, self._reserve), _AHEAD)] * measuring
        useful = [*self.file.blank, *self._useful]
        rows = rows or self._queue.upcoming(_AHEAD, useful, self._is_free, int(known.sum()))
        rows = [*dict.fromkeys([*filter(self._is_free, self._returned), *rows])]
        doubts: dict[int, list[str]] = {}
        for each in found.suspects if found else ():
            if (row := self._row_of[each.id]) not in notes.confirmed | notes.skipped:
                doubts.setdefault(row, []).append(each.suggested)
        gaps = np.flatnonzero(known & (tags.values == UNCHECKED).any(axis=1)).tolist()
        gaps = [row for row in gaps if row not in notes.skipped]
        return {
            "next": [*map(self._card, rows)],
            "suspects": [
                self._card(row) | {"doubts": doubts[row]} for row in islice(doubts, _AHEAD)
            ],
            "gaps": [*map(self._card, gaps[:_AHEAD])],
            "left": {"suspects": len(doubts), "gaps": len(gaps)},
            "can_measure": any(map(self._is_free, self._reserve)),
            "can_save": found is not None,
        }

    def _card(self, row: int) -> Reply:
        """A `blind` image measures the model, whose opinion must not sway the person."""
        card = {"row": row, "id": self.data.ids[row], "tags": _stated(self.file.tags, row)}
        blind, suggested = row in self._reserve, []
        if self._fit_now and not blind:
            model = self._fit_now.model
            logits = (
                self._fitter.features[row] @ model.classifier.weights + model.classifier.offsets
            )
            given = scipy.special.expit(logits) > model.thresholds
            suggested = [name for name, has in zip(model.classes, given, strict=True) if has]
        return card | {"blind": blind, "suggested": suggested}

    def _save(self) -> None:
        if not self._fit_now:
            raise FerrymanError("A model needs a tag that one image has and another lacks.")
        keep_corrections(table := self._out / PREDICTIONS_FILE)
        encoder = self._embedder.encoder_to_store(self.data)
        save_model(self._fit_now.model, self._out, encoder, [PREDICTIONS_FILE])
        with collecting():
            predict(
                replace(self.data, logits=None).with_tags(None),
                model=self._out,
                out=table,
                quiet=True,
            )

    def _is_current(self, model: Model) -> bool:
        if not (self._fit_now and isinstance(model, TagModel)):
            return False
        saved, own = model.classifier.weights, self._fit_now.model.classifier.weights
        return (
            model.classes == self._fit_now.model.classes
            and saved.shape == own.shape
            and np.allclose(saved, own, atol=1e-3)
        )


def _stated(tags: Tags, row: int) -> dict[str, bool]:
    pairs = zip(tags.names, tags.values[row].tolist(), strict=True)
    return {name: value == PRESENT for name, value in pairs if value != UNCHECKED}
