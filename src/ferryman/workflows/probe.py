"""`probe`: how well simple classifiers do on an encoder's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, Unpack

from ferryman.core.errors import FerrymanError, require_choice
from ferryman.core.options import Option, names_in
from ferryman.core.progress import progress
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import Settings, SharedOptions
from ferryman.workflows import options as o
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.probes.tasks import Score


@dataclass
class ProbeResult(Result):
    """What `probe` measured.

    Attributes
    ----------
    results : dict of str to Score
        Each probe's `accuracy`, with the `low` and `high` ends of its 95% interval.
    n_train, n_test : int
        How many labelled images each side has.
    shots, ways : int or None
        As given.
    draws : int
        How many tasks were scored.
    """

    results: "dict[str, Score]"
    n_train: int
    n_test: int
    shots: int | None
    ways: int | None
    draws: int

    def summary(self) -> list[str | Table]:
        task = [f"{n} {word}" for n, word in ((self.shots, "shots"), (self.ways, "ways")) if n]
        drawn = f"; {', '.join(task)}, {self.draws} draws" if task else ""
        rows = [
            [name, percent(each.accuracy), f"{percent(each.low)} to {percent(each.high)}"]
            for name, each in self.results.items()
        ]
        return [
            f"{self.n_train:,} training and {self.n_test:,} test images{drawn}",
            Table(["probe", "accuracy", "95% interval"], rows),
        ]


@verb("train/ test/ --encoder run --shots 5")
def probe(
    train: Annotated[Any, o.data_option("Labelled images or embeddings to fit on.", "TRAIN")],
    test: Annotated[Any, o.data_option("Labelled images or embeddings to score on.", "TEST")],
    *,
    encoder: o.MaybeEncoder = None,
    probes: Annotated[
        str | Sequence[str] | None,
        Option(f"Any of {o.PROBE_NAMES}, with commas.", "NAMES", "str or list of str"),
    ] = None,
    shots: Annotated[
        int | None, Option("Draw this many training images a class.", "N", least=1)
    ] = None,
    ways: Annotated[int | None, Option("Draw tasks of this many classes.", "K", least=2)] = None,
    draws: Annotated[int, Option("How often to draw `shots` and `ways`.", "N", least=2)] = 50,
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
    **shared: Unpack[SharedOptions],
) -> ProbeResult:
    """Compare simple classifiers on an encoder.

    Images are embedded once. augmented-mean runs unasked only on embeddings that have views.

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
    import numpy as np

    from ferryman.embedding.embedder import Embedder
    from ferryman.inputs.classes import classes_of, on_classes
    from ferryman.inputs.opening import open_sources
    from ferryman.inputs.preparing import require_views, unit_length, warn_of_overlap
    from ferryman.inputs.probing import check_probe_sets
    from ferryman.inputs.source import LabelUse, Source
    from ferryman.probes.tasks import PROBES, draw_tasks, score

    settings, names = Settings(**shared), names_in(probes)
    for name in names:
        require_choice("--probes", name, PROBES)
    first, second = open_sources(
        settings,
        Source(train, train_labels, train_split, train_domain, "train", LabelUse.REQUIRED),
        Source(test, test_labels, test_split, test_domain, "test", LabelUse.REQUIRED),
    )
    check_probe_sets(first, second, shots, ways)
    has_views = getattr(first, "views", None) is not None
    names = names or [name for name in PROBES if name != "augmented-mean" or has_views]
    if "augmented-mean" in names:
        require_views(first)
    embedder = Embedder(encoder, settings, image_size, layer)
    embedded = embedder.embed_all(first, second, n_views=[n_views * ("augmented-mean" in names)])
    warn_of_overlap(*embedded)
    classes = classes_of(*embedded)
    fit_on, test_on = (on_classes(unit_length(e) if normalize else e, classes) for e in embedded)
    tasks = [(np.arange(len(fit_on)), np.arange(len(test_on)))]
    if shots or ways:
        tasks = list(draw_tasks(fit_on, test_on, shots, ways, draws, settings.seed))
    if not tasks:
        raise FerrymanError(f"No drawn task has an image in {test_on.name}. Raise --ways.")
    results = {}
    with progress("Probing", len(names)) as report:
        for done, name in enumerate(names):
            report(done, name)
            results[name] = score(name, fit_on, test_on, tasks, settings.seed)
    return ProbeResult(results, len(fit_on), len(test_on), shots, ways, len(tasks))
