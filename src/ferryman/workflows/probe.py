"""`probe`: how well simple classifiers do on an encoder's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.composite import Composite
from ferryman.core.errors import require_choice
from ferryman.core.options import Option, names_in
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import FastOptions, Settings
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.classifiers.evaluation import Score
    from ferryman.core.groups import Grouping


@dataclass(frozen=True)
class EncoderScores:
    """`images_per_second` includes decoding. It is None if no image had to be embedded."""

    name: str
    dim: int
    images_per_second: float | None
    results: "dict[str, Score]"


@dataclass
class ProbeResult(Result):
    """What `probe` measured.

    Attributes
    ----------
    results : dict of str to Score
        Each probe's `accuracy`, with the `low` and `high` ends of its 95% interval. With several
        encoders, these are the results of the last one.
    encoders : list of EncoderScores
        For each encoder, its `name`, `dim`, `images_per_second` and `results`.
    n_train, n_test : int
        The numbers of training and test images. Without a test set, `n_test` is 0.
    shots, ways : int or None
        The number of training images per class, and of classes per task, if they were given.
    draws : int
        The number of tasks or folds that were scored.
    groups : Grouping or None
        What the tested images were grouped `by`, and the number `n` of groups. The intervals then
        count groups, and without a test set, whole groups were held out.
    """

    results: "dict[str, Score]"
    n_train: int
    n_test: int
    shots: int | None
    ways: int | None
    draws: int
    encoders: list[EncoderScores] = field(default_factory=list)
    groups: "Grouping | None" = None

    def summary(self) -> list[str | Table]:
        task = [
            f"{n} {word}"
            for n, word in ((self.shots, "per class"), (self.ways, "classes per task"))
            if n
        ]
        drawn = f"; {', '.join(task)}, {self.draws} draws" if task else ""
        sides = f"{self.n_train:,} training and {self.n_test:,} test images{drawn}"
        if not self.n_test:
            sides = f"{self.n_train:,} labelled images{drawn or f', in {self.draws} folds'}"
        if self.groups and not self.groups.too_few:
            sides += f"; {'tested on' if self.n_test else 'held out in'} {self.groups}"
        if len(self.encoders) > 1:
            header = ["encoder", "images/s", *self.results]
            return [
                f"{sides}; accuracy and its 95% interval",
                Table(header, [*map(_row, self.encoders)]),
            ]
        rows = [
            [name, percent(each.accuracy), f"{percent(each.low)} to {percent(each.high)}"]
            for name, each in self.results.items()
        ]
        return [sides, Table(["probe", "accuracy", "95% interval"], rows)]


def _row(encoder: EncoderScores) -> list[str]:
    speed, scores = encoder.images_per_second, encoder.results.values()
    cells = (f"{percent(s.accuracy)} ({100 * s.low:.0f}–{100 * s.high:.0f})" for s in scores)
    return [encoder.name, "n/a" if speed is None else f"{speed:,.0f}", *cells]


@verb("train/ test/ --encoder run --shots 5")
def probe(
    train: Annotated[Any, o.data_option("Labelled images or embeddings to fit on.", "TRAIN")],
    test: Annotated[
        Any,
        o.data_option(
            "Labelled images or embeddings to score on. Default: cross-validate.", "TEST"
        ),
    ] = None,
    *,
    encoder: Annotated[
        Any,
        o.encoder_option("Repeat it to compare several. Default for images: DINOv2.", repeats=True),
    ] = None,
    probes: Annotated[
        str | Sequence[str] | None,
        Option(f"Any of {o.PROBE_NAMES}, separated by commas.", "NAMES", "str or list of str"),
    ] = None,
    shots: Annotated[
        int | None, Option("Draw this many training images per class.", "N", least=1)
    ] = None,
    ways: Annotated[int | None, Option("Draw tasks of this many classes.", "K", least=2)] = None,
    draws: Annotated[
        int, Option("The number of tasks to draw, with `shots` or `ways`.", "N", least=2)
    ] = 50,
    groups: o.Groups = "auto",
    n_views: o.AugmentedViews = 8,
    normalize: o.Normalize = False,
    image_size: o.ImageSize = None,
    layer: o.Layer = "backbone",
    train_labels: o.Labels = None,
    train_split: o.Split = None,
    train_domain: o.Domain = None,
    test_labels: o.Labels = None,
    test_split: o.Split = None,
    test_domain: o.Domain = None,
    **shared: Unpack[FastOptions],
) -> ProbeResult:
    """Measure encoders by the accuracy of simple classifiers on their embeddings.

    The images are embedded once. By default, augmented-mean is included only if the embeddings
    have views.

    Returns
    -------
    ProbeResult
        Each probe's accuracy, with an interval.

    Examples
    --------
    >>> result = ferryman.probe("train", "test", encoder="run", shots=5, draws=3)
    >>> list(result.results)
    ['mean', 'nearest-mean', 'knn', 'linear']
    """
    from ferryman.classifiers.evaluation import Protocol
    from ferryman.classifiers.probes import PROBES
    from ferryman.data.checks import (
        check_probe_sets,
        check_varied,
        require_views,
        unit_length,
        without_training_images,
    )
    from ferryman.data.classes import classes_of, on_classes
    from ferryman.data.duplicates import warn_of_overlap
    from ferryman.data.groups.finding import check_groups, grouped_for_probing
    from ferryman.data.images import ImageSet
    from ferryman.data.sources import LabelUse, Source
    from ferryman.embedding.embedder import Embedder
    from ferryman.embedding.provenance import open_for, provenance_of

    settings, names = Settings(**shared), names_in(probes)
    for name in names:
        require_choice("--probes", name, PROBES)
    use = LabelUse.REQUIRED
    sources = [Source(train, train_labels, train_split, train_domain, "train", use)]
    if test is not None:
        sources.append(Source(test, test_labels, test_split, test_domain, "test", use))
    encoders = list(encoder or [None]) if isinstance(encoder, list | tuple) else [encoder]
    stored = (known and known.composite for known in map(provenance_of, encoders))
    provenances = [None if own == Composite() else own for own in stored]
    first_with_own = next((n for n, own in enumerate(provenances) if own), 0)
    usual = provenances[first_with_own]
    opened = open_for(settings, *sources, encoder=encoders[first_with_own])
    check_probe_sets(opened, shots, ways, len(encoders))
    check_groups(groups, opened[0].samples, opened[0].name)
    has_views = getattr(opened[0], "views", None) is not None
    names = names or [name for name in PROBES if name != "augmented-mean" or has_views]
    if "augmented-mean" in names:
        require_views(opened[0])
    protocol, found = Protocol(names, shots, ways, draws, settings.seed), []
    embedders = [Embedder(each, settings, image_size, layer) for each in encoders]
    for embedder in embedders:  # A wrong name is refused before the first is run.
        embedder.load_for(*opened)
    earlier: list[Any] = []
    for embedder, each, own in zip(embedders, encoders, provenances, strict=True):
        sets = opened
        if own != usual and not (usual and own is None):  # A published one follows the others.
            sets = open_for(settings, *sources, encoder=each)
            embedder = Embedder(each, settings, image_size, layer)
        embedded = embedder.embed_all(*sets, n_views=[n_views * ("augmented-mean" in names)])
        check_varied(embedded[0])
        if test is not None:
            rest = without_training_images(*embedded)
            embedded[1:] = [] if rest is None else [rest]
        embedded = earlier = grouped_for_probing(embedded, groups, earlier)
        if embedded[1:]:
            pictured = tuple(each if isinstance(each, ImageSet) else None for each in sets)
            warn_of_overlap(embedded[0], embedded[1], pictured)
        classes = classes_of(*embedded)
        first, *second = (on_classes(unit_length(e) if normalize else e, classes) for e in embedded)
        results, tasks = protocol.scores(first, second[0] if second else None)
        name = first.meta.get("encoder", first.name)
        found.append(EncoderScores(name, first.width, embedder.images_per_second, results))
    tested = embedded[-1].samples.groups
    grouping = tested.grouping if tested else None
    sizes = len(first), sum(map(len, second))
    return ProbeResult(results, *sizes, shots, ways, tasks, found, grouping)
