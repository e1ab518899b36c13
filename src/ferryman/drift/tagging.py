"""How a model for tags does on its source, and what can be said of other images.

The measure is the mean F1 score of an image. Without labels, it is estimated from how much the
score that the calibrated probabilities expect has changed.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from ferryman.classifiers.tags import platt_scaling
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import usable_codes
from ferryman.core.samples import sample_rows
from ferryman.core.tags import Tags
from ferryman.data.images import ImageSet, ImagesOrEmbeddings
from ferryman.drift.broken_feed import BrokenFrames, Spacing
from ferryman.drift.camera_faults import Appearance, camera_faults
from ferryman.drift.causes import Explanation, explained
from ferryman.drift.drift_test import Drift, drift_test
from ferryman.drift.estimator import with_prefix
from ferryman.drift.findings import Estimate
from ferryman.drift.image_statistics import measure_images
from ferryman.models.tags.scores import expected_f1, image_f1
from ferryman.stats.dependence import renumbered
from ferryman.stats.intervals import Z_95, Proportion
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised

FEWEST_CHECKED, _MOST_KEPT = 20, 1_000
_SIGNIFICANT, _NOTABLE = 0.01, 0.01
# benchmarks/transfer/tags.py chose these, and measures what they give.
_LOSS_PER_DRIFT, _SPREAD_PER_LOSS, _LEAST_SPREAD = 0.5, 0.4, 0.02


def require_checked(data: ImagesOrEmbeddings) -> None:
    if data.samples.labelled.sum() < FEWEST_CHECKED:
        raise FerrymanError(
            f"{data.name} has too few images with checked tags to learn what is normal. Give at "
            f"least {FEWEST_CHECKED}. A few hundred are better."
        )


@dataclass(frozen=True)
class Tagging:
    """The tags that a set was `given`, and each image's `expected` F1 score."""

    given: np.ndarray
    expected: np.ndarray
    estimate: Estimate
    drift: Drift
    explanations: list[Explanation]
    broken: BrokenFrames


@dataclass(frozen=True)
class TagReference:
    """`f1` is the source's, or NaN, and is as precise as `size` independent images make it.

    `calibration` has a slope and an offset for each logit, with which the source's `expected` score
    was computed. `shares` are the fractions of its images that get each tag.
    """

    names: list[str]
    thresholds: np.ndarray
    calibration: np.ndarray
    shares: np.ndarray
    points: np.ndarray
    groups: np.ndarray
    f1: float
    size: float
    deviation: float
    expected: float
    spacing: Spacing
    appearance: Appearance | None

    @classmethod
    def of(
        cls, data: Embeddings, logits: np.ndarray, thresholds: np.ndarray, images: ImageSet | None
    ) -> "TagReference":
        """The `logits` of images that the model was fitted on must be held-out ones."""
        names, groups = data.logit_names, usable_codes(data.samples.groups)
        tags, given = (
            (data.samples.tags or Tags.unchecked(len(data))).on(names),
            scipy.special.expit(logits) > thresholds,
        )
        calibration, f1, size, deviation = (
            np.array([[1.0], [0.0]]).repeat(len(names), 1),
            np.nan,
            np.inf,
            0.0,
        )
        if (known := tags.known).sum() >= FEWEST_CHECKED:
            calibration, scores = (
                np.stack(platt_scaling(logits, tags.values, 1.0)),
                image_f1(given, tags.values)[known],
            )
            found = Proportion.of(scores, groups=None if groups is None else groups[known])
            f1, size, deviation = found.value, found.size, float(scores.std())
        expected = expected_f1(given, scipy.special.expit(logits * calibration[0] + calibration[1]))
        rows = sample_rows(len(data), _MOST_KEPT, 0)
        points = normalised(data.embeddings[rows])
        # The labelled images may be harder than the rest, which their expected scores show.
        usual = float(expected[known].mean() if np.isfinite(f1) else expected.mean())
        level = float(np.clip(f1 + expected.mean() - usual, 0, 1))
        appearance = Appearance.of(images, np.zeros(len(images), int)) if images else None
        own = np.zeros(0, int) if groups is None else groups[rows]
        figures = level, size, deviation, float(expected.mean())
        return cls(
            names,
            thresholds,
            calibration,
            given.mean(axis=0),
            points,
            own,
            *figures,
            Spacing.of(points),
            appearance,
        )

    @property
    def error(self) -> float:
        """The standard error of `f1`."""
        return self.deviation / np.sqrt(self.size)

    def assess(self, data: Embeddings, images: ImageSet | None, seed: int = 0) -> Tagging:
        if data.logits is None or not {*self.names} <= {*data.logit_names}:
            raise FerrymanError(
                f"{data.name} has no logits for the source's tags. Save them with the embeddings."
            )
        logits = data.logits[:, [*map(data.logit_names.index, self.names)]].astype(float)
        given, points = scipy.special.expit(logits) > self.thresholds, normalised(data.embeddings)
        expected = expected_f1(
            given, scipy.special.expit(logits * self.calibration[0] + self.calibration[1])
        )
        groups = usable_codes(data.samples.groups)
        paired = (
            (self.groups, renumbered(groups)) if len(self.groups) and groups is not None else None
        )
        drift, usual = drift_test(self.points, points, seed, paired), self.appearance
        statistics = measure_images(images, usual.side) if images and usual else None
        broken = self.spacing.broken_frames(
            points, data.ids, (usual.statistics, statistics) if usual and statistics else None
        )
        explanations, moved = [*broken.explanations], self._moved(drift)
        if usual and statistics and moved:
            explanations += camera_faults(usual, statistics, data.ids, np.ones(1), True)
        if moved and not explanations:
            farthest = np.argsort(-nearest(points, self.points, 1)[0][:, 0])[
                : max(6, len(points) // 10)
            ]
            sentence = "The images differ from the usual ones, and no camera fault explains it."
            explanations.append(explained("other", sentence, None, data.ids, farthest))
        return Tagging(
            given, expected, self._estimate(expected, moved, broken), drift, explanations, broken
        )

    @staticmethod
    def _moved(drift: Drift) -> float:
        is_clear = (drift.p_value or 1) <= _SIGNIFICANT and (drift.effect or 0) > _NOTABLE
        return (drift.effect or 0.0) if is_clear else 0.0

    def _estimate(self, expected: np.ndarray, moved: float, broken: BrokenFrames) -> Estimate:
        if np.isnan(self.f1) or broken.fraction > 0.5:
            return Estimate()
        change = float(expected.mean()) - self.expected - _LOSS_PER_DRIFT * moved
        sampling = Z_95 * np.hypot(self.error, self.deviation / np.sqrt(len(expected)))
        spread = np.hypot(sampling, _LEAST_SPREAD + _SPREAD_PER_LOSS * max(abs(change), moved))
        value, low, high = (self.f1 + change + np.array([0, -spread, spread])).clip(0, 1).tolist()
        return Estimate(value, low, high, "label-free")

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        stated: dict[str, Any] = {
            k: v for k, v in vars(self).items() if isinstance(v, float | list)
        }
        stated |= {"spacing": vars(self.spacing), "appearance": None}
        if self.appearance:
            stated["appearance"], own = self.appearance.to_stored()
            arrays |= {f"appearance.{name}": each for name, each in own.items()}
        return stated, arrays

    @classmethod
    def from_stored(cls, stated: Mapping[str, Any], arrays: Mapping[str, Any]) -> "TagReference":
        usual = stated["appearance"] and Appearance.from_stored(
            stated["appearance"], with_prefix("appearance", arrays)
        )
        own = {name: each for name, each in arrays.items() if "." not in name}
        return cls(
            **{**stated, **own, "spacing": Spacing(**stated["spacing"]), "appearance": usual}
        )


def measured_f1(
    given: np.ndarray, values: np.ndarray, weights: np.ndarray, groups: np.ndarray | None = None
) -> Estimate:
    """On the images that have been checked, which `weights` make a fair sample."""
    known = Tags(values, []).known
    found = Proportion.of(
        image_f1(given, values)[known], weights[known], None if groups is None else groups[known]
    )
    return Estimate(found.value, *found.interval(), "labels")


def in_words(estimate: Estimate, usual: float) -> str:
    if estimate.accuracy is None:
        return "No F1 score can be given."
    how = "Measured on labels" if estimate.method == "labels" else "Estimated without labels"
    compared = "" if np.isnan(usual) else f", compared with {usual:.1%} on the usual images"
    span = f"{estimate.low:.0%} to {estimate.high:.0%}"
    return f"{how}, the F1 score is {estimate.accuracy:.1%} ({span}){compared}."
