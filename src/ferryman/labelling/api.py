"""What the page can ask for and do. It also answers before the images are embedded."""

import io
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
from ferryman.data.decoding import decode
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.data.origin import root_of
from ferryman.data.tables.editing import LabelFile
from ferryman.embedding.embedder import Embedder
from ferryman.labelling import saving
from ferryman.labelling.active.zero_shot import ZeroShot
from ferryman.labelling.grids import Grids
from ferryman.labelling.session import Session
from ferryman.labelling.store import Change, LabelStore

_SIDES = {False: 192, True: 1_200}


class Pictures:
    def __init__(self, images: ImageSet, ids: list[str]) -> None:
        row_of = {each: row for row, each in enumerate(images.ids)}
        self._images, self._rows = images, [row_of[each] for each in ids]
        self._reading = threading.Lock()  # An archive has one position.

    def jpeg(self, row: int, large: bool) -> bytes:
        with self._reading:
            raw = self._images._to_decode(self._rows[row])
        side, file = _SIDES[large], io.BytesIO()
        image = decode(raw, side).copy()
        image.thumbnail((side, side))
        image.save(file, "JPEG", quality=92, subsampling=0)
        return file.getvalue()


class PageApi:
    """Until it is `ready` it has only its `state`. `saved` is the version that `out` holds."""

    def __init__(
        self, name: str, labels: Path, out: Path, embedder: Embedder, overwrite: bool = False
    ) -> None:
        self._overwrite = overwrite
        self._paths = {"data": name, "labels": str(labels), "out": str(out)}
        self._labels, self._out, self._embedder = labels, out, embedder
        self._warnings, self._stage = collected(), ("Loading the encoder", 0.0)
        self._saving, self.closed = threading.Lock(), threading.Event()
        self.ready, self.saved = False, -1

    def prepare(
        self,
        data: ImagesOrEmbeddings,
        images: ImageSet,
        classes: list[str],
        groups: str,
        settings: Settings,
    ) -> None:
        with watched(lambda *stage: setattr(self, "_stage", stage)):
            (data,) = self._embedder.embed_all(data)
        check_varied(data)
        self._stage = "Finding neighbours", 0.0
        file = LabelFile(self._labels, data.ids, settings.label_column, root_of(data))
        store = LabelStore(file, data.ids, classes)
        warn(*store.file.warnings)
        zero_shot = self._zero_shot(data.embeddings) if classes else None
        self.session = Session(data, store, zero_shot, settings.seed, groups)
        self.grids, self.pictures = Grids(self.session), Pictures(images, data.ids)
        self.ready = True

    def _zero_shot(self, embeddings: np.ndarray) -> ZeroShot | None:
        try:
            prompts = self._embedder.prompts()
        except FerrymanError as error:  # Not worth the embeddings that were just waited for.
            warn(f"The class names give no suggestions. {error}")
            return None
        return ZeroShot(partial(prompts.cosines, embeddings)) if prompts else None

    def state(self, measuring: bool = False) -> dict[str, Any]:
        shared = self._paths | {"warnings": self._warnings, "saved": self.saved}
        return shared | (self.session.state(measuring) if self.ready else {"stage": self._stage})

    def label(self, changes: list[dict[str, Any]]) -> dict[str, Any]:
        wanted = [Change(self.row(each["row"]), each["label"], each.get("was")) for each in changes]
        return {"undo": [*map(asdict, self.session.store.label(wanted))]}

    def skip(self, rows: list[int] | None = None, skipped: bool = True) -> None:
        """Without `rows`, all that were skipped."""
        store = self.session.store
        store.skip([*store.skipped] if rows is None else [*map(self.row, rows)], skipped)

    def rename(self, old: str | None = None, new: str | None = None) -> dict[str, Any]:
        return {"undo": [*map(asdict, self.session.store.rename(old, new))]}

    def restore(self, wanted: bool) -> None:
        self.session.store.restore(wanted)

    def grid(self, kind: str, page: int = 0, name: str = "", rows: list[int] | None = None) -> Any:
        grids = self.grids
        found = {
            "alike": lambda: grids.alike(page),
            "unknown": lambda: grids.unknown(page),
            "suspects": lambda: grids.suspects(page),
            "gallery": lambda: grids.gallery(page, name),
            "duplicates": lambda: grids.duplicates(page),
            "picked": lambda: grids.picked(page, [*map(self.row, rows or ())]),
            "map": grids.map,
        }
        return {"grid": found[kind]()}

    def save(self) -> None:
        with self._saving:
            version = self.session.store.version
            saving.save(self.session, self._embedder, self._out, self._overwrite)
            self.saved = version

    def close(self) -> None:
        with self._saving:
            self.closed.set()

    def row(self, given: Any) -> int:
        if type(given) is not int or not 0 <= given < len(self.session.data):
            raise FerrymanError(f"There is no image {given!r}. Reload the page.")
        return given
