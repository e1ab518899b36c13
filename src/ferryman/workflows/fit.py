"""`fit`: a few labels, a source, unlabelled images, or any mix of them, to a model."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.core.options import Option, PathLike
from ferryman.core.settings import FastOptions, Settings
from ferryman.core.warnings import warn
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
    task: o.Task = None,
    normal: o.Normal = None,
    false_alarms: o.FalseAlarms = None,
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
    labels: Annotated[Any, o.labels_option(flags=("--labels", "--target-labels"))] = None,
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
    """Fit a classifier from a few labels or another domain's, or a detector from good parts.

    A classifier also learns from the unlabelled images, unless cross-validation favours a simpler
    method. With `normal`, it fits a detector of defects, which needs no defective image.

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
    from ferryman.classifiers.few_labels import FewLabelClassifier
    from ferryman.classifiers.probes import PROBES
    from ferryman.data.checks import require_views
    from ferryman.data.classes import classes_of
    from ferryman.data.groups.finding import check_groups
    from ferryman.data.sources import LabelUse, Source
    from ferryman.data.tables.templates import chosen_for_training
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import open_for
    from ferryman.models.classification import TrainingData, check_classes, fit_model
    from ferryman.models.stored import claim_model, save_model
    from ferryman.models.tasks import DEFECTS, chosen_task
    from ferryman.report.plots import draw_review
    from ferryman.workflows.fit_defects import fit_defects

    if probe is not None:
        require_choice("--probe", probe, PROBES)
    settings, folder = Settings(**shared), Path(out)
    claim_model(folder, overwrite, [target, source, unlabelled, labels, source_labels])
    sources = {"target": Source(target, labels, split, domain, "", LabelUse.SCARCE)}
    for_classes = {"probe": probe, "balanced": balanced, "max_error": max_error, "source": source}
    for_classes |= {"unlabelled": unlabelled, "layer": layer, "resize": settings.resize}
    embedder = Embedder(encoder, settings, image_size, layer)
    if chosen_task(task, {"normal": normal, "false_alarms": false_alarms}, for_classes) == DEFECTS:
        return fit_defects(sources["target"], folder, embedder, normal, false_alarms, groups)
    for each in (
        Source(source, source_labels, source_split, source_domain, "source", LabelUse.REQUIRED),
        Source(
            unlabelled, None, unlabelled_split, unlabelled_domain, "unlabelled", LabelUse.UNREAD
        ),
    ):
        if each.data is not None:
            sources[each.role] = each
    opened = dict(zip(sources, open_for(settings, *sources.values(), encoder=encoder), strict=True))
    check_classes(opened["target"], opened.get("source"))
    role = "target" if classes_of(opened["target"]) else "source"
    check_groups(groups, opened[role].samples, opened[role].name)
    if max_error is not None and role != "target":
        raise FerrymanError(
            f"--max-error needs labels of {opened['target'].name}, on which to measure the error. "
            "Label some of its images, or leave out --max-error."
        )
    views = dict.fromkeys(opened, 0)
    if probe == "augmented-mean":
        require_views(opened[role])
        views[role] = n_views

    embedded = embedder.embed_all(*opened.values(), n_views=[*views.values()])
    network = embedder.encoder_to_store(*embedded)
    data = TrainingData(**dict(zip(opened, embedded, strict=True))).grouped(groups)
    if max_error is not None and chosen_for_training(labels, data.target).any():
        warn(
            f"The images in {labels} were chosen for training, and are not a random sample. The "
            "error outside review may be higher on other images."
        )
    found = fit_model(
        str(folder), data, FewLabelClassifier(probe, balanced, settings.seed), max_error
    )
    review = found.review
    draw = partial(draw_review, review) if review and review.curve else None
    save_model(found.model, folder, network, draw_review=draw)
    return FitResult(
        folder,
        found.model.method,
        found.model.classes,
        found.n_labelled,
        found.n_unlabelled,
        len(data.source or ()),
        found.cross_validation,
        found.interval,
        found.recall,
        balanced,
        found.suspects,
        found.groups,
        found.by_group,
        found.review,
    )
