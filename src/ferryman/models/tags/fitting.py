"""Fit a model for tags, measure it on held-out groups, and find the labels that it doubts."""

from dataclasses import dataclass

import numpy as np
import scipy

from ferryman.classifiers.label_noise import Suspect
from ferryman.classifiers.tags import TagFunction, best_thresholds
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.groups import Grouping, Groups, usable_codes
from ferryman.core.tags import ABSENT, PRESENT, UNCHECKED, Tags
from ferryman.core.warnings import warn
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.models.stored import model_meta
from ferryman.models.tags.model import TagModel
from ferryman.models.tags.scores import TagScore, image_f1, tag_scores
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.calibration import true_class_probabilities
from ferryman.stats.dependence import renumbered
from ferryman.stats.duplicates import duplicate_groups
from ferryman.stats.intervals import Rate

_WRONG, _WORTH_A_LOOK, _MOST_LISTED = 0.02, 0.2, 1_000


@dataclass(frozen=True)
class TagFit:
    """`f1` is the mean F1 score of an image. With too few `groups`, nothing is measured."""

    model: TagModel
    scores: dict[str, TagScore]
    f1: Rate | None
    suspects: list[Suspect]
    groups: Grouping | None


def tags_of(data: ImagesOrEmbeddings) -> Tags:
    return data.samples.tags or Tags.unchecked(len(data))


def learnable(tags: Tags) -> list[str]:
    """The tags that have been seen both present and absent."""
    both = (tags.values == PRESENT).any(axis=0) & (tags.values == ABSENT).any(axis=0)
    return [name for name, is_seen in zip(tags.names, both, strict=True) if is_seen]


def checked_tags(data: ImagesOrEmbeddings) -> Tags:
    """Refuse what cannot be fitted, before any image is embedded."""
    if not (names := learnable(tags := tags_of(data))):
        raise FerrymanError(
            f"{data.name} has no tag that is present in one image and absent from another. Pass "
            "--labels, with a column that lists each image's tags, or a column of 0 and 1 per tag."
        )
    if lacking := [name for name in tags.names if name not in names]:
        warn(f"The model lacks {listed(lacking)}, which must be marked both present and absent.")
    return tags.on(names)


def tag_groups(
    data: Embeddings, tags: Tags, option: str, like: Groups | None = None
) -> Groups | None:
    as_classes = Embeddings(
        data.embeddings,
        data.samples.with_labels(tags.rarest(), [*tags.names, ""]),
        data.meta,
        name=data.name,
    )
    return grouped(as_classes, option, like).samples.groups


class TagFitter:
    """Learns from all images what needs no labels. `more` are further unlabelled ones."""

    def __init__(
        self, data: Embeddings, groups: str, seed: int, more: Embeddings | None = None
    ) -> None:
        self.data, self._groups = data, groups
        everything = (
            data.embeddings if more is None else np.vstack([data.embeddings, more.embeddings])
        )
        self.function = TagFunction.around(everything, seed)
        self.features = self.function.features(data.embeddings)

    def fit(self, name: str, tags: Tags, measuring: np.ndarray | None = None) -> TagFit:
        """Only the images of the mask `measuring` count towards the figures."""
        data, rows = self.data, np.flatnonzero(tags.known)
        labelled, groups = tags.take(rows), tag_groups(data, tags, self._groups)
        codes = usable_codes(groups, rows)
        units = renumbered(
            duplicate_groups(data.embeddings[rows], labelled.rarest())
            if codes is None
            else codes[rows]
        )
        function, held = self.function.fitted(
            self.features[rows].astype(float), labelled.values, units
        )
        everywhere = scipy.special.expit(self.features @ function.weights + function.offsets)
        thresholds, probabilities = (
            best_thresholds(everywhere.astype(float)),
            scipy.special.expit(held),
        )
        record = TrainingRecord.of(data.embeddings[rows], np.arange(len(rows)))
        model = TagModel(
            name,
            tags.names,
            "ridge",
            model_meta(data),
            function,
            thresholds,
            held.astype(np.float32),
            record=record,
        )
        grouping = groups.take(rows).grouping if groups else None
        counted = np.isfinite(held).any(axis=1) & (not (grouping and grouping.too_few))
        counted &= True if measuring is None else measuring[rows]
        scored = labelled.without(~counted)
        each = image_f1(
            probabilities > thresholds, np.where(np.isfinite(held), scored.values, UNCHECKED)
        )
        f1 = Rate.of(each[counted], units[counted]) if counted.any() else None
        suspects = _suspects([data.ids[row] for row in rows], labelled, np.nan_to_num(held))
        return TagFit(
            model, tag_scores(probabilities, thresholds, scored, units), f1, suspects, grouping
        )


def _suspects(ids: list[str], tags: Tags, logits: np.ndarray) -> list[Suspect]:
    rows, columns = np.nonzero(tags.values != UNCHECKED)
    given = tags.values[rows, columns].astype(int)
    both = np.column_stack([np.zeros(len(rows)), logits[rows, columns]])
    wrong = 1 - true_class_probabilities(both, given, _WRONG)[np.arange(len(rows)), given]
    found = []
    for entry in np.argsort(-wrong, kind="stable")[
        : min(_MOST_LISTED, (wrong > _WORTH_A_LOOK).sum())
    ]:
        name = tags.names[columns[entry]]
        said, suggested = (f"not {name}", name)[:: 1 - 2 * given[entry]]
        found.append(Suspect(ids[rows[entry]], said, suggested, float(wrong[entry])))
    return found
