"""A labelling session: the images, their labels, and the classifier that follows behind."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import is_stream
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.outputs import check_writable
from ferryman.core.results import plain
from ferryman.core.settings import Settings
from ferryman.core.warnings import log, warn
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import images_of, root_of
from ferryman.data.sources import LabelUse, Source
from ferryman.data.tables.editing import LabelFile
from ferryman.embedding.provenance import open_for
from ferryman.labelling.active.assessment import FEWEST_HELD_OUT
from ferryman.labelling.active.learner import ActiveLearner, LearnerState
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.active.zero_shot import ZeroShot, suggested
from ferryman.labelling.store import LabelStore

_AHEAD, _SUGGESTED = 2, 3


def open_pool(
    data: Any, encoder: Any, labels: Path, split: str | None, domain: str | None, settings: Settings
) -> tuple[ImagesOrEmbeddings, ImageSet]:
    check_writable(labels, flag="--labels")
    if is_stream(labels):
        raise FerrymanError(f"{labels} cannot be read back, as labelling must. Change --labels.")
    source = Source(data, None, split, domain, label_use=LabelUse.UNREAD)
    (opened,) = open_for(replace(settings, label_column=None), source, encoder=encoder)
    try:
        images = images_of(opened)
    except FerrymanError as error:
        raise FerrymanError(f"{error} Labelling needs the images: pass those.") from error
    if len(opened) < 2:
        raise FerrymanError(f"{opened.name} has only one image. Pass a folder of many.")
    file = LabelFile(labels, opened.ids, settings.label_column, root_of(opened))
    if not file.labels and max(opened.labels) >= 0:
        warn(f"{opened.name} has labels of its own, which are not used. Only {labels} counts.")
    return opened.with_labels(np.full(len(opened), -1), []).with_columns(file.columns), images


class Session:
    """`current` is the learner's latest state, which is for version `fitted` of the store."""

    def __init__(
        self,
        data: Embeddings,
        store: LabelStore,
        zero_shot: ZeroShot | None,
        seed: int,
        groups: str,
    ) -> None:
        self.data, self.store, self._zero_shot = data, store, zero_shot
        self.learner, self._refitting = ActiveLearner(data, seed, groups), threading.Lock()
        self.reserved = set(self.learner.reserve)
        self._queue, self._problem = Queue(len(data), self.learner.reserve), ""
        self.fitted = -1
        self.refit()

    def refit(self) -> LearnerState:
        """The store is locked only to be copied, so that labelling goes on meanwhile."""
        store = self.store
        with self._refitting:
            with store.lock:
                version, labels, skipped = store.version, dict(store.labels), set(store.skipped)
                classes, free = list(store.classes), self.free()
            if version != self.fitted:
                current = self.learner.update(labels, skipped)
                if self._zero_shot:
                    self._zero_shot.read(classes)
                    # An example that turned out to be of another class is not followed by more.
                    missing = [c for c in classes if c not in {*labels.values()}]
                    missing *= len(labels) < 2 * len(classes)
                    first = self._zero_shot.examples(missing, classes, free)
                    current = replace(current, useful=[*first, *current.useful])
                self.current, self.fitted = current, version
                store.remember(current.training)
            return self.current

    def keep_fitting(self, closed: Callable[[], bool]) -> None:
        while not closed():
            if self.store.changed.wait(0.2):
                self.store.changed.clear()
                try:
                    self.refit()
                    self._problem = ""
                except Exception as error:  # Labelling must go on, whatever befalls the model.
                    self._problem = f"The model could not be refitted: {cause_of(error)}."
                    log.warning(self._problem)

    def free(self) -> np.ndarray:
        """The images that may be asked about for training."""
        free = np.ones(len(self.data), bool)
        with self.store.lock:
            free[[*self.store.labels, *self.store.skipped, *self.learner.reserve]] = False
        return free

    def card(self, row: int, blind: bool = False) -> dict[str, Any]:
        """A `blind` image will measure the classifier, so its opinion must not sway the person."""
        current, classes, by_name = self.current, self.store.classes, {}
        if self._zero_shot:
            names, probabilities = self._zero_shot.probabilities([row], classes)
            by_name = dict(zip(names, probabilities[0].tolist(), strict=True))
        found = suggested(
            self.learner.pool.points[row], current.classifier, len(current.training), by_name
        )
        best = Counter({name: found[name] for name in classes if name in found})
        return {
            "row": row,
            "id": self.data.ids[row],
            "label": self.store.labels.get(row),
            "blind": blind,
            "suggestions": [] if blind else best.most_common(_SUGGESTED),
        }

    def state(self, measuring: bool) -> dict[str, Any]:
        """With `measuring`, only random images come next."""
        store, current, problem = self.store, self.current, self._problem
        with store.lock:
            try:
                store.refresh()
            except (FerrymanError, OSError) as error:
                problem = f"No label can be saved until the file is mended. {error}"
            rows = [*islice(filter(store.is_free, self.learner.reserve), _AHEAD * measuring)]
            useful = [*store.file.blank, *current.useful]
            rows = rows or self._queue.upcoming(_AHEAD, useful, store.is_free, len(store.labels))
            counts, assessment = Counter(store.labels.values()), current.assessment
            return {
                "n": len(self.data),
                "labelled": len(store.labels),
                "skipped": len(store.skipped - store.labels.keys()),
                "lost": len(store.lost),
                "classes": [{"name": name, "count": counts[name]} for name in store.classes],
                "next": [self.card(row, row in self.reserved) for row in rows],
                "version": store.version,
                "fitted": self.fitted,
                "assessment": assessment
                and plain(assessment) | {"forecast": assessment.forecast()},
                "passed_over": current.passed_over,
                "to_measure": max(0, FEWEST_HELD_OUT - len(current.held)),
                "can_measure": any(map(store.is_free, self.learner.reserve)),
                "problem": problem,
            }
