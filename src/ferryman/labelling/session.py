"""A labelling session: the images, their labels, and the classifier that follows behind."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.results import plain
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of, root_of
from ferryman.data.sources import Source
from ferryman.data.tables.editing import LabelFile
from ferryman.embedding.provenance import open_for
from ferryman.labelling.active.learner import ActiveLearner, LearnerState
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.active.zero_shot import ZeroShot, suggested
from ferryman.labelling.base_api import problem_of
from ferryman.labelling.filters import Filter
from ferryman.labelling.store import LabelStore

_AHEAD, _SUGGESTED = 2, 3


def open_pool(
    source: Source, encoder: Any, labels: Path, settings: Settings
) -> tuple[ImagesOrEmbeddings, ImageSet, dict[str, str]]:
    """The data without labels, its images, and the labels that it came with, by id."""
    opened, images = open_with_images(source, encoder, settings)
    file = LabelFile(labels, opened.ids, settings.label_column, root_of(opened))
    pairs = zip(opened.ids, opened.labels.tolist(), strict=True)
    own = {image: opened.class_names[label] for image, label in pairs if label >= 0}
    return opened.without_labels().with_columns(file.columns), images, own


def open_with_images(
    source: Source, encoder: Any, settings: Settings
) -> tuple[ImagesOrEmbeddings, ImageSet]:
    (opened,) = open_for(replace(settings, label_column=None), source, encoder=encoder)
    try:
        images = images_of(opened)
    except FerrymanError as error:
        raise FerrymanError(f"{error} Labelling needs the images: pass those.") from error
    if len(opened) < 2:
        raise FerrymanError(f"{opened.name} has only one image. Pass a folder of many.")
    return opened, images


class Session:
    """`current` is the learner's latest state, which is for version `fitted` of the store."""

    def __init__(
        self,
        data: Embeddings,
        store: LabelStore,
        zero_shot: ZeroShot | None,
        learner: ActiveLearner,
    ) -> None:
        self.data, self.store, self._zero_shot = data, store, zero_shot
        self.learner = learner
        self.filter, self._refitting = Filter(data.samples), threading.Lock()
        self.reserved = set(store.reserve)
        self._queue, self._problem = Queue(len(data), store.reserve), ""
        self.fitted = -1
        self.refit()

    def following(self, data: Embeddings, learner: ActiveLearner) -> "Session":
        """This session on other embeddings. The images that are next in line stay so."""
        other = Session(data, self.store, self._zero_shot, learner)
        other.filter, other._queue = self.filter, self._queue
        return other

    def refit(self) -> LearnerState:
        """The store is locked only to be copied, so that labelling goes on meanwhile."""
        store = self.store
        with self._refitting:
            with store.lock:
                version, answers = store.version, store.answers()
                classes, free = store.notes.classes, self.free()
            if version != self.fitted:
                current = self.learner.update(answers, free)
                if self._zero_shot:
                    self._zero_shot.read(classes)
                    # An example that turned out to be of another class is not followed by more.
                    missing = [c for c in classes if c not in {*answers.labels.values()}]
                    missing *= len(answers.labels) < 2 * len(classes)
                    first = self._zero_shot.examples(missing, classes, free)
                    current = replace(current, useful=[*first, *current.useful])
                self.current, self.fitted = current, version
            return self.current

    def keep_fitting(self, closed: Callable[[], bool]) -> None:
        while not closed():
            if self.store.changed.wait(0.2):
                self.store.changed.clear()
                self._problem = problem_of(self.refit)

    def free(self) -> np.ndarray:
        """The images that may be asked about for training."""
        return self.learner.free(self.store.answers(), self.filter.passing)

    def card(self, row: int) -> dict[str, Any]:
        """A `blind` image measures the classifier, so its opinion must not sway the person."""
        blind = self.is_blind(row)
        current, classes, by_name = self.current, self.store.notes.classes, {}
        if self._zero_shot:
            names, probabilities = self._zero_shot.probabilities([row], classes)
            by_name = dict(zip(names, probabilities[0].tolist(), strict=True))
        found = suggested(
            self.learner.pool.points[row], current.classifier, len(current.examples), by_name
        )
        best = Counter({name: found[name] for name in classes if name in found})
        return {
            "row": row,
            "id": self.data.ids[row],
            "label": self.store.labels.get(row),
            "blind": blind,
            "suggestions": [] if blind else best.most_common(_SUGGESTED),
        }

    def is_blind(self, row: int) -> bool:
        return row in self.reserved or row in self.store.notes.drawn

    def state(self, measuring: bool) -> dict[str, Any]:
        """With `measuring`, only random images come next."""
        store, current, problem = self.store, self.current, self._problem
        with store.lock:
            try:
                store.refresh()
            except (FerrymanError, OSError) as error:
                problem = f"No label can be saved until the file is mended. {error}"
            counts, slots = Counter(store.labels.values()), store.notes.slots
            last = store.history[-1] if store.history else None
            return {
                "n": len(self.data),
                "labelled": len(store.labels),
                "skipped": len(store.notes.skipped - store.labels.keys()),
                "lost": len(store.lost),
                "file_gone": store.file.is_gone,
                "classes": [
                    {"name": name, "count": counts[name], "slot": slots[name]}
                    for name in store.notes.classes
                ],
                "next": [*map(self.card, self._next(measuring))],
                "undo": last and {"number": last.number, "message": last.message},
                "took_own_labels": len(last.after) if last and last.took_own_labels else 0,
                "filter": self.filter.chosen,
                "version": store.version,
                "fitted": self.fitted,
                "assessment": plain(current.assessment),
                "advice": plain(current.advice),
                "passed_over": current.passed_over,
                "to_measure": current.to_measure,
                "can_measure": any(map(store.is_free, store.reserve)),
                "problem": problem,
            }

    def _next(self, measuring: bool) -> list[int]:
        store, passing = self.store, self.filter.passing
        if measuring and (rows := [*islice(filter(store.is_free, store.reserve), _AHEAD)]):
            return rows
        useful = [*store.file.blank, *self.current.useful]
        # A random sample is of all images, so none is drawn while they are filtered.
        answered = 0 if self.filter.chosen else store.answers().actions
        return self._queue.upcoming(
            _AHEAD, useful, lambda row: passing[row] and store.is_free(row), answered
        )
