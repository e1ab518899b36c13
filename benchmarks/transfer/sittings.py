"""Whole sittings of `label` with a simulated person, and whether Unknown finds a missed class.

The person slips in 3% of judgements. After 40 actions, and then after every 20 single labels, they
confirm the first group of Grid. An action is one label, one confirmation, or unselecting one card.
The rival is logistic regression, with a validated penalty, on 300 random labels without slips.
"""

import argparse
from collections import defaultdict

import numpy as np

from benchmarks import common
from benchmarks.datasets import scored_sets
from ferryman.classifiers.probes import LinearProbe
from ferryman.core.embeddings import Embeddings
from ferryman.labelling.active.assessment import ENOUGH_HELD_OUT
from ferryman.labelling.active.clusters import Clusters
from ferryman.labelling.active.coverage import Coverage
from ferryman.labelling.active.learner import ActiveLearner, Answers
from ferryman.labelling.active.pool import Pool
from ferryman.labelling.active.queries import Queue
from ferryman.labelling.active.stopping import MORE

SETS = [
    *("eurosat", "plants-lab", "plants-field", "sketch", "aerial", "histology", "solar", "dubai"),
    *("cifar100", "magnetic", "cifar10"),
]
RIVAL_LABELS, ACTIONS = 300, 60
SLIPS, FIRST_GRID, BETWEEN_GRIDS = 0.03, 40, 20
LAG = 5  # Labels between refits, and twice that after 150. The page does one about every label.
MISSED_LABELLED, MISSED_NOISE, PAGES = 0.6, 0.1, 3


class Sitting:
    """`accuracies` are the true ones after so many actions."""

    def __init__(self, pool: Embeddings, test: Embeddings, seed: int, grids: bool = True) -> None:
        self.rng, self.truth, self.test = np.random.default_rng(seed), pool.labels, test
        self.learner = learner = ActiveLearner(pool, seed)
        self.clusters = Clusters(learner.pool) if grids else None
        self.queue = Queue(len(pool), learner.reserve)
        self.labels, self.batches, self.actions, self.singles = {}, {}, 0, 0
        self.points, self.accuracies = learner.pool.transform(test.embeddings), {}
        self.refit()

    def refit(self) -> None:
        self.current = self.learner.update(Answers(self.labels, batches=self.batches))
        if classifier := self.current.classifier:
            right = classifier.predict(self.points)[0] == self.test.labels.astype(str)
            self.accuracies[self.actions] = float(right.mean())

    def label(self, count: int) -> None:
        k = self.truth.max() + 1
        for _ in range(count):
            answered = self.singles + len({*self.batches.values()})
            for row in self.queue.upcoming(2, self.current.useful, self.is_free, answered)[:1]:
                slip = self.rng.integers(1, k) * (self.rng.random() < SLIPS)
                self.labels[row] = str((self.truth[row] + slip) % k)
            self.actions, self.singles = self.actions + 1, self.singles + 1
        self.refit()

    def confirm(self) -> None:
        """A group of which most are wrong is passed over, which is an action too."""
        free = self.learner.free(Answers(self.labels))
        coverage = Coverage(self.learner.pool, self.current.weights)
        self.actions += 1
        for rows, _ in self.clusters.alike(self.current.classifier, coverage, free)[:1]:
            name = np.bincount(self.truth[rows]).argmax()
            kept = rows[(self.truth[rows] == name) != (self.rng.random(len(rows)) < SLIPS)]
            if 2 * len(kept) > len(rows):
                self.actions += len(rows) - len(kept)
                self.labels |= dict.fromkeys(kept.tolist(), str(name))
                self.batches |= dict.fromkeys(kept.tolist(), self.actions)
        self.refit()

    def step(self, until: int) -> None:
        self.label(min(LAG if self.singles < 150 else 2 * LAG, until - self.actions))
        due = self.singles >= FIRST_GRID and self.singles % BETWEEN_GRIDS == 0
        if self.clusters and due and self.actions < until:
            self.confirm()

    def is_free(self, row: int) -> bool:
        return row not in self.labels

    def accuracy_at(self, actions: int) -> float:
        return self.accuracies[max(each for each in self.accuracies if each <= actions)]


def first_actions(pool: Embeddings, test: Embeddings, seed: int, grids: bool) -> float:
    sitting = Sitting(pool, test, seed, grids)
    while sitting.actions < ACTIONS:
        sitting.step(ACTIONS)
    return sitting.accuracy_at(ACTIONS)


def sittings(args: argparse.Namespace, data: Embeddings) -> dict:
    found, curves = defaultdict(list), []
    for seed in range(args.seeds):
        pool, test = scored_sets.pool_and_test(data, seed)
        rival = LinearProbe().fit(pool.embeddings[:RIVAL_LABELS], pool.labels[:RIVAL_LABELS])
        found["logistic"].append(rival.score(test.embeddings, test.labels))
        found["ours"].append(first_actions(pool, test, seed, True))
        found["ours without Grid"].append(first_actions(pool, test, seed, False))
        curves.append(sitting := Sitting(pool, test, seed))
        while not sitting.current.advice.stop and sitting.actions < len(pool):
            sitting.step(len(pool))
        found["actions until told"].append(sitting.actions)
        found["accuracy when told"].append(then := sitting.accuracy_at(sitting.actions))
        if (told := sitting.current.assessment) and told.held_out >= ENOUGH_HELD_OUT:
            found["interval holds"].append(told.curve[-1].low <= then <= told.curve[-1].high)
            found["its width"].append(told.curve[-1].high - told.curve[-1].low)
        found["told to stop"].append(sitting.current.advice.stop)
        for _ in range(MORE // 10):
            sitting.label(10)
            found["still told to stop"].append(sitting.current.advice.stop)
        found["gain left"].append(gain := sitting.accuracy_at(sitting.actions) - then)
        found["at most 2 points left"].append(gain <= 0.02 + 1e-9)
    counts = np.arange(20, max(each.actions for each in curves), LAG)
    means = np.array([np.mean([each.accuracy_at(n) for each in curves]) for n in counts])
    reached = counts[means >= np.mean(found["logistic"])]
    figures = {key: common.spread(values) for key, values in found.items()}
    return figures | {"actions to match logistic": int(reached[0]) if len(reached) else None}


def missed_classes(args: argparse.Namespace, data: Embeddings) -> dict:
    """Each class in turn is removed from random labels. A group is of it if most images are."""
    found = defaultdict(list)
    pool, truth, k = Pool(data.embeddings, 0), data.labels, len(data.class_names)
    clusters = Clusters(pool)
    for missed, noise in ((missed, noise) for missed in range(k) for noise in (0, MISSED_NOISE)):
        rng = np.random.default_rng(missed)
        rows = rng.permutation(len(data))[: int(MISSED_LABELLED * len(data))]
        names = (truth[rows] + rng.integers(1, k, len(rows)) * (rng.random(len(rows)) < noise)) % k
        given = {int(r): str(name) for r, name in zip(rows, names, strict=True) if name != missed}
        free = ~np.isin(np.arange(len(data)), [*given])
        coverage = Coverage(pool, dict.fromkeys(given, 1.0))
        offered = [np.mean(truth[each] == missed) > 0.5 for each in coverage.least_covered(free)]
        found[f"first in Unknown, noise {noise}"].append(any(offered[:1]))
        found[f"in its first {PAGES} groups, noise {noise}"].append(any(offered[:PAGES]))
        for group, name in clusters.alike(pool.fit(given), coverage, free):
            kind = "missed" if np.mean(truth[group] == missed) > 0.5 else "known"
            found[f"Grid suggests a class for a {kind} one, noise {noise}"].append(bool(name))
    return {key: f"{sum(values)} of {len(values)}" for key, values in found.items()}


PARTS = {"sittings": sittings, "missed": missed_classes}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--sets", nargs="+", choices=scored_sets.SETS, default=SETS)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    options.add_argument("--seeds", type=int, default=5)
    given = options.parse_args()
    for name in given.sets:
        embedded = scored_sets.with_default_encoder(given, name)
        for part in given.parts:
            print(f"\n{part}: {name}")
            common.publish(given, f"{part}-{name}", PARTS[part](given, embedded))
