"""The quantities of the paper on distribution matching (DM): its error bound, and its reference."""

from math import ceil
from typing import TypedDict

import numpy as np
from scipy.optimize import linear_sum_assignment

from ferryman.stats.transport import euclidean_cost, optimal_plan
from ferryman.stats.vectors import norms
from ferryman.theory.geometry import max_inner_product
from ferryman.theory.points import LabelledPoints

_TIE = 1e-12


class Certificate(TypedDict):
    """DM's error bound, and the quantities in its condition."""

    augmented_mean_accuracy: float
    max_mean_inner_product: float
    view_epsilon: float
    u_t: float
    view_delta: float
    gamma_min: float
    psi: float
    certified: bool
    certificate_gap: float
    dm_error_bound: float


class ReferenceFigures(TypedDict, total=False):
    """How the source's classes sit among the parts of DM's reference."""

    classes: list[str]
    reference_w1: float
    part_mass: np.ndarray | list[list[float]]
    source_max_mean_inner_product: float
    best_permutation: list[int] | None
    matched_mass: float | None
    class_part_w1: list[float] | None


def certificate(
    views: np.ndarray, labels: np.ndarray, epsilon: float | None = None, sigma: float = 1.0
) -> Certificate:
    """DM's error bound (Lemma 2, corrected), and whether its condition holds for these views.

    `views` has the shape (images, views, width), with the plain image as view 0. The default
    `epsilon` is the one that makes ψ largest.
    """
    views = views.astype(float)
    data = LabelledPoints(views.mean(axis=1), labels, labels.max() + 1)
    means = data.means[data.classes]
    least, greatest = norms(views).min(), norms(views).max() or np.nan
    diameters = np.sort([euclidean_cost(own, own).max() for own in views])
    delta = max(_class_delta(views[data.rows[label]], sigma) for label in data.classes)

    # u_t only changes at an image's diameter, and between those a larger ε only lowers ψ.
    epsilons = np.append(0.0, diameters) if epsilon is None else np.array([epsilon])
    unstable = 1 - np.searchsorted(diameters, epsilons, "right") / len(views)
    mass = (sigma - unstable / data.priors[data.classes].min()).clip(0)
    gamma = mass * (1 + (least / greatest) ** 2 - (delta + 2 * epsilons) / greatest).clip(0) - 1
    psi = gamma - np.sqrt((2 - 2 * gamma).clip(0)) - (1 - norms(means).min() ** 2 / greatest**2) / 2
    best = int(psi.argmax())
    overlap = max_inner_product(means)
    certified = bool(overlap < greatest**2 * psi[best])
    predicted = data.classes[(views[:, 0] @ means.T).argmax(axis=1)]
    return {
        "augmented_mean_accuracy": float((predicted == labels).mean()),
        "max_mean_inner_product": overlap,
        "view_epsilon": float(epsilons[best]),
        "u_t": float(unstable[best]),
        "view_delta": delta,
        "gamma_min": float(gamma[best]),
        "psi": float(psi[best]),
        "certified": certified,
        "certificate_gap": float(overlap - greatest**2 * psi[best]),
        "dm_error_bound": min(1.0, 1 - sigma + float(unstable[best])) if certified else 1.0,
    }


def _class_delta(views: np.ndarray, sigma: float) -> float:
    """δ for one class: the largest distance between the closest views of two of its images.

    Only a fraction `sigma` of the images count. Any such subset gives a valid δ, so outlying
    images are dropped greedily.
    """
    n, count, width = views.shape
    flat = views.reshape(-1, width)
    closest = np.array(
        [euclidean_cost(own, flat).reshape(count, n, count).min((0, 2)) for own in views]
    )
    while len(closest) > max(1, ceil(sigma * n - 1e-9)):
        worst = np.lexsort((closest.sum(axis=1), closest.max(axis=1)))[-1]
        closest = np.delete(np.delete(closest, worst, axis=0), worst, axis=1)
    return float(closest.max())


def reference_figures(data: LabelledPoints, centres: np.ndarray) -> ReferenceFigures:
    """The optimal transport from `data` to the `centres` of DM's reference, class by class.

    Lists follow `data.classes`. With more classes than parts there is no one-to-one map.
    """
    cost = euclidean_cost(data.points, centres)
    plan = optimal_plan(cost)
    mass = np.array([plan[data.rows[label]].sum(axis=0) for label in data.classes])
    figures: ReferenceFigures = {
        "reference_w1": float((plan * cost).sum()),
        "part_mass": mass,
        "source_max_mean_inner_product": max_inner_product(data.means[data.classes]),
    }
    if len(mass) > len(centres):
        return figures | {"best_permutation": None, "matched_mass": None, "class_part_w1": None}
    parts, matched = best_permutation(mass)
    own = [cost[data.rows[c], part].mean() for c, part in zip(data.classes, parts, strict=True)]
    return figures | {"best_permutation": parts, "matched_mass": matched, "class_part_w1": own}


def best_permutation(mass: np.ndarray) -> tuple[list[int], float]:
    """The one-to-one map from rows to columns that keeps most mass; the lexically first of ties."""
    free, chosen = list(range(mass.shape[1])), []
    total = remaining = _most_kept(mass)
    for row in range(len(mass)):
        rest = mass[row + 1 :]
        ceiling = _most_kept(rest[:, free])
        for column in free:
            needed = remaining - mass[row, column] - _TIE
            if ceiling < needed:
                continue
            others = [other for other in free if other != column]
            if (kept := _most_kept(rest[:, others])) >= needed:
                chosen.append(column)
                free, remaining = others, kept
                break
    return chosen, total


def _most_kept(mass: np.ndarray) -> float:
    return float(mass[linear_sum_assignment(mass, maximize=True)].sum())
