"""`probe`: how well simple classifiers do on an encoder's embeddings."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed, require_at_least, require_choice
from ferryman.core.labels import lookalike_warnings
from ferryman.core.progress import progress
from ferryman.core.results import Result, Table, percent
from ferryman.data.choice import SharedColumn
from ferryman.data.images import ImageSet
from ferryman.probes.tasks import PROBES, Score, draw_tasks, score
from ferryman.workflows.support.classes import (
    classes_of,
    labelled_part,
    on_classes,
    require_views,
    unit_length,
)
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, names_in
from ferryman.workflows.support.verb import verb


@dataclass
class ProbeResult(Result):
    results: dict[str, Score]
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


@verb
def probe(
    train: Data,
    test: Data,
    *,
    encoder: EncoderSpec = None,
    probes: str | Sequence[str] | None = None,
    shots: int | None = None,
    ways: int | None = None,
    draws: int = 50,
    n_views: int = 8,
    normalize: bool = False,
    image_size: int | None = None,
    layer: str = "backbone",
    train_labels: Labels = None,
    train_split: str | None = None,
    train_domain: str | None = None,
    test_labels: Labels = None,
    test_split: str | None = None,
    test_domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> ProbeResult:
    """Fit probes on `train` and score them on `test`. Images are embedded once.

    `shots` keeps that many training images a class and `ways` that many classes, over `draws`
    seeded draws. `augmented-mean` uses `n_views` views of each training image, and runs unasked
    only on embeddings that already have views.
    """
    for option, value, least in (("shots", shots, 1), ("ways", ways, 2), ("draws", draws, 2)):
        require_at_least(f"--{option}", value, least)
    require_at_least("--n-views", n_views, 1)
    names = names_in(probes)
    for name in names:
        require_choice("--probes", name, PROBES)
    embedding = Embedding(encoder, image_size, device, skip_unreadable, layer, seed)
    warnings = embedding.warnings
    column = SharedColumn(label_column)
    opened = [
        labelled_part(side.open(warnings, limit, seed), f"--{side.role}-labels", warnings)
        for side in (
            Input(train, "train", train_labels, train_split, train_domain, column),
            Input(test, "test", test_labels, test_split, test_domain, column),
        )
    ]
    column.check_found()
    warnings += _check_classes(opened[0], opened[1], shots, ways)
    has_views = getattr(opened[0], "views", None) is not None
    names = names or [name for name in PROBES if name != "augmented-mean" or has_views]
    if "augmented-mean" in names:
        require_views(opened[0])
    embedded = embedding.embed_all(*opened, n_views=[n_views * ("augmented-mean" in names), 0])
    classes = classes_of(*embedded)
    fit_on, test_on = (on_classes(unit_length(e) if normalize else e, classes) for e in embedded)
    tasks = [(np.arange(len(fit_on)), np.arange(len(test_on)))]
    if shots or ways:
        tasks = list(draw_tasks(fit_on, test_on, shots, ways, draws, seed))
    if not tasks:
        raise FerrymanError(f"No drawn task has an image in {test_on.name}. Raise --ways.")
    results = {}
    with progress("Probing", len(names)) as report:
        for done, name in enumerate(names):
            report(done, name)
            results[name] = score(name, fit_on, test_on, tasks, seed)
    return ProbeResult(
        results, len(fit_on), len(test_on), shots, ways, len(tasks), warnings=warnings
    )


def _check_classes(
    train: Embeddings | ImageSet, test: Embeddings | ImageSet, shots: int | None, ways: int | None
) -> list[str]:
    known, tested = classes_of(train), classes_of(test)
    if len(known) < 2:
        raise FerrymanError(f"{train.name} has the single class {known[0]!r}. A probe needs two.")
    if not set(known) & set(tested):
        raise FerrymanError(
            f"{train.name} ({listed(known, 4)}) and {test.name} ({listed(tested, 4)}) share no "
            "class. Classes are matched by name: spell them alike."
        )
    if ways and ways > len(known):
        raise FerrymanError(
            f"--ways is {ways}, but {train.name} has {len(known)} classes. Lower it."
        )
    warnings = lookalike_warnings(known + tested)
    if unknown := [name for name in tested if name not in known]:
        fate = "are in no task" if ways else "count as errors"
        warnings.append(
            f"{train.name} lacks the test classes {listed(unknown)}, whose images {fate}."
        )
    if absent := [name for name in known if name not in tested]:
        warnings.append(f"{test.name} has no image of {listed(absent)}, so those go untested.")
    counts = np.bincount(train.labels)
    if shots and (short := [train.class_names[c] for c, n in enumerate(counts) if 0 < n < shots]):
        warnings.append(
            f"{train.name} has fewer than {shots} images of {listed(short)}. All are used."
        )
    return warnings
