"""`select`: the images most worth labelling."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Unpack

from ferryman.core.atomic import check_writable, refuse_to_replace_input
from ferryman.core.errors import FerrymanError
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table
from ferryman.core.settings import Settings, SharedOptions
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@dataclass
class SelectResult(Result):
    """What `select` picked.

    Attributes
    ----------
    ids : list of str
        The images, the most useful first.
    out : Path or None
        As given.
    """

    ids: list[str]
    out: Path | None

    def summary(self) -> list[str | Table]:
        if self.out is None:
            return [Table(["id"], [[image_id] for image_id in self.ids])]
        return [
            f"Chose {len(self.ids):,} images. Fill in the label column of {self.out}, "
            "and pass it to `ferryman fit` as --labels."
        ]


@verb("photos/ --encoder run --budget 35 --out to_label.csv")
def select(
    data: o.Data,
    *,
    budget: Annotated[int, Option("How many images you will label.", "N", least=1)],
    out: Annotated[
        PathLike | None, o.path_option("The CSV file to write.", "FILE", required=True)
    ] = None,
    encoder: o.MaybeEncoder = None,
    pictures: Annotated[
        PathLike | None, o.path_option("Copy the chosen images here, to look at.", "DIR")
    ] = None,
    image_size: o.ImageSize = None,
    labels: o.Labels = None,
    split: o.Split = None,
    domain: o.Domain = None,
    **shared: Unpack[SharedOptions],
) -> SelectResult:
    """Pick the images most worth labelling.

    They are typical and varied, and have no label yet. Labels from `labels` are copied into `out`,
    so that the newest file of several rounds has them all.

    Returns
    -------
    SelectResult
        The ids of the chosen images.

    Examples
    --------
    >>> len(ferryman.select("field", encoder="run", budget=9, out="to_label.csv").ids)
    9
    """
    import numpy as np

    from ferryman.core.csv_files import csv_rows
    from ferryman.core.labels import UNLABELLED
    from ferryman.embedding.embedder import Embedder
    from ferryman.inputs.opening import open_sources
    from ferryman.inputs.remembered import images_of
    from ferryman.inputs.source import LabelUse, Source
    from ferryman.inputs.to_label import copy_pictures, refuse_to_lose_labels
    from ferryman.probes.selection import most_informative

    settings, out = Settings(**shared), None if out is None else Path(out)
    if out:
        check_writable(out)
        refuse_to_replace_input(out, data)
        refuse_to_lose_labels(out)
    use = LabelUse.AS_FOUND if labels is None else LabelUse.SCARCE
    (opened,) = open_sources(settings, Source(data, labels, split, domain, label_use=use))
    if pictures is not None:
        check_writable(Path(pictures), folder=True)
        try:
            images = images_of(opened)
        except FerrymanError as error:
            raise FerrymanError(f"{error} --pictures needs images: pass those.") from error
    (embedded,) = Embedder(encoder, settings, image_size).embed_all(opened)
    labelled = embedded.labels != UNLABELLED
    if labelled.all() and labels is None:
        warn(f"{embedded.name} is wholly labelled. The choice ignores its labels.")
        labelled = ~labelled
    if budget > (waiting := int((~labelled).sum())):
        raise FerrymanError(f"--budget is {budget}, but {waiting:,} images lack a label. Lower it.")
    rows = most_informative(embedded.embeddings, labelled, budget, settings.seed)
    ids = [embedded.ids[row] for row in rows]
    if out:
        earlier = np.flatnonzero(labelled & (labels is not None))
        with csv_rows(out, ["id", "label"]) as write:
            write(
                (embedded.ids[row], embedded.class_names[embedded.labels[row]]) for row in earlier
            )
            write((image_id, "") for image_id in ids)
    if pictures is not None:
        copy_pictures(images.with_ids(ids), Path(pictures))
    return SelectResult(ids, out)
