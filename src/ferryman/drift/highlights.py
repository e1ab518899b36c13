"""What a person should look at: confusions, groups of novel images, and a flat sketch."""

from itertools import islice

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from ferryman.core.samples import sample_rows
from ferryman.drift.assessment import PerImage, Target
from ferryman.drift.causes import EXAMPLES
from ferryman.drift.findings import Confusion, Mistake, NovelGroup, Sketch
from ferryman.stats.vectors import distances_to, norms, rows_by_class
from ferryman.stats.whitening import principal_axes
from ferryman.theory.geometry import hull_residuals
from ferryman.theory.points import LabelledPoints

_MOST_CONFUSIONS = 12
_MOST_GROUPS = 5
_SHOWN = 12
_SKETCHED = 500


def confusions(table: np.ndarray, names: list[str]) -> list[Confusion]:
    """The commonest errors of a table with a row for each true class."""
    true_classes, predictions = np.nonzero(table >= 0.5)
    true_classes, predictions = (
        true_classes[true_classes != predictions],
        predictions[true_classes != predictions],
    )
    order = np.argsort(-table[true_classes, predictions], kind="stable")[:_MOST_CONFUSIONS]
    return [
        Confusion(
            names[true],
            names[predicted],
            float(table[true, predicted]) / float(table[true].sum()),
            max(1, round(float(table[true, predicted]))),
        )
        for true, predicted in zip(true_classes[order], predictions[order], strict=True)
    ]


def furthest(side: LabelledPoints, label: int, mean: np.ndarray, ids: list[str]) -> list[str]:
    rows = side.rows[label]
    order = np.argsort(
        -distances_to(mean.astype(side.points.dtype), side.points, rows), kind="stable"
    )
    return [ids[row] for row in rows[order[: _SHOWN // 2]]]


def typical(side: LabelledPoints, ids: list[str]) -> list[str]:
    """A few images to compare others with, from the classes in turn."""
    ranked = []
    for label in side.classes[np.argsort(-side.counts[side.classes], kind="stable")[:EXAMPLES]]:
        rows = side.rows[label]
        ranked.append(
            rows[np.argsort(distances_to(side.means[label], side.points, rows))[:EXAMPLES]]
        )
    in_turn = (rows[rank] for rank in range(EXAMPLES) for rows in ranked if rank < len(rows))
    return [ids[row] for row in islice(in_turn, EXAMPLES)]


def mistakes(target: Target, expected: PerImage | None) -> list[Mistake]:
    """The most confident errors that labels show, and then the likeliest other ones."""
    if (scores := target.scores) is None:
        return []
    labels, predicted, names = target.side.labels, scores.predicted, target.names
    wrong = np.flatnonzero((labels >= 0) & (labels != predicted))
    wrong = wrong[np.argsort(-scores.margins[wrong], kind="stable")[:_SHOWN]]
    found = [Mistake(target.ids[r], names[predicted[r]], names[labels[r]], True) for r in wrong]
    if expected:
        correct, likeliest = expected.probability_correct, expected.classes
        rows = np.flatnonzero((labels < 0) & (correct < 0.5) & (likeliest != predicted))
        for row in rows[np.argsort(correct[rows], kind="stable")[: _SHOWN - len(found)]]:
            guess = names[likeliest[row]] if likeliest[row] >= 0 else None
            found.append(Mistake(target.ids[row], names[predicted[row]], guess, False))
    return found


def novel_groups(
    source: LabelledPoints, points: np.ndarray, rows: np.ndarray, ids: list[str], seed: int
) -> list[NovelGroup]:
    """Group the novel `rows`, most novel first, about as tightly as the source's classes are."""
    sample = rows[sample_rows(len(rows), 1_500, seed)]
    if len(sample) < 2:
        return []
    some = sample_rows(len(source), 2_000, seed)
    width = np.sqrt(2) * np.quantile(
        norms(source.points[some] - source.means[source.labels[some]]), 0.9
    )
    labels = fcluster(linkage(points[sample], "average"), width, "distance") - 1
    groups = sorted(rows_by_class(labels, labels.max() + 1), key=lambda g: (-len(g), g[0]))
    groups = [sample[group] for group in groups[:_MOST_GROUPS] if len(group) > 1]
    means = np.array([points[group].mean(axis=0) for group in groups])
    residuals = hull_residuals(means, source.means[source.classes])
    scale = len(rows) / len(sample) / len(points)
    return [
        NovelGroup(len(group) * scale, float(residual), [ids[row] for row in group[:_SHOWN]])
        for group, residual in zip(groups, residuals, strict=True)
    ]


def sketch(source: LabelledPoints, target: LabelledPoints, names: list[str], seed: int) -> Sketch:
    """The plane is the one in which the class means of both sides spread most."""
    both = np.concatenate([side.means[side.classes] for side in (source, target)])
    centre = both.mean(axis=0)
    axes = principal_axes(both - centre, 2)
    axes = np.pad(axes, ((0, 0), (0, 2 - axes.shape[1])))

    def cloud(side: LabelledPoints) -> tuple[np.ndarray, np.ndarray]:
        rows = sample_rows(len(side), _SKETCHED, seed)
        return (side.points[rows] - centre) @ axes, side.labels[rows]

    def means(side: LabelledPoints) -> dict[int, np.ndarray]:
        return {int(label): (side.means[label] - centre) @ axes for label in side.classes}

    return Sketch(cloud(source), cloud(target), means(source), means(target), names)
