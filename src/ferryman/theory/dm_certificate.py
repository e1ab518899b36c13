"""DM's error bound: its Lemma 2 in the corrected form."""

from math import ceil

import numpy as np

from ferryman.stats.transport import euclidean_cost
from ferryman.stats.vectors import norms
from ferryman.theory.figures import Certificate
from ferryman.theory.geometry import max_inner_product
from ferryman.theory.side import Side


def certificate(
    views: np.ndarray, labels: np.ndarray, epsilon: float | None = None, sigma: float = 1.0
) -> Certificate:
    """DM's error bound (Lemma 2, corrected), and whether its condition holds for these views.

    `views` has the shape (images, views, width), with the plain image as view 0. The default
    `epsilon` is the one that makes ψ largest.
    """
    views = views.astype(float)
    data = Side(views.mean(axis=1), labels, labels.max() + 1)
    means = data.means[data.classes]
    least, greatest = norms(views).min(), norms(views).max() or np.nan
    diameters = np.sort([euclidean_cost(own, own).max() for own in views])
    delta = max(_class_delta(views[data.rows[label]], sigma) for label in data.classes)

    # u_t only changes at an image's diameter, and between those a larger ε only lowers ψ.
    epsilons = np.append(0.0, diameters) if epsilon is None else np.array([epsilon])
    unstable = 1 - np.searchsorted(diameters, epsilons, "right") / len(views)
    mass = (sigma - unstable / data.shares[data.classes].min()).clip(0)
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
