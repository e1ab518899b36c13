"""Seeded pairs of a source and a target, under the conditions that make transfer hard.

A condition changes one thing from `plain`, except `mixed`, which draws several at once. Each is
met both without a shift and with one. Unless it says otherwise, a case has 2 to 21 classes, up to
300 or 1,200 source images, and up to 600 target images.
"""

import argparse
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from benchmarks.datasets import domain_pairs
from ferryman.stats.vectors import normalised

NOVEL = -1


@dataclass(frozen=True)
class Condition:
    """Counts are upper limits, which a small data set may not reach."""

    classes: int | None = None
    priors: str = "even"
    novel: float = 0.0
    images: int = 600
    wrong_labels: float = 0.0
    source_images: int | None = None


CONDITIONS = {
    "plain": Condition(),
    "2 classes": Condition(classes=2),
    "up to 1,000 classes": Condition(classes=1_000, images=2_000, source_images=6_000),
    "skewed": Condition(priors="skewed"),
    "dominated": Condition(priors="dominated"),
    "single class": Condition(priors="single"),
    "10% novel": Condition(novel=0.1),
    "30% novel": Condition(novel=0.3),
    "50% novel": Condition(novel=0.5),
    "100% novel": Condition(novel=1.0),
    "30 images": Condition(images=30),
    "100 images": Condition(images=100),
    "up to 5,000 images": Condition(classes=100, images=5_000, source_images=4_000),
    "wrong labels": Condition(wrong_labels=0.1),
    "mixed": Condition(),
}


@dataclass(frozen=True)
class Case:
    """Unit embeddings. `labels` are the source's as a user has them, and `truth` the target's."""

    data: str
    encoder: str
    condition: str
    pair: str
    shifted: bool
    seed: int
    source: np.ndarray
    labels: np.ndarray
    target: np.ndarray
    truth: np.ndarray


def cases(args: argparse.Namespace, data: str, encoder: str, draws: int) -> Iterator[Case]:
    """`draws` cases of each condition without a shift, and twice as many with one."""
    sets = (domain_pairs.TUNE | domain_pairs.SCORE)[data](args, encoder)
    same = [(name, each.source, each.same) for name, each in sets.items()]
    moved = [
        (f"{name} to {other}", each.source, target)
        for name, each in sets.items()
        for other, target in each.shifted.items()
    ]
    moved = [moved[i] for i in np.random.default_rng(0).permutation(len(moved))]
    for position, (name, condition) in enumerate(CONDITIONS.items()):
        slow = condition.images > 1_000
        for shifted, pairs in ((False, same), (True, moved)):
            count = max(1, draws // 2 if slow else draws) * (1 + shifted)
            for draw in range(count):
                seed = zlib.crc32(f"{data} {encoder} {name} {shifted} {draw}".encode())
                rng = np.random.default_rng(seed)
                pair, *sides = pairs[(position * count + draw) % len(pairs)]
                exact = _completed(_mixed(rng) if name == "mixed" else condition, rng)
                drawn = _drawn(*sides, exact, shifted, rng)
                yield Case(data, encoder, name, pair, shifted, seed, *drawn)


def _mixed(rng: np.random.Generator) -> Condition:
    return Condition(
        priors=str(rng.choice(["even", "skewed", "dominated"])),
        novel=float(rng.choice([0, 0, 0.15, 0.4])),
        images=int(rng.choice([60, 200, 600])),
        wrong_labels=float(rng.choice([0, 0, 0.05])),
        source_images=int(rng.choice([150, 400, 1_200])),
    )


def _completed(condition: Condition, rng: np.random.Generator) -> Condition:
    return replace(
        condition,
        classes=condition.classes or int(rng.choice([2, 4, 8, 21, 21])),
        source_images=condition.source_images or int(rng.choice([300, 1_200, 1_200])),
    )


def _drawn(source, target, condition: Condition, shifted: bool, rng: np.random.Generator):
    def groups(data) -> dict[str, np.ndarray]:
        points = normalised(data.embeddings)
        return {
            n: rng.permutation(points[data.labels == c]) for c, n in enumerate(data.class_names)
        }

    before, after = groups(source), groups(target)
    names = list(rng.permutation(sorted(after)))
    if condition.classes == 1_000:
        # Images are used many times over, so only one pool for both sides is truly no shift.
        before, after = _products(before, after if shifted else before, names, condition, rng)
        names = list(after)
    spare = min(int(rng.integers(1, 3 if condition.novel < 0.2 else 6)), len(names) // 3)
    if condition.novel == 1:
        spare = max(spare, min(5, len(names) - condition.classes))
    novel, names = (names[:spare], names[spare:]) if condition.novel else ([], names)
    if len(names) > condition.classes:
        names = names[: rng.integers(condition.classes // 2 + 1, condition.classes + 1)]
    k = len(names)
    kept = [before[name][: condition.source_images // k] for name in names]
    labels = np.repeat(np.arange(k), [len(group) for group in kept])
    wrong = rng.random(len(labels)) < condition.wrong_labels
    labels[wrong] = (labels[wrong] + rng.integers(1, k, wrong.sum())) % k

    known = {
        "even": [len(group) for group in kept],
        "skewed": np.geomspace(1, 0.1, k),
        "dominated": np.append(4 * (k - 1), np.ones(k - 1)),
        "single": np.arange(k) == 0,
    }[condition.priors]
    pools = [after[name] for name in names]
    priors = np.divide(known, np.sum(known)) * (1 - condition.novel)
    if novel:
        pools.append(rng.permutation(np.concatenate([after[name] for name in novel])))
        priors = np.append(priors, condition.novel)
    sizes = np.array([len(pool) for pool in pools])
    most = min(condition.images, np.quantile((sizes / priors.clip(1e-9))[priors > 0], 0.2))
    most = min(most, sizes[priors.argmax()] / priors.max())
    counts = np.minimum(rng.multinomial(int(most), priors), sizes)
    truth = np.repeat(np.append(np.arange(k), NOVEL)[: len(pools)], counts)
    points = np.concatenate([pool[:count] for pool, count in zip(pools, counts, strict=True)])
    first, second = rng.permutation(len(labels)), rng.permutation(len(truth))
    return np.concatenate(kept)[first], labels[first], points[second], truth[second]


def _products(before, after, names, condition: Condition, rng: np.random.Generator):
    """No data set has 1,000 classes, so each is a tuple of real ones, and an image a tuple too."""
    places = int(np.ceil(np.log(condition.classes) / np.log(len(names)) - 1e-9))
    numbers = rng.choice(len(names) ** places, rng.choice([300, condition.classes]), False)
    tuples = np.transpose(np.unravel_index(numbers, [len(names)] * places))
    width = before[names[0]].shape[1]
    squeeze = rng.normal(size=(places * width, width)).astype(np.float32)

    def side(groups, each: int) -> dict[str, np.ndarray]:
        def joined(parts) -> np.ndarray:
            return np.hstack([rng.choice(groups[names[part]], each) for part in parts])

        return {str(parts): normalised(joined(parts) @ squeeze) for parts in tuples}

    return side(before, condition.source_images // condition.classes), side(after, 10)
