"""`fit`: a few labels, a source, unlabelled images, or any mix of them, to a model."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, counted, require_choice
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.classifiers.label_noise import Suspect
    from ferryman.core.groups import Grouping
    from ferryman.models.classification import GroupAccuracy
    from ferryman.models.review import Review

_CLASSES_SHOWN = _GROUPS_SHOWN = _SUSPECTS_SHOWN = 10


@dataclass
class FitResult(Result):
    """What `fit` built. It can be passed wherever the path of its folder can.

    Attributes
    ----------
    out : Path
        The model folder.
    method : str
        The method that was chosen.
    classes : list of str
        The classes that the model can predict.
    n_labelled, n_unlabelled, n_source : int
        The number of images of each kind that it was given.
    cross_validation : dict of str to float
        The accuracy of each method on held-out labels of the target. With `balanced`, it is the
        mean recall.
    interval : dict of str to float, or None
        The `low` and `high` ends of the 95% interval for the chosen method.
    recall : dict of str to float
        For each class, the fraction of its held-out images that the chosen method got right.
    balanced : bool
        Whether every class was given the same weight.
    suspects : list of Suspect
        Up to 1,000 labels that may be wrong, the most doubtful first. Each has the image's `id`,
        its `label`, the `suggested` class, and a `score`: the probability that the label is wrong.
    groups : Grouping or None
        What the labelled images were grouped `by`, and the number `n` of groups. The accuracy, its
        interval and the recalls are then those for new groups. With fewer than three groups, there
        are no such figures.
    by_group : list of GroupAccuracy
        Each group's `name`, its number `n` of held-out images, and the `accuracy` on them.
    review : Review or None
        With `max_error`, the confidence `threshold`, the `share` of held-out images that would be
        reviewed, the `error` on the others, and the `curve` of error against coverage. If the rate
        cannot be promised, `share` is 1, and `more_labels` estimates how many more would do.
    """

    out: Path
    method: str
    classes: list[str]
    n_labelled: int
    n_unlabelled: int
    n_source: int
    cross_validation: dict[str, float]
    interval: dict[str, float] | None = None
    recall: dict[str, float] = field(default_factory=dict)
    balanced: bool = False
    suspects: "list[Suspect]" = field(default_factory=list)
    groups: "Grouping | None" = None
    by_group: "list[GroupAccuracy]" = field(default_factory=list)
    review: "Review | None" = None

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        chosen = "chosen"
        if self.interval:
            chosen += f", 95% interval {self.interval['low']:.0%} to {self.interval['high']:.0%}"
        rows = [
            [name, percent(accuracy), chosen if name == self.method else ""]
            for name, accuracy in self.cross_validation.items()
        ]
        measure = "cross-validated " + ("mean recall" if self.balanced else "accuracy")
        weakest = sorted(self.recall.items(), key=lambda pair: pair[1])[:_CLASSES_SHOWN]
        recalls = [[name, percent(recall)] for name, recall in weakest]
        heading = "weakest classes" if len(weakest) < len(self.recall) else "class"
        return [
            f"Fitted a classifier for {len(self.classes):,} classes with the method "
            f"{self.method!r}, from {self._images_used()}.",
            *self._scope(),
            *([Table(["method", measure, ""], rows)] if rows else []),
            *([Table([heading, "recall"], recalls)] if recalls else []),
            *self._weakest_groups(),
            *self._likely_suspects(),
            *self._review(),
            f"The model is in {self.out}.",
        ]

    def _scope(self) -> list[str]:
        if self.groups and self.groups.too_few:
            return [
                f"The labelled images form only {self.groups}, so the accuracy on new groups "
                "cannot be told. Label images from at least three, or pass --groups none for the "
                "accuracy on more images from the same ones."
            ]
        if not self.cross_validation:
            return []
        if self.groups:
            return [
                f"The labelled images form {self.groups}. Whole groups were held out, so these "
                "figures are for new groups."
            ]
        return [
            "No groups, such as slides or parts, were held out, so these figures are for more "
            "images from the same sources."
        ]

    def _weakest_groups(self) -> list[Table]:
        weakest = sorted(self.by_group, key=lambda each: (each.accuracy, -each.n))[:_GROUPS_SHOWN]
        rows = [[each.name, f"{each.n:,}", percent(each.accuracy)] for each in weakest]
        heading = "weakest groups" if len(weakest) < len(self.by_group) else "group"
        return [Table([heading, "images", "accuracy"], rows)] if rows else []

    def _review(self) -> list[str]:
        if not (review := self.review):
            return []
        rate = f"{100 * review.max_error:g}%"
        picture = [f"{self.out / 'review.png'} shows the error against the share that is reviewed."]
        if review.error is not None:
            unsure = f", and those with a confidence below {percent(review.threshold)}"
            unsure *= review.threshold > 1 / len(self.classes)
            return [
                f"To keep the error below {rate}, about {review.share:.0%} of the predictions go "
                f"to review: novel images{unsure}. Of the other held-out images, "
                f"{percent(review.error)} were wrong.",
                *picture,
            ]
        where = " from other groups" * bool(self.groups)
        remedy = f"Label more images{where}, so that the error can be measured."
        if review.more_labels:
            remedy = f"It needs about {review.more_labels:,} more labels{where}."
        elif review.curve:
            remedy = (
                "Even the most confident predictions are wrong about that often or more. Raise "
                f"--max-error, or improve the model with more labels{where} or `ferryman refine`."
            )
        opening = f"An error below {rate} cannot be promised, so every prediction goes to review."
        return [f"{opening} {remedy}", *picture * bool(review.curve)]

    def _images_used(self) -> str:
        counts = {
            "labelled": self.n_labelled,
            "unlabelled": self.n_unlabelled,
            "source": self.n_source,
        }
        *first, last = (counted(n, f"{kind} image") for kind, n in counts.items() if n)
        return f"{', '.join(first)} and {last}" if first else last

    def _likely_suspects(self) -> list[str | Table]:
        likely = [each for each in self.suspects if each.likely]
        rows = [  # Other labels never make it certain.
            [s.id, s.label, s.suggested, f"{min(s.score, 0.99):.0%}"]
            for s in likely[:_SUSPECTS_SHOWN]
        ]
        if not likely:
            return []
        return [
            f"Labels that are probably wrong: {len(likely):,}. `ferryman label` shows them, and "
            "--json lists them all.",
            Table(["image", "label", "suggested", "probability that it is wrong"], rows),
        ]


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
    probe: Annotated[
        str | None, Option(f"Fit only this probe: one of {o.PROBE_NAMES}.", "NAME")
    ] = None,
    balanced: Annotated[
        bool, Option("Give rare classes, such as defects, the same weight as common ones.")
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
    """Fit a classifier from a few labels, from another domain's labels, or from both.

    It also learns from the unlabelled images, unless cross-validation favours a simpler method.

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
    from ferryman.report.plots import draw_review

    if probe is not None:
        require_choice("--probe", probe, PROBES)
    settings, folder = Settings(**shared), Path(out)
    claim_model(folder, overwrite, [target, source, unlabelled, labels, source_labels])
    sources = {"target": Source(target, labels, split, domain, "", LabelUse.SCARCE)}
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

    embedder = Embedder(encoder, settings, image_size, layer)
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
