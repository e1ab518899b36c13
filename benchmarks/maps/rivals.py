"""A random forest on each pixel's colour and its surroundings, as in ilastik, and the score."""

import numpy as np
from scipy.ndimage import uniform_filter
from sklearn.ensemble import RandomForestClassifier

SIDES = (3, 9, 21, 45)


def local_statistics(pixels: np.ndarray) -> np.ndarray:
    values, found = pixels.astype(np.float32), []
    for side in SIDES:
        mean, square = (uniform_filter(each, (side, side, 1)) for each in (values, values**2))
        found += [mean, np.sqrt((square - mean**2).clip(0))]
    return np.dstack([values, *found])


def forest_maps(train, places: np.ndarray, labels, test, seed: int) -> list[np.ndarray]:
    """`places` have a scene's number, x and y. `train` and `test` are each scene's statistics."""
    forest = RandomForestClassifier(100, random_state=seed)
    forest.fit([train[n][y, x] for n, x, y in places.astype(int)], labels)
    coarse = (each[::2, ::2] for each in test)
    small = (forest.predict(c.reshape(-1, c.shape[2])).reshape(c.shape[:2]) for c in coarse)
    pairs = zip(small, test, strict=True)
    return [m.repeat(2, 0).repeat(2, 1)[: len(own), : own.shape[1]] for m, own in pairs]


def scores(maps, truths) -> dict[str, float]:
    """In percent, over all pixels whose true class is not 0. Classes count from 1."""
    k = 1 + int(max(each.max() for each in truths))
    pairs = zip(maps, truths, strict=True)
    counts = sum(np.bincount((t.astype(int) * k + m).ravel(), minlength=k * k) for m, t in pairs)
    matrix = counts.reshape(k, k)[1:]
    right, sizes = np.diag(matrix[:, 1:]), matrix.sum(axis=1)
    iou = right / (sizes + matrix[:, 1:].sum(axis=0) - right).clip(1)
    return {"mean IoU": 100 * iou[sizes > 0].mean(), "accuracy": 100 * right.sum() / sizes.sum()}


def random_places(truths, per_class: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The same number of random pixels for each class, and their classes."""
    rng, places, labels = np.random.default_rng(seed), [], []
    for label in range(1, 1 + max(each.max() for each in truths)):
        found = [np.argwhere(each == label)[:, ::-1] for each in truths]
        own = np.concatenate([np.insert(each, 0, n, axis=1) for n, each in enumerate(found)])
        places.append(rng.permutation(own)[:per_class])
        labels += [label] * len(places[-1])
    return np.concatenate(places), np.array(labels)
