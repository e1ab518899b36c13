"""Put an audit's source, targets and classifier on one list of classes."""

from dataclasses import dataclass

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.labels import lookalike_warnings, natural_order, relabel
from ferryman.data.images import ImageSet
from ferryman.shift import latent
from ferryman.shift.auditor import Auditor, Target
from ferryman.shift.label_free import nearest_mean_scores
from ferryman.shift.side import Side
from ferryman.stats.vectors import normalised
from ferryman.workflows.support.classes import classes_of
from ferryman.workflows.support.model import Model


def check_classes(source: Embeddings | ImageSet, targets: list[Embeddings | ImageSet]) -> list[str]:
    known = classes_of(source)
    if len(known) == 1:
        raise FerrymanError(f"{source.name} has the single class {known[0]!r}. An audit needs two.")
    for target in targets:
        if known and (named := classes_of(target)) and not set(known) & set(named):
            raise FerrymanError(
                f"{source.name} ({listed(known, 4)}) and {target.name} ({listed(named, 4)}) share "
                "no class. Classes are matched by name: spell them alike, or drop the labels."
            )
    warnings = lookalike_warnings(classes_of(source, *targets))
    counts = np.bincount(source.labels[source.labels >= 0])
    if single := [source.class_names[label] for label in np.flatnonzero(counts == 1)]:
        warnings.append(
            f"{source.name} has a single image of {listed(single)}: those figures are noise."
        )
    return warnings


def points_of(data: Embeddings, normalize: bool) -> np.ndarray:
    if not normalize:
        return data.embeddings
    if len(empty := np.flatnonzero(~data.embeddings.any(axis=1))):
        raise FerrymanError(
            f"{data.name}: {len(empty):,} embeddings are all zeros, first {data.ids[empty[0]]!r}, "
            "and cannot be normalised. Remove them, or pass --no-normalize."
        )
    return normalised(data.embeddings)


@dataclass
class AuditSides:
    source: Embeddings
    targets: list[Embeddings]
    model: Model | None
    normalize: bool
    warnings: list[str]

    def __post_init__(self) -> None:
        if (self.source.embeddings == self.source.embeddings[0]).all():
            raise FerrymanError(
                f"{self.source.name}: its {len(self.source):,} embeddings are all identical, so "
                "there is nothing to compare with. Check the images and the encoder."
            )
        with_logits = [data for data in self.targets if data.logits is not None]
        self._uses_logits = not self.model and len(with_logits) == len(self.targets)
        if not (self.model or self._uses_logits) and (
            with_logits or self.source.logits is not None
        ):
            self.warnings.append("Not every target has logits, so the logits are not audited.")
        elif self._uses_logits and self.source.logits is None:
            self.warnings.append(
                f"{self.source.name} has no logits, so the classifier's accuracy there is null."
            )
        if self.model:
            self.model.check(self.source)

    @property
    def classifier(self) -> str:
        return "model" if self.model else "logits" if self._uses_logits else "nearest-mean"

    def prepared(
        self, latent_classes: int | None, negatives: int, seed: int
    ) -> tuple[Auditor, list[Target]]:
        everything = [self.source, *self.targets]
        predictable = [name for data in everything for name in self._columns(data)]
        names = natural_order({*classes_of(*everything), *predictable})
        points = points_of(self.source, self.normalize)
        labels = relabel(self.source.labels, self.source.class_names, names)
        is_latent = bool((labels < 0).all())
        if is_latent:
            labelled = len(classes_of(*self.targets))
            count = latent_classes or (
                labelled if labelled > 1 else latent.likely_count(points, seed)
            )
            labels = len(names) + latent.clustered(points, count, seed).labels
            names = [*names, *(f"cluster {number + 1}" for number in range(count))]
        elif self.classifier != "nearest-mean" and not set(predictable) & set(
            classes_of(self.source)
        ):
            raise FerrymanError(
                f"The classifier's classes ({listed(dict.fromkeys(predictable), 4)}) are not those "
                f"of {self.source.name}. Classes are matched by name: spell them alike."
            )
        source = Side(points, labels, len(names))

        def scores(data: Embeddings, points: np.ndarray | None) -> np.ndarray | None:
            if self.classifier == "nearest-mean":
                return None if is_latent else nearest_mean_scores(source, points)
            logits = self.model.classifier.logits(data.embeddings) if self.model else data.logits
            if logits is None:
                return None
            placed = np.full((len(data), len(names)), -np.inf)
            placed[:, [names.index(name) for name in self._columns(data)]] = logits
            return placed

        targets = []
        for data in self.targets:
            own = relabel(data.labels, data.class_names, names)
            side = Side(points_of(data, self.normalize), own, len(names))
            targets.append(Target(data.name, data.ids, side, scores(data, side.points)))
        return Auditor(
            source, names, scores(self.source, None), is_latent, negatives, seed
        ), targets

    def _columns(self, data: Embeddings) -> list[str]:
        if self.model:
            return self.model.class_names
        used = self._uses_logits and data.logits is not None
        return data.class_names[: data.logits.shape[1]] if used else []  # type: ignore[union-attr]
