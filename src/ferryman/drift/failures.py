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
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.drift.broken_feed import Spacing
from ferryman.drift.camera_faults import Appearance, camera_faults
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.estimator import with_prefix
from ferryman.drift.image_statistics import measure_images
from ferryman.drift.performance import FEWEST
from ferryman.models.training_record import TrainingRecord
from ferryman.stats.contamination import weighted_ranks
from ferryman.stats.dependence import renumbered
from ferryman.stats.intervals import Proportion, Rate
from ferryman.stats.vectors import norms

_REFERENCE_ERRORS = 1.0  # Standard errors of the usual rate that are allowed for.
# Of a failed image's excess score, the part that its whole differs by. Defects have about 0.2.
_ALL_OVER, _MOSTLY = 0.4, 0.3
_MOVED_RANK, _EXPLAINED = 0.75, 0.3
_FEWEST_LABELS = 5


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
    broken_fraction: float


@dataclass(frozen=True)
class FailureReference:
    """How a model scores the images of normal days. Their failure `rate` is the usual one.

    `limit` is the rate that their number cannot tell from it.
    """

    scores: np.ndarray
    lengths: np.ndarray
    threshold: float
    rate: float
    limit: float
    spacing: Spacing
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
        spacing = Spacing.of(data.embeddings)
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
        codes = np.arange(len(data)) if groups is None else renumbered(groups)
        by_group = np.bincount(codes, failed) / np.bincount(codes)
        broken = self.spacing.broken_frames(
            data.embeddings, data.ids, (self.appearance.statistics, statistics)
        )
        named = {each.cause for each in broken.explanations}
        changes = [*broken.explanations, *(each for each in faults if each.cause not in named)]
        return Failures(
            failed, Rate.of(failed, groups), by_group, changes, diagnosis, broken.fraction
        )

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

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        stated, arrays = self.appearance.to_stored()
        numbers = {name: each for name, each in vars(self).items() if isinstance(each, float)}
        arrays = {f"appearance.{name}": each for name, each in arrays.items()}
        arrays |= {"scores": self.scores, "lengths": self.lengths}
        spacing = {"spacing": self.spacing.usual, "repeated": self.spacing.repeated}
        return numbers | spacing | {"appearance": stated}, arrays

    @classmethod
    def from_stored(
        cls, stated: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> "FailureReference":
        appearance = Appearance.from_stored(stated["appearance"], with_prefix("appearance", arrays))
        threshold, rate, limit = (stated[name] for name in ("threshold", "rate", "limit"))
        spacing = Spacing(stated["spacing"], stated.get("repeated", 0.0))
        return cls(arrays["scores"], arrays["lengths"], threshold, rate, limit, spacing, appearance)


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
