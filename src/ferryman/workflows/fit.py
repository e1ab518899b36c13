"""`fit`: a few labels, a source, unlabelled images, or any mix of them, to a model."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.errors import require_choice
from ferryman.core.options import Option, PathLike
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.fit_result import FitResult
from ferryman.workflows.verb import verb


@verb("photos/ --labels to_label.csv --encoder run --out model")
def fit(
    target: Annotated[
        Any,
        o.data_option(
            "The images that the model is for. All, some or none of them may have labels.", "TARGET"
        ),
    ],
    *,
    out: Annotated[PathLike, o.path_option("The model folder to write.", "MODEL")],
    encoder: o.MaybeEncoder = None,
    refine: o.Refine = "auto",
    task: o.Task = None,
    normal: o.Normal = None,
    false_alarms: o.FalseAlarms = None,
    zoom: o.Zoom = None,
    probe: Annotated[
        str | None, Option(f"Fit only this probe: one of {o.PROBE_NAMES}.", "NAME")
    ] = None,
    balanced: Annotated[
        bool, Option("Give all classes the same weight. By default, only rare ones gain weight.")
    ] = False,
    groups: o.Groups = "auto",
    max_error: Annotated[
        float | None,
        Option(
            "Flag doubtful predictions for a person to review, so that at most this fraction of "
            "the others is wrong.",
            "RATE",
            least=0.0001,
            most=0.5,
        ),
    ] = None,
    source: Annotated[Any, o.data_option("Labelled images from another domain.")] = None,
    unlabelled: Annotated[
        Any, o.data_option("More images like the target's. Their labels are never read.")
    ] = None,
    n_views: o.AugmentedViews = 8,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    labels: Annotated[
        Any,
        o.labels_option(
            "For a map, they are points, vectors or masks.", flags=("--labels", "--target-labels")
        ),
    ] = None,
    split: Annotated[
        str | None, Option("The target's split.", "NAME", flags=("--split", "--target-split"))
    ] = None,
    domain: Annotated[
        str | None, Option("The target's domain.", "NAME", flags=("--domain", "--target-domain"))
    ] = None,
    source_labels: o.Labels = None,
    source_split: o.Split = None,
    source_domain: o.Domain = None,
    unlabelled_split: o.Split = None,
    unlabelled_domain: o.Domain = None,
    overwrite: o.Overwrite = False,
    **shared: Unpack[FastOptions],
) -> FitResult:
    """Fit a model from a few labels: for classes, tags, defects or a map.

    A classifier also learns from the unlabelled images, and adapts the encoder to them, unless
    cross-validation favours something simpler.
    With `normal`, it fits a detector of defects, which needs no defective image.
    For a map, `labels` is a table with the columns id, x, y and label, a file of vectors, or masks.

    Returns
    -------
    FitResult
        The model's folder, and the accuracy of each method.

    Examples
    --------
    >>> model = ferryman.fit("field", labels="sample.csv", encoder="run", out="model")
    >>> model.classes, model.n_labelled
    (['ant', 'bee', 'cat'], 12)
    """
    asked = locals() | shared
    from ferryman.classifiers.probes import PROBES
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.embedder import Embedder
    from ferryman.models.stored import claim_model
    from ferryman.models.tasks import check_options, implied_task
    from ferryman.workflows.tasks import with_task
    from ferryman.workflows.tasks.base import FitRequest, Task

    if probe is not None:
        require_choice("--probe", probe, PROBES)
    settings, folder = Settings(**shared), Path(out)
    claim_model(folder, overwrite, [target, source, unlabelled, labels, source_labels])
    own = Source(target, labels, split, domain, "", LabelUse.SCARCE)
    others = [
        Source(source, source_labels, source_split, source_domain, "source", LabelUse.REQUIRED),
        Source(
            unlabelled, None, unlabelled_split, unlabelled_domain, "unlabelled", LabelUse.UNREAD
        ),
    ]
    others = [each for each in others if each.data is not None]
    request = FitRequest(
        own, others, folder, Embedder(encoder, settings, image_size, layer), groups, asked
    )

    def fitted(chosen: Task) -> FitResult:
        check_options(chosen.name, asked)
        return chosen.fit(request)

    return with_task(task or implied_task(asked, labels), fitted, own, settings)
