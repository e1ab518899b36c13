"""What one batch shows by itself, before its labels and the batches before it are considered."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferryman.core.samples import sample_rows
from ferryman.drift import causes
from ferryman.drift.appearance import Appearance, camera_faults
from ferryman.drift.broken_feed import breakage
from ferryman.drift.causes import Explanation
from ferryman.drift.reading import NovelShare
from ferryman.drift.traits import Looks
from ferryman.monitoring.gauge import Gauge, expected_errors, finite_logits
from ferryman.monitoring.movement import Movement, movement
from ferryman.monitoring.strangers import find_strangers
from ferryman.stats.duplicates import linked_groups
from ferryman.stats.neighbours import nearest

FEWEST = 10
_MOST_JUDGED = 600
_MOVED = 4.5, 6.0, 6.0, 4.0  # Standard errors, as in `Movement.surprises`.
_UNKNOWN = NovelShare(None, 0.0, 1.0)


@dataclass(frozen=True)
class Reading:
    """`errors` are each answer's chance of being wrong. Only the `counted` rows are evidence.

    Near duplicates count once, and broken frames not at all. `shift` is `Movement.across`.
    """

    predicted: np.ndarray
    errors: np.ndarray
    counted: np.ndarray
    explanations: list[Explanation]
    broken_share: float = 0.0
    novel: NovelShare = _UNKNOWN
    shift: float = 0.0
    surprises: Sequence[float] = (0.0,) * len(_MOVED)


def read_batch(
    gauge: Gauge,
    names: list[str],
    ids: Sequence[str],
    points: np.ndarray,
    logits: np.ndarray,
    usual: Appearance | None = None,
    looks: Looks | None = None,
) -> Reading:
    """`logits` have a column for each of `names`. No label of the batch gets this far."""
    logits, predicted = finite_logits(logits), logits.argmax(axis=1)
    radius, usual_looks = gauge.duplicate_radius, usual.looks if usual else None
    broken = breakage(ids, points, gauge.frames, gauge.frame_labels, radius, looks, usual_looks)
    rows = _distinct(gauge, points, np.setdiff1d(np.arange(len(points)), broken.rows))
    if len(rows) < FEWEST or broken.share > 0.5:
        errors = np.ones(len(points))
        return Reading(predicted, errors, rows[:0], broken.explanations, broken.share)

    moved = movement(gauge, points[rows])
    some = rows[sample_rows(len(rows), _MOST_JUDGED, 0)]
    strangers, faults = find_strangers(gauge, points[some], moved), []
    if usual and looks:
        sound = looks.without(broken.rows)
        faults = camera_faults(usual, sound, ids, moved.shares, len(strangers.rows) > 0)
    novel, flagged = strangers.share, some[strangers.rows]
    if faults and len(flagged):  # The fault is what makes those images unfamiliar.
        novel, flagged = NovelShare(None, 0.0, novel.high), flagged[:0]
    known = moved
    sure = flagged if novel.value and len(some) - len(flagged) >= FEWEST else flagged[:0]
    if len(sure):
        rows, known = some, movement(gauge, points[np.setdiff1d(some, sure)])
    rest = np.setdiff1d(rows, sure)
    errors = _errors(gauge, known, points, logits, rest)
    part = some[strangers.apart]
    if not len(sure) and FEWEST <= len(part) <= len(some) - FEWEST:
        # A fault of some images is no displacement of all, so each part is undone by itself.
        rows, others = some, np.setdiff1d(some, part)
        for own in (part, others):
            errors[own] = _errors(gauge, movement(gauge, points[own]), points, logits, own)[own]
    errors[sure] = 1

    found = [*broken.explanations, *faults]
    if len(flagged):
        found.append(causes.novel(novel.value, ids, flagged))
    mixed = np.abs(known.shares - gauge.shares).sum() / 2 > causes.NOTABLE_MIX
    across, along, *spread = np.greater(known.surprises, _MOVED)
    if mixed and not (len(flagged) and not len(sure)):
        found.append(causes.class_mix(known.shares, gauge.shares, names, ids, predicted))
    if not faults and not len(sure) and (across or any(spread) or (along and not mixed)):
        worst = rest[np.argsort(-errors[rest], kind="stable")]
        distance = max(known.distance, abs(known.scale - 1), 1 - known.sharpness)
        found.append(causes.other(distance, ids, worst, seen=looks is not None))
    return Reading(
        predicted, errors, rows, found, broken.share, novel, moved.across, moved.surprises
    )


def _distinct(gauge: Gauge, points: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One image of each burst. A crowd that the reference has too is no burst, and stays."""
    rows = rows[sample_rows(len(rows), 5 * _MOST_JUDGED, 0)]
    groups = linked_groups(points[rows], gauge.duplicate_radius)
    usual = nearest(points[rows], gauge.points, 2)[0][:, -1] < gauge.duplicate_radius
    leaders = rows[(groups == np.arange(len(rows))) | np.isin(groups, groups[usual])]
    return leaders if len(leaders) >= FEWEST else rows


def _errors(
    gauge: Gauge, moved: Movement, points: np.ndarray, logits: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    """Both classifiers judge the answers as if the displacement and the scale were undone."""
    k, prior = len(gauge.shares), np.log(moved.shares)

    def undone(values: np.ndarray, usual: np.ndarray) -> np.ndarray:
        centre = usual + moved.trust * (values[rows].mean(axis=0) - usual)
        return usual + (values - centre) * (moved.sharpness / moved.scale)

    judged = gauge.judge(undone(points, moved.shares @ gauge.means)) + prior
    own = None
    if gauge.inverse_temperature:
        own = undone(logits, moved.shares @ gauge.mean_logits) * gauge.inverse_temperature
        own[:, :k] += prior - np.log(gauge.shares)
    return expected_errors(logits.argmax(axis=1), judged, own)
