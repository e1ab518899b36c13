"""`label`: from a heap of images to a classifier, in one sitting."""

import sys
import threading
import webbrowser
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@dataclass
class LabelResult(Result):
    """How things stood when the page was closed.

    Attributes
    ----------
    labels : Path
        The label file.
    n, n_labelled, n_held_out : int
        How many images there are, how many have a label, and how many of those only measure.
    classes : dict of str to int
        The labels of each class.
    accuracy : float or None
        On the held-out images, if there are enough.
    interval : dict of str to float, or None
        `low` and `high` of its 95% interval.
    n_passed_over : int
        How many random images were skipped. The accuracy says nothing of images like those.
    out : Path or None
        The model's folder, if one was saved.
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

    def summary(self) -> list[str | Table]:
        parts: list[str | Table] = [
            f"{self.labels} labels {self.n_labelled:,} of {self.n:,} images. The same command goes "
            "on from there."
        ]
        if span := self.interval:
            parts.append(
                f"Accuracy on {self.n_held_out:,} held-out labels: {percent(self.accuracy)} "
                f"({span['low']:.0%} to {span['high']:.0%})."
            )
            if self.n_passed_over:
                parts.append(f"Random images skipped, and not counted: {self.n_passed_over:,}.")
        return [*parts, f"The model is in {self.out}." if self.out else "No model was saved."]


@verb("photos/ --labels labels.csv")
def label(
    data: Annotated[Any, o.data_option("Images, or embeddings whose images are still there.")],
    *,
    labels: Annotated[PathLike, o.path_option("The CSV file to write, or to go on with.", "FILE")],
    encoder: o.MaybeEncoder = None,
    classes: Annotated[
        Any,
        Option(
            "Names to start with, one a line. An image–text encoder suggests them without a label.",
            "FILE",
            "path or sequence",
            "Or the names themselves.",
        ),
    ] = None,
    out: Annotated[
        PathLike | None,
        o.path_option("Where the page saves the model. Default: beside `labels`.", "MODEL"),
    ] = None,
    port: Annotated[int, Option("0 is any free one.", "N", least=0, most=65_535)] = 0,
    browser: Annotated[
        bool, Option("Open the page in a browser.", flags=("--browser/--no-browser",))
    ] = True,
    image_size: o.ImageSize = None,
    split: o.Split = None,
    domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[EmbeddingOptions],
) -> LabelResult:
    """Label the most useful images on a local page, until the classifier is good enough.

    It prints the page's address, and runs until you finish there or press Ctrl-C. Each label is
    saved at once.

    Returns
    -------
    LabelResult
        The counts, and the accuracy that was reached.

    Examples
    --------
    >>> ferryman.label("field", labels="labels.csv", encoder="run")  # doctest: +SKIP
    """
    from ferryman.data.label_templates import claim_notes
    from ferryman.embedding.class_names import class_names
    from ferryman.embedding.embedder import Embedder
    from ferryman.labelling.desk import Desk
    from ferryman.labelling.opening import open_heap
    from ferryman.labelling.saving import claim
    from ferryman.labelling.server import serving

    settings, file = Settings(**shared), Path(labels)
    folder = Path(out or file.with_name(f"{file.stem}-model"))
    claim(folder, overwrite, [data, labels, classes])
    names = class_names(classes) or []
    opened, images = open_heap(data, encoder, file, split, domain, settings)
    claim_notes(file, overwrite, "--labels")
    desk = Desk(opened.name, file, folder, Embedder(encoder, settings, image_size), overwrite)
    with serving(desk, port) as address:
        print(
            f"Label at {address}\nFinish there, or press Ctrl-C here.", file=sys.stderr, flush=True
        )
        if browser:  # One that runs in the terminal would block.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        desk.prepare(opened, images, names, settings)
        with suppress(KeyboardInterrupt):
            desk.sitting.keep_fitting(desk.closed.is_set)
    lesson, given = desk.sitting.refit(), desk.sitting.ledger.labels
    counts = len(desk.sitting.heap), len(given), len(lesson.held), dict(Counter(given.values()))
    saved = folder if desk.saved >= 0 else None
    result = LabelResult(file, *counts, None, None, lesson.passed_over, saved)
    if lesson.assessment:
        now = lesson.assessment.curve[-1]
        result.accuracy, result.interval = now.accuracy, {"low": now.low, "high": now.high}
    return result
