"""One sitting: the images, what is said of them, and the classifier that follows behind."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.results import plain
from ferryman.core.warnings import log
from ferryman.labelling.active.assessment import FEWEST_HELD_OUT
from ferryman.labelling.active.hints import Hints, suggested
from ferryman.labelling.active.lessons import Course, Lesson
from ferryman.labelling.active.queries import Agenda
from ferryman.labelling.ledger import Ledger

_AHEAD, _SUGGESTED = 2, 3


class Sitting:
    """`lesson` is the latest that was worked out, at the ledger's version `fitted`."""

    def __init__(self, heap: Embeddings, ledger: Ledger, hints: Hints | None, seed: int) -> None:
        self.heap, self.ledger, self._hints = heap, ledger, hints
        self.course, self._refitting = Course(heap, seed), threading.Lock()
        self.reserved = set(self.course.reserve)
        self._agenda, self._problem = Agenda(len(heap), self.course.reserve), ""
        self.fitted = -1
        self.refit()

    def refit(self) -> Lesson:
        """The ledger is locked only to be copied, so that labelling goes on meanwhile."""
        ledger = self.ledger
        with self._refitting:
            with ledger.lock:
                version, labels, skipped = ledger.version, dict(ledger.labels), set(ledger.skipped)
                classes, free = list(ledger.classes), self.free()
            if version != self.fitted:
                lesson = self.course.lesson(labels, skipped)
                if self._hints:
                    self._hints.read(classes)
                    # An example that turned out to be of another class is not followed by more.
                    missing = [c for c in classes if c not in {*labels.values()}]
                    missing *= len(labels) < 2 * len(classes)
                    first = self._hints.examples(missing, classes, free)
                    lesson = replace(lesson, useful=[*first, *lesson.useful])
                self.lesson, self.fitted = lesson, version
                ledger.remember(lesson.taught)
            return self.lesson

    def keep_fitting(self, closed: Callable[[], bool]) -> None:
        while not closed():
            if self.ledger.changed.wait(0.2):
                self.ledger.changed.clear()
                try:
                    self.refit()
                    self._problem = ""
                except Exception as error:  # Labelling must go on, whatever befalls the model.
                    self._problem = f"The model could not be refitted: {cause_of(error)}."
                    log.warning(self._problem)

    def free(self) -> np.ndarray:
        """The images that may be asked about to teach."""
        free = np.ones(len(self.heap), bool)
        with self.ledger.lock:
            free[[*self.ledger.labels, *self.ledger.skipped, *self.course.reserve]] = False
        return free

    def card(self, row: int, blind: bool = False) -> dict[str, Any]:
        """A `blind` image will measure the classifier, so its opinion must not sway the person."""
        lesson, classes, hinted = self.lesson, self.ledger.classes, {}
        if self._hints:
            names, chances = self._hints.chances([row], classes)
            hinted = dict(zip(names, chances[0].tolist(), strict=True))
        found = suggested(self.course.space.points[row], lesson.learnt, len(lesson.taught), hinted)
        best = Counter({name: found[name] for name in classes if name in found})
        return {
            "row": row,
            "id": self.heap.ids[row],
            "label": self.ledger.labels.get(row),
            "blind": blind,
            "suggestions": [] if blind else best.most_common(_SUGGESTED),
        }

    def state(self, measuring: bool) -> dict[str, Any]:
        """With `measuring`, only random images come next."""
        ledger, lesson, problem = self.ledger, self.lesson, self._problem
        with ledger.lock:
            try:
                ledger.refresh()
            except (FerrymanError, OSError) as error:
                problem = f"No label can be saved until the file is mended. {error}"
            rows = [*islice(filter(ledger.is_free, self.course.reserve), _AHEAD * measuring)]
            useful = [*ledger.file.blank, *lesson.useful]
            rows = rows or self._agenda.upcoming(_AHEAD, useful, ledger.is_free, len(ledger.labels))
            counts, told = Counter(ledger.labels.values()), lesson.assessment
            return {
                "n": len(self.heap),
                "labelled": len(ledger.labels),
                "skipped": len(ledger.skipped - ledger.labels.keys()),
                "lost": len(ledger.lost),
                "classes": [{"name": name, "count": counts[name]} for name in ledger.classes],
                "next": [self.card(row, row in self.reserved) for row in rows],
                "version": ledger.version,
                "fitted": self.fitted,
                "assessment": told and plain(told) | {"forecast": told.forecast()},
                "passed_over": lesson.passed_over,
                "to_measure": max(0, FEWEST_HELD_OUT - len(lesson.held)),
                "can_measure": any(map(ledger.is_free, self.course.reserve)),
                "problem": problem,
            }
