"""From good images and any defects to a model with a calibrated threshold."""

from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ferryman.classifiers.label_noise import Suspect
from ferryman.core.errors import FerrymanError, counted
from ferryman.core.groups import SIMILARITY, Grouping, Groups, usable_codes
from ferryman.core.samples import sample_rows
from ferryman.core.warnings import warn
from ferryman.data.checks import check_varied
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.data.resizing import thumbnails
from ferryman.models.defects.model import DEFECT, DefectModel, GoodExamples
from ferryman.models.defects.patch_store import PatchStore
from ferryman.models.defects.targets import BAD, GOOD, mask_of
from ferryman.models.defects.validation import Validated, validate
from ferryman.models.stored import model_meta
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.conformal import conformal_threshold, groups_needed, lowest_rate
from ferryman.stats.duplicates import duplicate_groups
from ferryman.stats.intervals import Rate
from ferryman.stats.vectors import norms

LOWEST_DEFAULT = 0.01
_MOST_GOOD, _SPARE = 1_000, 4  # More are read only if the rate needs them, times this factor.
_MOST_RECORDED, _EXAMPLES, _EXAMPLE_SIDE = 500, 32, 224
_MOSTLY_DISTINCT, _VARIANT, _LONGEST_BURST = 0.75, 0.1, 5
_ROUNDING = 1e-4  # Another batch size or device moves a score by less.


@dataclass(frozen=True)
class Detection:
    """The threshold rests on `n_calibration` groups. `left_out` are the ids of outlying images."""

    n_good: int
    n_defects: int
    threshold: float
    false_alarms: float
    n_calibration: int
    never_fitted: bool
    recall: Rate | None
    left_out: list[str]

    @property
    def more_for_one_percent(self) -> int:
        lacking = groups_needed(LOWEST_DEFAULT) - self.n_calibration
        return max(0, lacking) * (not self.never_fitted)


@dataclass(frozen=True)
class DefectFit:
    model: DefectModel
    detection: Detection
    groups: Grouping | None
    suspects: list[Suspect]
    recall_by_kind: dict[str, float]


def images_to_read(
    images: ImageSet, outcomes: np.ndarray, rate: float | None, seed: int
) -> ImageSet:
    """Refuse too few good images before any is embedded, and leave out needlessly many."""
    good = np.flatnonzero(outcomes == GOOD)
    _check_enough(images.name, len(good), rate)
    most = max(_MOST_GOOD, _SPARE * groups_needed(rate or LOWEST_DEFAULT))
    if len(good) > most:
        warn(f"{images.name}: a random {most:,} of the {len(good):,} good images are enough.")
    good = good[sample_rows(len(good), most, seed)]
    return images.take(np.union1d(good, np.flatnonzero(outcomes == BAD)))


class HeldOut(NamedTuple):
    """`codes` are the units that a rate counts, and `groups` those found among the good."""

    found: Validated
    labels: np.ndarray
    bad: np.ndarray
    codes: np.ndarray
    groups: Groups | None


class DefectFitter:
    """Fits on the images of a store, whose labels may differ from one time to the next."""

    def __init__(self, store: PatchStore, normal: str, groups: str, seed: int) -> None:
        self.store, self.normal, self._groups, self._seed = store, normal, groups, seed
        self._masks = cache(partial(mask_of, store.images, shape=store.tiling.shape))

    def validated(self, labels: np.ndarray) -> HeldOut:
        """`labels` has a class or None for each image. An image without a label counts as good.

        If only some have a label, a person has reviewed those, and they are not doubted.
        """
        waiting = np.array([label is None for label in labels])
        outcomes = (~waiting & (labels != self.normal)).astype(int)
        means = self.store.means.with_labels(outcomes, [self.normal, DEFECT])
        good = np.flatnonzero(outcomes == GOOD)
        _check_enough(means.name, len(good), None)
        check_varied(means.take(good))
        groups = grouped(means, self._groups).samples.groups
        copies = _copies(means.embeddings, outcomes)
        codes = copies if (own := usable_codes(groups, good)) is None else own
        _check_enough(means.name, len(np.unique(codes[good])), None)
        trusted = ~waiting & waiting.any()
        found = validate(self.store.patches, outcomes, codes, self._masks, trusted, self._seed)
        if not counts_groups(groups.take(good).grouping if groups else None):
            # Some distinct parts always look alike. Only many copies, as in a video, count once.
            many = len(np.unique(copies[good])) < _MOSTLY_DISTINCT * len(good)
            codes = copies if many else np.arange(len(copies))
        return HeldOut(found, labels, outcomes == BAD, codes, groups and groups.take(good))

    def calibrated(self, name: str, held_out: HeldOut, rate: float | None) -> DefectFit:
        found, kinds, bad, codes, groups = held_out
        store = self.store
        rows = good = ~bad & ~found.outlying
        n_groups, left_out = len(np.unique(codes[good])), int(found.outlying.sum())
        counted_as = groups.grouping if groups and counts_groups(groups.grouping) else None
        _check_enough(store.images.name, n_groups, rate, counted_as, left_out)
        rate = rate or max(LOWEST_DEFAULT, lowest_rate(n_groups))
        if split := len(np.unique(codes[good & ~found.fitted])) >= groups_needed(rate):
            rows = good & ~found.fitted
        threshold = conformal_threshold(found.scores[rows], codes[rows], rate) * (1 + _ROUNDING)
        recorded = np.flatnonzero(found.fitted)
        recorded = recorded[sample_rows(len(recorded), _MOST_RECORDED, self._seed)]
        vectors = self._vectors(found, recorded)
        named = sorted({*kinds[bad]})
        model = DefectModel(
            name,
            [self.normal, DEFECT],
            "patch-gaussian",
            model_meta(store.means),
            found.detector,
            store.tiling,
            rate,
            named,
            self._examples(recorded[good[recorded]], vectors[good[recorded]]),
            np.c_[found.scores[recorded], norms(found.vectors[recorded])],
            threshold=threshold,
            record=TrainingRecord.of(vectors, np.arange(len(recorded))),
        )
        caught = found.scores > threshold
        detection = Detection(
            *(
                int((~bad).sum()),
                int(bad.sum()),
                threshold,
                rate,
                len(np.unique(codes[rows])),
                split,
            ),
            Rate.of(caught[bad], codes[bad]) if bad.any() else None,
            [store.images.ids[row] for row in np.flatnonzero(found.outlying)],
        )
        by_kind = {kind: float(caught[kinds == kind].mean()) for kind in named}
        grouping = groups.grouping if groups else None
        return DefectFit(model, detection, grouping, self._suspects(found), by_kind)

    def _vectors(self, found: Validated, rows: np.ndarray) -> np.ndarray:
        """As the finished model will compute them."""
        residuals = (found.detector.residuals(self.store.patches[row]) for row in rows)
        return np.array([each.mean(axis=0) for each in residuals])

    def _examples(self, rows: np.ndarray, vectors: np.ndarray) -> GoodExamples:
        from sklearn.cluster import kmeans_plusplus

        count = min(_EXAMPLES, len(rows))
        varied = np.unique(kmeans_plusplus(vectors, count, random_state=self._seed)[1])
        images = self.store.images.take(rows[varied])
        jpegs = thumbnails(images, images.ids, _EXAMPLE_SIDE)
        return GoodExamples.of(vectors[varied][np.isin(images.ids, [*jpegs])], [*jpegs.values()])

    def _suspects(self, found: Validated) -> list[Suspect]:
        rows = sorted(np.flatnonzero(found.doubtful), key=lambda row: -found.scores[row])
        return [
            Suspect(self.store.images.ids[row], self.normal, DEFECT, float(found.scores[row]))
            for row in rows
        ]


def _copies(vectors: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
    """Groups of near duplicates. A large one is a variant of the product, with distinct parts."""
    groups = duplicate_groups(vectors, outcomes)
    sizes = np.bincount(groups)[groups]
    is_variant = sizes > max(_LONGEST_BURST, _VARIANT * (outcomes == GOOD).sum())
    _, first, same = np.unique(vectors.round(5), axis=0, return_index=True, return_inverse=True)
    return np.where(is_variant, first[same.ravel()], groups)


def counts_groups(found: Grouping | None) -> bool:
    """Whether these groups, and not the images, are what a false-alarm rate needs enough of."""
    return found is not None and not found.too_few and found.by != SIMILARITY


def _check_enough(
    name: str, n: int, rate: float | None, groups: Grouping | None = None, left_out: int = 0
) -> None:
    if n >= (needed := max(2, groups_needed(rate) if rate else 0)):
        return
    has = f"{name} has {counted(n, 'good group' if groups else 'distinct good image')}"
    if left_out:
        has += f", apart from {counted(left_out, 'image')} that seem defective"
    if n < 2:
        raise FerrymanError(
            f"{has}. A threshold needs {needed:,} at least, and a false-alarm rate of 1% needs 99. "
            "Add more good images."
        )
    lowest = np.ceil(1e4 * lowest_rate(n)) / 1e4
    ungrouped = f" The good images form {groups}. If that is wrong, set --groups." * bool(groups)
    raise FerrymanError(
        f"{has}, but --false-alarms {rate:g} needs {needed:,}. Add {needed - n:,} more, or raise "
        f"the rate to {lowest:g}.{ungrouped}"
    )
