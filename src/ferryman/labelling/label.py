"""`label`: label the most useful images on a local page, and save a classifier."""

import sys
import threading
import webbrowser
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import counted
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.core.groups import Grouping


@dataclass
class LabelResult(Result):
    """The state of the labels when the page was closed.

    Attributes
    ----------
    labels : Path
        The label file.
    n, n_labelled, n_held_out : int
        The number of images, of labelled images, and of those held out to measure accuracy.
    classes : dict of str to int
        The number of labels per class.
    accuracy : float or None
        The accuracy on the held-out images, if there are enough of them.
    interval : dict of str to float, or None
        The `low` and `high` ends of its 95% interval.
    n_passed_over : int
        The number of random images that were skipped. The accuracy does not cover such images.
    out : Path or None
        The model's folder, if one was saved.
    outdated : bool
        Whether that model was saved before the latest changes, so that `accuracy` is not its own.
    groups : Grouping or None
        What the labelled images were grouped `by`, and the number `n` of groups. With three or
        more, the accuracy is that for new groups.
    """

    labels: Path
    n: int
    n_labelled: int
    n_held_out: int
    classes: dict[str, int]
    accuracy: float | None
    interval: dict[str, float] | None
    n_passed_over: int
    out: Path | None
    groups: "Grouping | None" = None
    outdated: bool = False

    def summary(self) -> list[str | Table]:
        from ferryman.labelling.active.assessment import ENOUGH_HELD_OUT

        parts: list[str | Table] = [
            f"{self.labels} has labels for {self.n_labelled:,} of the {self.n:,} images. To "
            "continue, run the same command again."
        ]
        if self.outdated:
            return [
                *parts,
                f"The model in {self.out} was not made from the present labels. To replace it, run "
                "the command again and save it under Finish.",
            ]
        if self.accuracy is not None and self.n_held_out < ENOUGH_HELD_OUT:
            parts.append(
                f"{self.accuracy * self.n_held_out:.0f} of {self.n_held_out} held-out labels were "
                "predicted correctly, which is too few to tell the accuracy."
            )
        elif span := self.interval:
            parts.append(
                f"Accuracy on {self.n_held_out:,} held-out labels: {percent(self.accuracy)} "
                f"(95% interval {span['low']:.0%} to {span['high']:.0%})."
            )
            if self.groups:
                scope = "more images from the same ones" if self.groups.too_few else "new groups"
                parts.append(f"The labelled images form {self.groups}. That figure is for {scope}.")
            if self.n_passed_over:
                parts.append(f"That does not count {counted(self.n_passed_over, 'skipped image')}.")
        return [*parts, f"The model is in {self.out}." if self.out else "No model was saved."]


@verb("photos/ --labels labels.csv")
def label(
    data: Annotated[Any, o.data_option("Images, or embeddings whose images are still there.")],
    *,
    labels: Annotated[PathLike, o.path_option("The CSV file to write, or to continue.", "FILE")],
    encoder: o.MaybeEncoder = None,
    task: o.Task = None,
    normal: o.Normal = None,
    false_alarms: o.FalseAlarms = None,
    classes: Annotated[
        Any,
        Option(
            "A file of class names to start with, one per line. With an image–text encoder, "
            "they are suggested before any image has a label.",
            "FILE",
            "path or sequence",
            "Or the names themselves.",
        ),
    ] = None,
    out: Annotated[
        PathLike | None,
        o.path_option("Where the page saves the model. Default: beside `labels`.", "MODEL"),
    ] = None,
    port: Annotated[
        int,
        Option("The port of the page. With 0, any free port is used.", "N", least=0, most=65_535),
    ] = 0,
    browser: Annotated[
        bool, Option("Open the page in a browser.", flags=("--browser/--no-browser",))
    ] = True,
    groups: o.Groups = "auto",
    image_size: o.ImageSize = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[EmbeddingOptions],
) -> LabelResult:
    """Label the most useful images on a local page, until the classifier is good enough.

    It prints the page's address, and runs until you finish there or press Ctrl-C. Each label is
    saved at once. If the images are sorted into one folder per class, it starts from those labels.
    For defects, it shows the most unusual parts first, each with its heat map.

    Returns
    -------
    LabelResult
        The counts, and the accuracy that was reached.

    Examples
    --------
    >>> ferryman.label("field", labels="labels.csv", encoder="run")  # doctest: +SKIP
    """
    from ferryman.data.groups.finding import check_groups
    from ferryman.data.origin import root_of
    from ferryman.data.tables.editing import LabelFile
    from ferryman.data.tables.templates import claim_notes
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.outputs import class_names
    from ferryman.labelling.api import PageApi
    from ferryman.labelling.class_task import ClassTask
    from ferryman.labelling.defect_task import DefectTask, normal_for
    from ferryman.labelling.saving import Task, claim
    from ferryman.labelling.server import serving
    from ferryman.labelling.session import open_pool
    from ferryman.models.tasks import DEFECTS, chosen_task

    settings, file = Settings(**shared), Path(labels)
    folder = Path(out or file.with_name(f"{file.stem}-model"))
    claim(folder, overwrite, [data, labels, classes])
    names = class_names(classes) or []
    task = chosen_task(task, {"normal": normal, "false_alarms": false_alarms}, {})
    opened, images, own = open_pool(data, encoder, file, split, domain, settings, task == DEFECTS)
    embedder = Embedder(encoder, settings, image_size)
    chosen: Task = ClassTask(embedder)
    if task == DEFECTS:
        earlier = LabelFile(file, images.ids, settings.label_column, root_of(images))
        chosen = DefectTask(embedder, normal_for(images, earlier, normal), false_alarms)
    check_groups(groups, opened.samples, opened.name)
    claim_notes(file, overwrite, "--labels")
    api = PageApi(opened.name, file, folder, chosen, overwrite)
    with serving(api, port) as address:
        print(
            f"Label at {address}\nFinish there, or press Ctrl-C here.", file=sys.stderr, flush=True
        )
        if browser:  # One that runs in the terminal would block.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        api.prepare(opened, images, own, names, groups, settings)
        with suppress(KeyboardInterrupt):
            api.session.keep_fitting(api.closed.is_set)
    if api.session.store.file.is_gone:
        api.write_labels()
    current, given = api.session.refit(), api.session.store.labels
    counts = len(api.session.data), len(given), len(current.held), dict(Counter(given.values()))
    standing = api.saved.standing(current)
    saved, outdated = None if standing == "none" else folder, standing == "outdated"
    result = LabelResult(file, *counts, None, None, current.passed_over, saved, None, outdated)
    if current.assessment:
        now = current.assessment.curve[-1]
        result.accuracy, result.interval = now.accuracy, {"low": now.low, "high": now.high}
        result.groups = current.assessment.groups
    return result
