"""Move the page to better embeddings: from quick ones to the best, and as the labels favour."""

import threading
from contextlib import suppress
from functools import partial

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import watched
from ferryman.core.warnings import warn
from ferryman.labelling.base_api import problem_of
from ferryman.labelling.grids import Grids
from ferryman.labelling.saving import Task
from ferryman.labelling.session import Session


class _ClosedError(Exception):
    """Stops work that nobody waits for any more."""


class Improver:
    """Holds the present `session` and its `grids`. `stage` is None once no slow work is left."""

    def __init__(self, task: Task, first: Session, groups: str, closed: threading.Event) -> None:
        self._task, self._groups, self._closed = task, groups, closed
        self.session, self.grids, self.failure = first, Grids(first), ""
        self._stage, self._settled = ("Reading", 0.0), threading.Event()
        if not task.is_provisional:
            self.follow_labels(exact=True)
            self._settled.set()

    @property
    def stage(self) -> tuple[str, float] | None:
        return None if self._settled.is_set() else self._stage

    def run(self, saving: threading.Lock) -> None:
        """Until the page is closed. Slow work stays on this thread, where Ctrl-C can stop it."""
        (fitting := threading.Thread(target=self._keep_fitting, daemon=True)).start()
        try:
            if self._task.is_provisional:
                self._settle()
            self._settled.set()
            while not self._closed.wait(0.2):
                with saving:
                    self.failure = self.failure or problem_of(self.follow_labels)
        finally:
            self._closed.set()
            self._settled.set()
            fitting.join()

    def wait_for_best(self) -> None:
        self._settled.wait()
        if self._task.is_provisional:
            raise FerrymanError(self.failure or "The page was closed, so no model was saved.")

    def follow_labels(self, exact: bool = False) -> None:
        old = self.session
        if (data := self._task.better(old, exact)) is not None:
            new = old.following(data, self._task.learner(data, self._groups, old.store.reserve))
            self.session, self.grids = new, Grids(new)
            with old.store.lock:
                old.store.mark_changed()  # Labels may have come in meanwhile.

    def _settle(self) -> None:
        try:
            with suppress(_ClosedError), watched(self._note):
                self._task.prepare_best()
                self.follow_labels()
                self._task.is_provisional = False
        except FerrymanError as error:
            self.failure = (
                "The encoder could not be improved, so no model can be saved. Your labels are "
                f"safe: run the command again. {error}"
            )
            warn(self.failure)

    def _note(self, title: str, done: float) -> None:
        self._stage = title, done
        if self._closed.is_set():
            raise _ClosedError

    def _keep_fitting(self) -> None:
        while not self._closed.is_set():
            session = self.session
            session.keep_fitting(partial(self._is_over, session))

    def _is_over(self, session: Session) -> bool:
        return self._closed.is_set() or self.session is not session
