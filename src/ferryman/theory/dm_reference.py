"""How a DM encoder's classes sit among the parts of its reference."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from ferryman.stats.transport import euclidean_cost, optimal_plan
from ferryman.theory.figures import ReferenceFigures
from ferryman.theory.geometry import max_inner_product
from ferryman.theory.side import Side

_TIE = 1e-12


def reference_figures(data: Side, centres: np.ndarray) -> ReferenceFigures:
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
