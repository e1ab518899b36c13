"""Slow references for the papers' quantities, by plain loops and enumeration.

They follow the definitions in docs/mathematics.md, and use no code of Ferryman's. A labelled set is
a dictionary from each class to an array of its points.
"""

from collections import Counter
from itertools import combinations, pairwise, permutations, product
from math import exp, lcm, log, log2, prod, sqrt
from statistics import fmean as mean

import numpy as np
from numpy.linalg import norm
from scipy.optimize import linear_sum_assignment

LOSSES = {  # Each with its Lipschitz constant.
    "hinge": (lambda margins: max(0, 1 - min(margins)), 1),
    "logistic": (lambda margins: log2(1 + sum(exp(-v) for v in margins)), 1 / log(2)),
}


def by_class(points, labels):
    return {int(c): points[labels == c].astype(float) for c in np.unique(labels)}


def all_points(data):
    return [z for points in data.values() for z in points]


def priors(data):
    return {c: len(points) / len(all_points(data)) for c, points in data.items()}


def means(data):
    return {c: sum(points) / len(points) for c, points in data.items()}


def radius(*sets):
    return max(norm(z) for data in sets for z in all_points(data))


def max_inner_product(rows):
    return max(rows[i] @ rows[j] for i, j in permutations(rows, 2))


def accuracy(data, rows, score=np.dot):
    return mean(max(rows, key=lambda j: score(z, rows[j])) == c for c in data for z in data[c])


def matching(first, second, order=2):
    """The optimal transport, as a matching of copies of the points: (row, column, distance)."""
    n = lcm(len(first), len(second))
    rows, columns = np.arange(n) % len(first), np.arange(n) % len(second)
    cost = np.array([[norm(a - b, order) for b in second] for a in first])[np.ix_(rows, columns)]
    pairs = zip(*linear_sum_assignment(cost), strict=True)
    return [(rows[i], columns[j], cost[i, j]) for i, j in pairs]


def w1(first, second, order=2):
    return mean(distance for _, _, distance in matching(first, second, order))


def hull_residual(point, corners):
    """The nearest point of a convex hull is the projection onto one of its faces."""
    distances = []
    for size in range(1, len(corners) + 1):
        for origin, *others in combinations(corners, size):
            edges = np.reshape([corner - origin for corner in others], (size - 1, len(point))).T
            weights = np.linalg.pinv(edges) @ (point - origin)
            if (weights >= 0).all() and weights.sum() <= 1:
                distances.append(norm(origin + edges @ weights - point))
    return min(distances)


def drop(before, after):
    """∫ max(0, F_after − F_before)."""
    return sum(
        (end - start) * max(0, mean(v <= start for v in after) - mean(v <= start for v in before))
        for start, end in pairwise(sorted([*before, *after]))
    )


def class_draws(source, k):
    """Each positive class, with k negative classes and the probability of drawing them."""
    rho = priors(source)
    for drawn in product(source, repeat=k + 1):
        yield drawn[0], drawn[1:], prod(rho[c] for c in drawn)


def source_constants(source, k):
    rho = priors(source)
    tau = sum(p for c, negatives, p in class_draws(source, 1) if c in negatives)
    spread = {c: sqrt(norm(np.cov(source[c].T, bias=True), 2)) for c in source}
    return {
        "tau": tau,
        "tau_k": sum(p for c, negatives, p in class_draws(source, k) if c in negatives),
        "tau_0": sum(p for c, negatives, p in class_draws(source, k) if {*negatives} == {c}),
        "intra_class_deviation": sum(
            rho[c] ** 2 / tau * spread[c] * mean(map(norm, source[c])) for c in source
        ),
    }


def margins(points, c, mu):
    return [
        max(0, min(z @ (mu[c] - mu[j]) / norm(mu[c] - mu[j]) for j in mu if j != c)) for z in points
    ]


def class_figures(source, target):
    """For each figure, its value for each class that has one."""
    mu, moved, shared = means(source), means(target), [c for c in source if c in target]

    def noise_level(c):
        n, m = len(source[c]), len(target[c])
        scatter = norm(source[c] - mu[c]) ** 2 + norm(target[c] - moved[c]) ** 2
        return sqrt(scatter / (n + m - 2) * (1 / n + 1 / m))

    return {
        "class_shift": {c: norm(mu[c] - moved[c]) for c in shared},
        "class_shift_floor": {c: noise_level(c) for c in shared},
        "class_w1": {c: w1(source[c], target[c]) for c in shared},
        "margin_drop": {
            c: drop(margins(source[c], c, mu), margins(target[c], c, mu)) for c in shared
        },
        "hull_residual": {c: hull_residual(moved[c], list(mu.values())) for c in target},
    }


def target_error_bound(source, target, drops):
    total = 0
    for c, prior in priors(target).items():
        own = margins(source[c], c, means(source)) if c in source else []
        at = [mean(max(0, 1 - m / g) for m in own) + drops[c] / g for g in own if g > 0]
        total += prior * min([1, *at])
    return total


def scalar_figures(source, target, k):
    mu, moved, rho, pi = means(source), means(target), priors(source), priors(target)
    classes = class_figures(source, target)
    return source_constants(source, k) | {
        "radius": radius(source, target),
        "mean_shift": mean(classes["class_shift"].values()),
        "mean_shift_floor": mean(classes["class_shift_floor"].values()),
        "max_class_shift": max(classes["class_shift"].values()),
        "max_mean_inner_product": max_inner_product(moved),
        "source_max_mean_inner_product": max_inner_product(mu),
        "epsilon_1": max(classes["class_w1"].values()),
        "epsilon_1_l1": max(w1(source[c], target[c], order=1) for c in source if c in target),
        "epsilon_2": max(abs(rho.get(c, 0) - pi.get(c, 0)) for c in source | target),
        "marginal_w1": w1(all_points(source), all_points(target)),
        "source_accuracy": accuracy(source, mu),
        "source_mean_accuracy": accuracy(target, mu),
        "target_mean_accuracy": accuracy(target, moved),
        "nearest_source_mean_accuracy": accuracy(target, mu, lambda z, row: -norm(z - row)),
        "target_error_bound": target_error_bound(source, target, classes["margin_drop"]),
        "target_error_bound_w1": target_error_bound(source, target, classes["class_w1"]),
    }


def contrastive_loss(source, loss, k, keep=lambda c, negatives: negatives):
    """The mean loss with the negative classes that `keep` returns, over draws that keep one."""
    total = probability = 0
    for c, negatives, p in class_draws(source, k):
        if kept := keep(c, negatives):
            tuples = product(source[c], source[c], *(source[j] for j in kept))
            total += p * mean(loss([z @ (plus - x) for x in minus]) for z, plus, *minus in tuples)
            probability += p
    return total / probability


def pair_weights(source):
    rho, tau = priors(source), source_constants(source, 1)["tau"]
    return {(c, j): rho[c] * rho[j] / (1 - tau) for c, j in permutations(source, 2)}


def supervised_loss(data, rows, weights, loss):
    return sum(
        w * mean(loss([z @ (rows[c] - rows[j])]) for z in data[c]) for (c, j), w in weights.items()
    )


def task_loss(source, loss, k):
    """The mean over tasks of the least P(positive class) / p_max times the task's loss."""
    mu, tasks = means(source), {}
    for c, negatives, p in class_draws(source, k):
        if c not in negatives:
            tasks.setdefault(frozenset([c, *negatives]), Counter())[c] += p
    total = 0
    for task, positive in tasks.items():
        least, p_max = min(positive.values()) / positive.total(), 1 / len(task)
        own = mean(
            mean(loss([z @ (mu[c] - mu[j]) for j in task - {c}]) for z in source[c]) for c in task
        )
        total += positive.total() * least / p_max * own
    return total / sum(positive.total() for positive in tasks.values())


def gradient(function, rows, c, step=1e-6):
    """The gradient in row c, by central differences."""
    slopes = [
        function(rows | {c: rows[c] + change}) - function(rows | {c: rows[c] - change})
        for change in step * np.eye(len(rows[c]))
    ]
    return np.array(slopes) / (2 * step)


def subgaussian_width(source, moves):
    """The least σ with P(|v| ≥ t) ≤ 2 exp(−t²/2σ²). Only the values t that v takes can bind."""
    widths = []
    for c, j in permutations(source, 2):
        values = abs(source[c] @ (moves[c] - moves[j])) / norm(moves[c] - moves[j])
        widths += [t / sqrt(2 * log(2 / mean(values >= t))) for t in values]
    return max(widths)


def loss_figures(source, target, name, k):
    """The figures of one loss. Every class of the source must be in the target."""
    loss, lipschitz = LOSSES[name]
    tau, tau_k, tau_0, s = source_constants(source, k).values()
    mu, moved, weights = means(source), means(target), pair_weights(source)
    moves = {c: mu[c] - moved[c] for c in source}
    epsilon, c_0 = max(map(norm, moves.values())), lipschitz / sqrt(2)

    def on_source(rows):
        return supervised_loss(source, rows, weights, loss)

    def different(c, negatives):
        return [j for j in negatives if j != c]

    g = {c: gradient(on_source, moved, c) for c in source}
    drops = sum(
        w * drop(source[c] @ (mu[c] - mu[j]), target[c] @ (mu[c] - mu[j]))
        for (c, j), w in weights.items()
    )
    f = {
        "un_loss": contrastive_loss(source, loss, 1),
        "un_loss_k": contrastive_loss(source, loss, k),
        "un_loss_diff": contrastive_loss(source, loss, 1, different),
        "un_loss_diff_k": contrastive_loss(source, loss, k, different),
        "un_loss_same": contrastive_loss(source, loss, 1, lambda c, js: [j for j in js if j == c]),
        "task_loss": task_loss(source, loss, k),
        "sup_loss_source": on_source(mu),
        "sup_loss_moved_means": on_source(moved),
        "sup_loss_target": supervised_loss(target, mu, weights, loss),
        "sup_loss_target_refit": supervised_loss(target, moved, weights, loss),
        "bias": sum(g[c] @ moves[c] for c in source),
        "bias_sup": epsilon * sum(map(norm, g.values())),
        "bias_bound": 2 * lipschitz * radius(source, target) * epsilon,
        "bias_bound_subgaussian": 2 * epsilon * lipschitz * subgaussian_width(source, moves) * 1.78,
    }
    return f | {
        "source_bound": (f["un_loss"] - tau) / (1 - tau),
        "collision_bound": f["un_loss_diff"] + c_0 * s * tau / (1 - tau),
        "task_bound": ((1 - tau_0) * f["un_loss_diff_k"] + c_0 * k * tau * s) / (1 - tau_k),
        "lemma_bound": (f["un_loss"] - tau) / (1 - tau) - f["bias"],
        "target_loss_bound": f["sup_loss_source"] + lipschitz * drops,
    }


def reference_figures(data, centres):
    labels = [c for c in data for _ in data[c]]
    pairs, mass = matching(all_points(data), centres), np.zeros((len(data), len(centres)))
    for row, centre, _ in pairs:
        mass[labels[row], centre] += 1 / len(pairs)

    def kept(parts):
        return round(sum(mass[c, parts[c]] for c in data), 12)

    best = max(permutations(range(len(centres)), len(data)), key=kept)
    return {
        "reference_w1": w1(all_points(data), centres),
        "part_mass": mass,
        "source_max_mean_inner_product": max_inner_product(means(data)),
        "best_permutation": best,
        "matched_mass": kept(best),
        "class_part_w1": [w1(data[c], [centres[best[c]]]) for c in data],
    }


def diameter(views):
    return max(norm(a - b) for a, b in product(views, views))


def view_delta(images):
    return max(min(norm(a - b) for a, b in product(x, y)) for x, y in product(images, images))


def dm_figures(data, epsilon, sigma=1, delta=None):
    """Each point of `data` is the views of an image. By default δ covers every image."""
    images = all_points(data)
    mu = {c: average.mean(axis=0) for c, average in means(data).items()}
    lengths = [norm(view) for views in images for view in views]
    r_1, r_2 = min(lengths), max(lengths)
    u_t = mean(diameter(views) > epsilon for views in images)
    delta = max(map(view_delta, data.values())) if delta is None else delta
    stable = max(0, sigma - u_t / min(priors(data).values()))
    gamma = stable * max(0, 1 + (r_1 / r_2) ** 2 - (delta + 2 * epsilon) / r_2) - 1
    psi = gamma - sqrt(2 - 2 * gamma) - (1 - min(map(norm, mu.values())) ** 2 / r_2**2) / 2
    certified = max_inner_product(mu) < r_2**2 * psi
    return {
        "augmented_mean_accuracy": accuracy({c: data[c][:, 0] for c in data}, mu),
        "max_mean_inner_product": max_inner_product(mu),
        "view_epsilon": epsilon,
        "u_t": u_t,
        "view_delta": delta,
        "gamma_min": gamma,
        "psi": psi,
        "certified": certified,
        "certificate_gap": max_inner_product(mu) - r_2**2 * psi,
        "dm_error_bound": min(1, 1 - sigma + u_t) if certified else 1,
    }
