"""What the page can ask of any task. It also answers before the images are embedded."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, ClassVar

from ferryman.core.errors import cause_of
from ferryman.core.progress import watched
from ferryman.core.warnings import collected, log
from ferryman.labelling.result import LabelResult

Reply = dict[str, Any]


class BaseApi(ABC):
    """Until it is `ready` it has only its `state`. Each of the `requests` gives a `message`."""

    requests: ClassVar[tuple[str, ...]] = (
        "label",
        "skip",
        "rename",
        "undo",
        "write_labels",
        "save",
        "close",
    )

    def __init__(self, name: str, labels: Path, out: Path, task: str, overwrite: bool) -> None:
        self.task, self._labels, self._out, self._overwrite = task, labels, out, overwrite
        self._paths = {"data": name, "labels": str(labels), "out": str(out), "task": task}
        self._warnings, self._stage = collected(), ("Loading the encoder", 0.0)
        self._saving, self.closed = threading.Lock(), threading.Event()
        self.ready = False

    def state(self, measuring: bool = False) -> Reply:
        """With `measuring`, only random images or places come next."""
        own = self._state(measuring) if self.ready else {"stage": self._stage}
        return self._paths | {"warnings": [*dict.fromkeys(self._warnings)]} | own

    def close(self) -> None:
        with self._saving:
            self.closed.set()

    def _showing_progress(self) -> AbstractContextManager[Any]:
        return watched(lambda *stage: setattr(self, "_stage", stage))

    @abstractmethod
    def _state(self, measuring: bool) -> Reply: ...

    @abstractmethod
    def picture(self, number: int, **query: str) -> tuple[bytes, str]:
        """An image's file and its media type. It raises LookupError if there is none."""

    @abstractmethod
    def keep_fitting(self) -> None:
        """Let the model follow the labels, until the page is closed."""

    @abstractmethod
    def result(self) -> LabelResult: ...


def problem_of(refit: Callable[[], object]) -> str:
    try:
        refit()
    except Exception as error:  # Labelling must go on, whatever befalls the model.
        log.warning(problem := f"The model could not be refitted: {cause_of(error)}.")
        return problem
    return ""
