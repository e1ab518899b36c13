"""`label`: label the most useful images on a local page, and save a classifier."""

import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.options import Option, PathLike
from ferryman.core.settings import EmbeddingOptions, Settings
from ferryman.labelling.result import LabelResult
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb


@verb("photos/ --labels labels.csv")
def label(
    data: Annotated[Any, o.data_option("Images, or embeddings whose images are still there.")],
    *,
    labels: Annotated[PathLike, o.path_option("The CSV file to write, or to continue.", "FILE")],
    encoder: o.MaybeEncoder = None,
    refine: o.Refine = "auto",
    task: o.Task = None,
    normal: o.Normal = None,
    false_alarms: o.FalseAlarms = None,
    zoom: o.Zoom = None,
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
    The page opens on a quick encoder, which is replaced by a refined one while you label.
    For defects, it shows the most unusual parts first, each with its heat map. For a map, you
    click on the scenes, and see the map change.

    Returns
    -------
    LabelResult
        The counts, and the accuracy that was reached.

    Examples
    --------
    >>> ferryman.label("field", labels="labels.csv", encoder="run")  # doctest: +SKIP
    """
    from ferryman.data.sources import Source
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.outputs import class_names
    from ferryman.labelling.opening import PageRequest, open_page
    from ferryman.labelling.saving import claim
    from ferryman.labelling.server import serving

    file, embedder = Path(labels), Embedder(encoder, Settings(**shared), image_size)
    folder = Path(out or file.with_name(f"{file.stem}-model"))
    claim(folder, overwrite, [data, labels, classes])
    options = {"normal": normal, "false_alarms": false_alarms, "zoom": zoom, "refine": refine}
    source, names = Source(data, None, split, domain), class_names(classes) or []
    request = PageRequest(source, file, folder, embedder, names, groups, options, overwrite)
    api, prepare = open_page(task, request)
    with serving(api, port) as address:
        print(
            f"Label at {address}\nFinish there, or press Ctrl-C here.", file=sys.stderr, flush=True
        )
        if browser:  # One that runs in the terminal would block.
            threading.Thread(target=webbrowser.open, args=(address,), daemon=True).start()
        prepare()
        with suppress(KeyboardInterrupt):
            api.keep_fitting()
    return api.result()
