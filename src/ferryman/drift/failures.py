"""Why more parts fail than usual: the images have changed, or there are more defects.

A defect is unusual in one place, and leaves the other parts as they were. A change of light makes
a part unusual all over, or moves the parts that still pass as well. The sets here are embeddings
from a model for defects: their lengths say how each image differs as a whole, and their second
logit is its score.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.samples import sample_rows
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.drift.camera_faults import Appearance, camera_faults
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.estimator import with_prefix
from ferryman.drift.image_statistics import measure_images
from ferryman.drift.performance import FEWEST
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.intervals import Proportion, Rate
from ferryman.stats.vectors import norms, squared_distances

_REFERENCE_ERRORS = 1.0  # Standard errors of the usual rate that are allowed for.
# Of a failed image's excess score, the part that its whole differs by. Defects have about 0.2.
_ALL_OVER, _MOSTLY = 0.4, 0.3
_MOVED_RANK, _EXPLAINED = 0.75, 0.3
_FEWEST_LABELS, _MOST_COMPARED = 5, 500
_SAME_FRAME, _FROZEN = 0.1, 0.5  # Of the usual distance between parts, and of the images.


@dataclass(frozen=True)
class Failures:
    """A set's failure `rate`, and the `changes` in its images.

    `diagnosis` is why its failed images would have failed, should they be more than usual.
    `by_group` is the fraction of each of its groups that failed.
    """

    failed: np.ndarray
    rate: Rate
    by_group: np.ndarray
    changes: list[Explanation]
    diagnosis: Explanation | None

    @property
    def frozen(self) -> float:
        return max((e.share or 0 for e in self.changes if e.cause == "frozen"), default=0.0)


@dataclass(frozen=True)
class FailureReference:
    """How a model scores the images of normal days. Their failure `rate` is the usual one.

    `limit` is the rate that their number cannot tell from it, and `spacing` the usual distance
    between the vectors of two parts.
    """

    scores: np.ndarray
    lengths: np.ndarray
    threshold: float
    rate: float
    limit: float
    spacing: float
    appearance: Appearance

    @classmethod
    def of(
        cls, data: Embeddings, images: ImageSet, record: TrainingRecord | None, held_out: np.ndarray
    ) -> "FailureReference":
        """Labelled defects are left out. An image of the `record` gets its `held_out` figures."""
        if len(rows := np.flatnonzero(data.labels != 1)) < FEWEST:
            raise FerrymanError(
                f"{data.name} has too few good images to learn what is normal. Give at least ten. "
                "A few hundred are better."
            )
        data = data.take(rows)
        threshold, scores, lengths = _figures(data)
        if record and (seen := (known := record.recall(data.embeddings)) >= 0).any():
            scores[seen], lengths[seen] = held_out[known[seen]].T
        usual = Proportion.of(scores > threshold, groups=usable_codes(data.samples.groups))
        rate = max(usual.value, 1 / (len(scores) + 1))
        limit = rate + _REFERENCE_ERRORS * np.sqrt(rate * (1 - rate) / usual.size)
        appearance = Appearance.of(images.with_ids(data.ids), np.zeros(len(data), int))
        spacing = float(np.median(_distances(data)))
        return cls(scores, lengths, threshold, usual.value, float(limit), spacing, appearance)

    def assess(self, data: Embeddings, images: ImageSet) -> Failures:
        _, scores, lengths = _figures(data)
        failed, groups = scores > self.threshold, usable_codes(data.samples.groups)
        statistics = measure_images(images, self.appearance.side)
        faults = camera_faults(self.appearance, statistics, data.ids, np.ones(1), False)
        # Defects also make images darker or rougher, but only the failed ones.
        general = [each for each in faults if (each.share or 0) > min(0.9, 1.5 * failed.mean())]
        diagnosis = None
        if failed.any():
            cause = self._cause(scores, lengths, bool(general))
            worst = np.argsort(-scores, kind="stable")[: failed.sum()]
            diagnosis = explained(cause, _SENTENCES[cause], float(failed.mean()), data.ids, worst)
            faults = general if cause == "defects" else faults
        codes = (
            np.arange(len(data)) if groups is None else np.unique(groups, return_inverse=True)[1]
        )
        by_group = np.bincount(codes, failed) / np.bincount(codes)
        changes = [*self._frozen(data), *faults]
        return Failures(failed, Rate.of(failed, groups), by_group, changes, diagnosis)

    def _cause(self, scores: np.ndarray, lengths: np.ndarray, has_fault: bool) -> str:
        failed = scores > self.threshold
        excess = (scores[failed] - np.median(self.scores)).clip(1e-6)
        spread = np.median((lengths[failed] - np.median(self.lengths)) / excess)
        if spread > _ALL_OVER:
            return "false-alarms"
        ranks = weighted_ranks(self.lengths, np.ones(len(self.lengths)), lengths[~failed])
        moved = failed.mean() <= 0.5 and np.median(ranks) > _MOVED_RANK + 0.5 / np.sqrt(len(ranks))
        if not (has_fault or moved):
            return "defects"
        # The lower quartile consists of good parts, unless most are defective.
        factor = np.quantile(scores, 0.25) / np.quantile(self.scores, 0.25)
        expected = np.mean(self.scores * factor > self.threshold) - self.rate
        is_enough = expected >= _EXPLAINED * (failed.mean() - self.rate)
        return "false-alarms" if spread > _MOSTLY or (has_fault and is_enough) else "unclear"

    def _frozen(self, data: Embeddings) -> list[Explanation]:
        same = _distances(data) < _SAME_FRAME * self.spacing
        if len(data) < FEWEST or (share := float(same.mean(axis=1).max())) < _FROZEN:
            return []
        rows = sample_rows(len(data), _MOST_COMPARED, 0)[same[same.sum(axis=1).argmax()]]
        sentence = f"{share:.0%} of the images repeat the same frame."
        return [explained("frozen", sentence, share, data.ids, rows)]

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        stated, arrays = self.appearance.to_stored()
        numbers = {name: each for name, each in vars(self).items() if isinstance(each, float)}
        arrays = {f"appearance.{name}": each for name, each in arrays.items()}
        arrays |= {"scores": self.scores, "lengths": self.lengths}
        return numbers | {"appearance": stated}, arrays

    @classmethod
    def from_stored(
        cls, stated: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> "FailureReference":
        appearance = Appearance.from_stored(stated["appearance"], with_prefix("appearance", arrays))
        return cls(arrays["scores"], arrays["lengths"], **{**stated, "appearance": appearance})


_SENTENCES = {
    "defects": "The failed parts are each unusual in one place, and the others look as usual.",
    "false-alarms": "The images have changed as a whole, as after a change of light, which makes "
    "good parts fail.",
    "unclear": "The images have changed, and the failed parts are each unusual in one place. They "
    "may be defective, or fail because of the change.",
}


def with_good_groups(data: Embeddings, option: str) -> Embeddings:
    """The groups of a reference, in which an image without a label counts as good."""
    labelled = data.with_labels((data.labels == 1).astype(int), data.logit_names)
    return data.with_groups(grouped(labelled, option).samples.groups)


def checked(diagnosis: Explanation, failed: np.ndarray, labels: np.ndarray) -> Explanation:
    """Labels of failed parts overrule the diagnosis. They are 0 for good, 1 for defective or -1."""
    if len(known := labels[failed & (labels >= 0)]) < _FEWEST_LABELS:
        return diagnosis
    cause = "defects" if known.mean() >= 0.5 else "false-alarms"
    sentence = f"Of {len(known):,} failed parts with a label, {known.sum():,} are defective."
    found = explained(cause, sentence, diagnosis.share, [], np.zeros(0, int))
    return replace(found, examples=diagnosis.examples)


def in_words(rate: Rate, usual: float) -> str:
    return (
        f"{rate.value:.1%} of the images fail ({rate.low:.0%} to {rate.high:.0%}), compared with "
        f"{usual:.1%} of the usual ones."
    )


def _figures(data: Embeddings) -> tuple[float, np.ndarray, np.ndarray]:
    """The threshold, each image's score, and the length of its vector."""
    logits = np.array(data.logits, float)
    return float(logits[0, 0]), logits[:, 1], norms(data.embeddings).astype(float)


def _distances(data: Embeddings) -> np.ndarray:
    some = data.embeddings[sample_rows(len(data), _MOST_COMPARED, 0)]
    return np.sqrt(squared_distances(some, some).clip(0))
