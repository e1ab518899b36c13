"""`fit`: a few labels, a source, unlabelled images, or any mix of them, to a model."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ferryman.core.embeddings import Embeddings, check_space
from ferryman.core.errors import FerrymanError, listed, require_at_least, require_choice
from ferryman.core.labels import UNLABELLED, lookalike_warnings
from ferryman.core.results import Result, Table, percent
from ferryman.data.choice import SharedColumn
from ferryman.data.images import ImageSet
from ferryman.probes import transfer
from ferryman.probes.tasks import PROBES
from ferryman.workflows.support.classes import classes_of, labelled_part, on_classes, require_views
from ferryman.workflows.support.embedding import Embedding, EncoderSpec
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike
from ferryman.workflows.support.model import Model, check_model_destination, save_model
from ferryman.workflows.support.verb import verb

_FEWEST_TO_ADAPT_TO = 10


@dataclass
class FitResult(Result):
    """`cross_validation` has each tried method's accuracy on held-out target labels."""

    out: Path
    method: str
    classes: list[str]
    n_labelled: int
    n_unlabelled: int
    n_source: int
    cross_validation: dict[str, float]

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        rows = [
            [name, percent(accuracy), "chosen" if name == self.method else ""]
            for name, accuracy in self.cross_validation.items()
        ]
        return [
            f"Fitted {len(self.classes)} classes ({self.method}), given {self.n_labelled:,} "
            f"labelled, {self.n_unlabelled:,} unlabelled and {self.n_source:,} source images.",
            *([Table(["method", "cross-validated accuracy", ""], rows)] if rows else []),
            f"The model is in {self.out}.",
        ]


@verb
def fit(
    target: Data,
    *,
    out: PathLike,
    encoder: EncoderSpec = None,
    probe: str | None = None,
    source: Data = None,
    unlabelled: Data = None,
    n_views: int = 8,
    image_size: int | None = None,
    layer: str = "backbone",
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    source_labels: Labels = None,
    source_split: str | None = None,
    source_domain: str | None = None,
    unlabelled_split: str | None = None,
    unlabelled_domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> FitResult:
    """Build a classifier for `target`, which may be labelled wholly, partly or not at all.

    `source` is labelled and from another domain. `unlabelled` is more of the target: any labels
    that it has are never read. A named `probe` is fitted plainly, without adaptation.
    """
    if probe is not None:
        require_choice("--probe", probe, PROBES)
    require_at_least("--n-views", n_views, 1)
    folder = Path(out)
    check_model_destination(folder)
    embedding = Embedding(encoder, image_size, device, skip_unreadable, layer, seed)
    warnings = embedding.warnings
    column = SharedColumn(label_column)
    given = Input(target, "", labels, split, domain, column)
    opened = {"target": given.open(warnings, limit, seed, keep_labelled=True)}
    if source is not None:
        other = Input(source, "source", source_labels, source_split, source_domain, column)
        opened["source"] = labelled_part(
            other.open(warnings, limit, seed), "--source-labels", warnings
        )
    column.check_found()
    if unlabelled is not None:
        more = Input(unlabelled, "unlabelled", None, unlabelled_split, unlabelled_domain)
        opened["unlabelled"] = more.open(warnings, limit, seed)
    warnings += _check_classes(opened["target"], opened.get("source"))
    teacher = "target" if classes_of(opened["target"]) else "source"
    if probe == "augmented-mean":
        require_views(opened[teacher])
    views = [n_views * (probe == "augmented-mean" and role == teacher) for role in opened]
    embedded = embedding.embed_all(*opened.values(), n_views=views, warn_of_overlap=False)
    sets = dict(zip(opened, embedded, strict=True))
    if encoder is not None:
        check_space(
            f"--encoder {embedding.encoder.name}",
            sets["target"].width,
            embedding.embedder.meta,
            sets["target"],
        )

    classes = classes_of(
        *(sets[role] for role in ([teacher] if probe else {"target", "source"} & set(sets)))
    )
    if len(classes) < 2:
        raise FerrymanError(
            f"{sets[teacher].name} has the single class {classes[0]!r}. Label another."
        )
    whole = on_classes(sets["target"], classes)
    labelled = whole.take(np.flatnonzero(whole.labels != UNLABELLED))
    pool = whole.embeddings[whole.labels == UNLABELLED]
    if "unlabelled" in sets:
        pool = np.concatenate([pool, sets["unlabelled"].embeddings])
    other_domain = on_classes(sets["source"], classes) if "source" in sets else None
    found = _transfer(probe, labelled, other_domain, pool, seed, warnings)
    meta = next((data.meta for data in embedded if data.meta.get("fingerprint")), {})
    model = Model(folder, found.classifier, found.territory, classes, found.method, meta)
    save_model(model, None if encoder is None else embedding.encoder)
    return FitResult(
        folder,
        found.method,
        classes,
        len(labelled),
        len(pool),
        len(other_domain or ()),
        found.validated,
        warnings=warnings,
    )


def _transfer(
    probe: str | None,
    labelled: Embeddings,
    source: Embeddings | None,
    pool: np.ndarray,
    seed: int,
    warnings: list[str],
) -> transfer.Transfer:
    if source is not None and not len(labelled):
        if probe or len(pool) < _FEWEST_TO_ADAPT_TO:
            warnings.append(
                "The classifier is fitted on the source alone: unadapted, and unverified."
            )
            return transfer.from_probe(probe or "linear", source, seed)
        warnings.append(
            "The target has no labels, so the adaptation and its confidence are unverified. "
            "Label a few images with `ferryman select`, and fit again."
        )
        return transfer.from_source(source, pool, seed)
    if probe:
        if source is not None or len(pool):
            warnings.append(f"--probe {probe} learns from the target's labelled images alone.")
        found = transfer.from_probe(probe, labelled, seed)
    else:
        found = transfer.from_labels(labelled, source, pool, seed)
    if not found.validated:
        warnings.append(
            "No class has two labels, so the classifier and its confidence are unverified."
        )
    elif source is not None and not probe and found.method != "adapted":
        warnings.append(f"The source did not help in cross-validation, so {found.method} is used.")
    return found


def _check_classes(
    target: Embeddings | ImageSet, source: Embeddings | ImageSet | None
) -> list[str]:
    named = classes_of(target)
    if source is None:
        if not named:
            raise FerrymanError(
                f"{target.name} has no labels. Pass --labels, which `ferryman select` can start "
                "for you, or a labelled --source to adapt from."
            )
        return lookalike_warnings(named)
    known = classes_of(source)
    if named and not set(named) & set(known):
        raise FerrymanError(
            f"{source.name} ({listed(known, 4)}) and {target.name} ({listed(named, 4)}) share no "
            "class. Spell them alike, or leave out --source."
        )
    warnings = lookalike_warnings(named + known)
    if new := [name for name in named if name not in known]:
        warnings.append(f"The source lacks {listed(new)}, learnt from the target alone.")
    if named and (unseen := [name for name in known if name not in named]):
        warnings.append(
            f"The target has no label of {listed(unseen)}, which only the source can teach."
        )
    return warnings
