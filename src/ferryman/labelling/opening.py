"""Open the images to label, and refuse what would fail only after they are embedded."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import is_stream
from ferryman.core.errors import FerrymanError
from ferryman.core.outputs import check_writable
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.label_editing import LabelFile
from ferryman.data.origin import images_of, root_of
from ferryman.data.sources import LabelUse, Opened, Source
from ferryman.embedding.provenance import open_for


def open_heap(
    data: Any, encoder: Any, labels: Path, split: str | None, domain: str | None, settings: Settings
) -> tuple[Opened, ImageSet]:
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
    return opened.with_labels(np.full(len(opened), -1), []), images
