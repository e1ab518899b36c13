"""`fit`: a few labels, a source, unlabelled images, or any mix of them, to a model."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import require_choice
from ferryman.core.options import Option, PathLike
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.models.label_review import Suspect

_CLASSES_SHOWN = _SUSPECTS_SHOWN = 10


@dataclass
class FitResult(Result):
    """What `fit` built. It stands for its folder wherever a path is taken.

    Attributes
    ----------
    out : Path
        The model folder.
    method : str
        The method that was chosen.
    classes : list of str
        The classes that it can predict.
    n_labelled, n_unlabelled, n_source : int
        How many images of each kind it was given.
    cross_validation : dict of str to float
        Each tried method's accuracy on held-out target labels. With `balanced`, the mean recall.
    interval : dict of str to float, or None
        `low` and `high` of a 95% interval around the chosen method's figure.
    recall : dict of str to float
        The share of each class's held-out labels that the chosen method got right.
    balanced : bool
        As given.
    suspects : list of Suspect
        Labels that may be wrong, the worst first, and 1,000 at most. Each has the image's `id`, its
        `label`, the `suggested` class, and as `score` the estimated chance that it is wrong.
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

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        chosen = "chosen"
        if self.interval:
            chosen += f", probably {self.interval['low']:.0%} to {self.interval['high']:.0%}"
        rows = [
            [name, percent(accuracy), chosen if name == self.method else ""]
            for name, accuracy in self.cross_validation.items()
        ]
        measure = "cross-validated " + ("mean recall" if self.balanced else "accuracy")
        weakest = sorted(self.recall.items(), key=lambda pair: pair[1])[:_CLASSES_SHOWN]
        recalls = [[name, percent(recall)] for name, recall in weakest]
        heading = "weakest classes" if len(weakest) < len(self.recall) else "class"
        return [
            f"Fitted {len(self.classes)} classes ({self.method}), given {self.n_labelled:,} "
            f"labelled, {self.n_unlabelled:,} unlabelled and {self.n_source:,} source images.",
            *([Table(["method", measure, ""], rows)] if rows else []),
            *([Table([heading, "recall"], recalls)] if recalls else []),
            *self._suspects_told(),
            f"The model is in {self.out}.",
        ]

    def _suspects_told(self) -> list[str | Table]:
        likely = [each for each in self.suspects if each.likely]
        rows = [[s.id, s.label, s.suggested, f"{s.score:.0%}"] for s in likely[:_SUSPECTS_SHOWN]]
        if not likely:
            return []
        return [
            f"Suspect labels: {len(likely):,}. `ferryman label` shows them, and --json lists them.",
            Table(["image", "label", "suggested", "chance that it is wrong"], rows),
        ]


@verb("photos/ --labels to_label.csv --encoder run --out model")
def fit(
    target: Annotated[Any, o.data_option("Labelled wholly, partly or not at all.", "TARGET")],
    *,
    out: Annotated[PathLike, o.path_option("The model folder to write.", "MODEL")],
    encoder: o.MaybeEncoder = None,
    probe: Annotated[
        str | None, Option(f"Fit just one of {o.PROBE_NAMES}, unadapted.", "NAME")
    ] = None,
    balanced: Annotated[
        bool, Option("Count every class alike, however rare, as when looking for defects.")
    ] = False,
    source: Annotated[Any, o.data_option("Labelled images from another domain.")] = None,
    unlabelled: Annotated[
        Any, o.data_option("More images of the target, whose labels are never read.")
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
    """Build a classifier from a few labels, a source, or both.

    It uses all the data, unless cross-validation shows that less of it does better.

    Returns
    -------
    FitResult
        The model's folder, and how each method did.

    Examples
    --------
    >>> model = ferryman.fit("field", labels="sample.csv", encoder="run", out="model")
    >>> model.classes, model.n_labelled
    (['ant', 'bee', 'cat'], 12)
    """
    from ferryman.classifiers.evaluation import PROBES
    from ferryman.data.checks import require_views
    from ferryman.data.classes import classes_of
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import open_for
    from ferryman.models.label_review import review_labels
    from ferryman.models.stored import Model, claim_model, model_meta, save_model
    from ferryman.models.teaching import TrainingData, check_classes

    if probe is not None:
        require_choice("--probe", probe, PROBES)
    settings, folder = Settings(**shared), Path(out)
    claim_model(folder, overwrite, [target, source, unlabelled, labels, source_labels])
    given = [
        Source(target, labels, split, domain, "", LabelUse.SCARCE),
        Source(source, source_labels, source_split, source_domain, "source", LabelUse.REQUIRED),
        Source(
            unlabelled, None, unlabelled_split, unlabelled_domain, "unlabelled", LabelUse.UNREAD
        ),
    ]
    sources = {
        each.role or "target": each for each in given if each.data is not None or not each.role
    }
    opened = dict(zip(sources, open_for(settings, *sources.values(), encoder=encoder), strict=True))
    check_classes(opened["target"], opened.get("source"))
    teacher = "target" if classes_of(opened["target"]) else "source"
    if probe == "augmented-mean":
        require_views(opened[teacher])
    views = [n_views * (probe == "augmented-mean" and role == teacher) for role in opened]
    embedder = Embedder(encoder, settings, image_size, layer)
    sets = dict(zip(opened, embedder.embed_all(*opened.values(), n_views=views), strict=True))
    network = embedder.encoder_to_store(*sets.values())
    data = TrainingData.of(sets["target"], sets.get("source"), sets.get("unlabelled"), not probe)
    found = data.fit(probe, settings.seed, balanced)
    meta, record = model_meta(*sets.values()), data.record(found)
    save_model(
        Model(folder, found.classifier, found.detector, data.classes, found.method, meta, record),
        network,
    )
    counts = len(data.labelled), len(data.pool), len(data.source or ())
    result = FitResult(
        folder, found.method, data.classes, *counts, found.validated, balanced=balanced
    )
    result.suspects = review_labels(data.teacher)
    if found.validated and found.validation:
        low, high = found.validation.interval(data.teacher.embeddings)
        result.interval = {"low": low, "high": high}
        result.recall = found.validation.recall(data.classes)
    return result
