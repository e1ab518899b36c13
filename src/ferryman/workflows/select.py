"""`select`: the images most worth labelling."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
from PIL import Image

from ferryman.core.atomic import atomic_path, check_writable
from ferryman.core.csv_files import csv_rows
from ferryman.core.errors import FerrymanError, require_at_least
from ferryman.core.labels import UNLABELLED
from ferryman.core.results import Result, Table
from ferryman.data.images import ImageSet
from ferryman.data.label_files import is_id_column
from ferryman.data.tables import read_sheet
from ferryman.probes.selection import most_informative
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike, refuse_to_replace_input
from ferryman.workflows.support.verb import verb


@dataclass
class SelectResult(Result):
    ids: list[str]
    out: Path | None

    def summary(self) -> list[str | Table]:
        if self.out is None:
            return [Table(["id"], [[image_id] for image_id in self.ids])]
        return [
            f"Chose {len(self.ids):,} images. Fill in the label column of {self.out}, "
            "and pass it to `ferryman fit` as --labels."
        ]


@verb
def select(
    data: Data,
    *,
    budget: int,
    out: PathLike | None = None,
    encoder: EncoderSpec = None,
    pictures: PathLike | None = None,
    image_size: int | None = None,
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> SelectResult:
    """Pick `budget` typical and varied images, and list them in the CSV file `out`.

    Images that already have a label are avoided. Those given by `labels` are copied into `out`,
    so that the newest file of several rounds has them all. `pictures` is a folder for copies of
    the chosen images, for data that cannot be opened file by file.
    """
    require_at_least("--budget", budget, 1)
    out = None if out is None else Path(out)
    if out:
        check_writable(out)
        refuse_to_replace_input(out, data)
        _refuse_to_lose_labels(out)
    embedding = Embedding(encoder, image_size, device, skip_unreadable, seed=seed)
    warnings = embedding.warnings
    source = Input(data, "", labels, split, domain)
    opened = source.open(warnings, limit, seed, keep_labelled=labels is not None)
    if pictures is not None:
        check_writable(Path(pictures), folder=True)
        if not isinstance(opened, ImageSet):
            raise FerrymanError(f"--pictures needs images, and {opened.name} has none. Pass those.")
    (embedded,) = embedding.embed_all(opened)
    labelled = embedded.labels != UNLABELLED
    if labelled.all() and labels is None:
        warnings.append(f"{embedded.name} is wholly labelled. The choice ignores its labels.")
        labelled = ~labelled
    if budget > (waiting := int((~labelled).sum())):
        raise FerrymanError(f"--budget is {budget}, but {waiting:,} images lack a label. Lower it.")
    ids = [
        embedded.ids[row] for row in most_informative(embedded.embeddings, labelled, budget, seed)
    ]
    if out:
        earlier = np.flatnonzero(labelled & (labels is not None))
        with csv_rows(out, ["id", "label"]) as write:
            write(
                (embedded.ids[row], embedded.class_names[embedded.labels[row]]) for row in earlier
            )
            write((image_id, "") for image_id in ids)
    if pictures is not None and isinstance(opened, ImageSet):
        _copy_pictures(opened.with_ids(ids), Path(pictures))
    return SelectResult(ids, out, warnings=warnings)


def _copy_pictures(images: ImageSet, folder: Path) -> None:
    for image_id, pixels in zip(images.ids, images, strict=True):
        with atomic_path(folder / f"{quote(image_id, safe=' ')[-180:]}.png") as partial:
            Image.fromarray(pixels).save(partial, "PNG")


def _refuse_to_lose_labels(out: Path) -> None:
    if out.is_file() and out.stat().st_size:
        try:
            blank = not any(
                map(
                    any,
                    (row[1:] for row in read_sheet(out.read_bytes(), str(out), is_id_column).rows),
                )
            )
        except FerrymanError:
            blank = False
        if not blank:
            raise FerrymanError(
                f"--out {out} holds labels or other content, which would be lost. Change --out, "
                f"and pass --labels {out} to carry its labels over."
            )
