"""What the page can ask for and do. It answers before the images are embedded, too."""

import threading
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import watched
from ferryman.core.settings import Settings
from ferryman.core.warnings import collected, warn
from ferryman.data.checks import check_varied
from ferryman.data.images import ImageSet
from ferryman.data.label_editing import LabelFile
from ferryman.data.origin import root_of
from ferryman.data.sources import Opened
from ferryman.embedding.embedder import Embedder
from ferryman.labelling import saving
from ferryman.labelling.active.hints import Hints
from ferryman.labelling.ledger import Change, Ledger
from ferryman.labelling.pictures import Pictures
from ferryman.labelling.sheets import Sheets
from ferryman.labelling.sitting import Sitting


class Desk:
    """Until it is `ready` it has only its `state`. `saved` is the version that `out` holds."""

    def __init__(
        self, name: str, labels: Path, out: Path, embedder: Embedder, overwrite: bool = False
    ) -> None:
        self._overwrite = overwrite
        self._told = {"data": name, "labels": str(labels), "out": str(out)}
        self._labels, self._out, self._embedder = labels, out, embedder
        self._warnings, self._stage = collected(), ("Loading the encoder", 0.0)
        self._saving, self.closed = threading.Lock(), threading.Event()
        self.ready, self.saved = False, -1

    def prepare(
        self, data: Opened, images: ImageSet, classes: list[str], settings: Settings
    ) -> None:
        with watched(lambda *stage: setattr(self, "_stage", stage)):
            (heap,) = self._embedder.embed_all(data)
        check_varied(heap)
        self._stage = "Finding neighbours", 0.0
        file = LabelFile(self._labels, heap.ids, settings.label_column, root_of(data))
        ledger = Ledger(file, heap.ids, classes)
        warn(*ledger.file.warnings)
        hints = self._hints(heap.embeddings) if classes else None
        self.sitting = Sitting(heap, ledger, hints, settings.seed)
        self.sheets, self.pictures = Sheets(self.sitting), Pictures(images, heap.ids)
        self.ready = True

    def _hints(self, embeddings: np.ndarray) -> Hints | None:
        try:
            prompts = self._embedder.prompts()
        except FerrymanError as error:  # Not worth the embeddings that were just waited for.
            warn(f"The class names give no suggestions. {error}")
            return None
        return Hints(partial(prompts.cosines, embeddings)) if prompts else None

    def state(self, measuring: bool = False) -> dict[str, Any]:
        told = self._told | {"warnings": self._warnings, "saved": self.saved}
        return told | (self.sitting.state(measuring) if self.ready else {"stage": self._stage})

    def label(self, changes: list[dict[str, Any]]) -> dict[str, Any]:
        wanted = [Change(self.row(each["row"]), each["label"], each.get("was")) for each in changes]
        return {"undo": [*map(asdict, self.sitting.ledger.label(wanted))]}

    def skip(self, rows: list[int] | None = None, skipped: bool = True) -> None:
        """Without `rows`, all that were skipped."""
        ledger = self.sitting.ledger
        ledger.skip([*ledger.skipped] if rows is None else [*map(self.row, rows)], skipped)

    def rename(self, old: str | None = None, new: str | None = None) -> dict[str, Any]:
        return {"undo": [*map(asdict, self.sitting.ledger.rename(old, new))]}

    def restore(self, wanted: bool) -> None:
        self.sitting.ledger.restore(wanted)

    def sheet(self, kind: str, page: int = 0, name: str = "", rows: list[int] | None = None) -> Any:
        sheets = self.sheets
        found = {
            "alike": lambda: sheets.alike(page),
            "unclaimed": lambda: sheets.unclaimed(page),
            "suspects": lambda: sheets.suspects(page),
            "gallery": lambda: sheets.gallery(page, name),
            "duplicates": lambda: sheets.duplicates(page),
            "picked": lambda: sheets.picked(page, [*map(self.row, rows or ())]),
            "map": sheets.map,
        }
        return {"sheet": found[kind]()}

    def save(self) -> None:
        with self._saving:
            version = self.sitting.ledger.version
            saving.save(self.sitting, self._embedder, self._out, self._overwrite)
            self.saved = version

    def close(self) -> None:
        with self._saving:
            self.closed.set()

    def row(self, given: Any) -> int:
        if type(given) is not int or not 0 <= given < len(self.sitting.heap):
            raise FerrymanError(f"There is no image {given!r}. Reload the page.")
        return given
