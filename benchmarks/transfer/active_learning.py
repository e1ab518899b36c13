"""`label` with a simulated person who answers truly, and the search for wrong labels.

A session chooses from a random 2,200 of a pool's images. The rival is logistic regression, with a
validated penalty, on 300 random labels. All are scored on 1,000 other images.
"""

import argparse
import warnings
from collections import defaultdict

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

from benchmarks import common
from benchmarks.datasets import labelling_pools
from ferryman.classifiers.label_noise import score_labels
from ferryman.classifiers.probes import LinearProbe
from ferryman.core.embeddings import Embeddings
from ferryman.labelling.active.assessment import MORE
from ferryman.labelling.active.learner import ActiveLearner
from ferryman.labelling.active.queries import Queue

RIVAL_LABELS, SEEN = 300, 2_200
LAG = 5  # Labels between refits. The page does one about every label.
COUNTS = np.arange(LAG, RIVAL_LABELS + 1, LAG)


def session(pool: Embeddings, test: Embeddings, seed: int) -> tuple[np.ndarray, list]:
    """The true accuracy and the page's assessment after each of `COUNTS`."""
    pool = pool.take(np.random.default_rng(seed).permutation(len(pool))[:SEEN])
    learner, names, labels = ActiveLearner(pool, seed), np.array(pool.class_names, object), {}
    queue, current = Queue(len(pool), learner.reserve), learner.update({})
    points, truths, told = learner.pool.transform(test.embeddings), [], []
    for _ in COUNTS:
        for _ in range(LAG):
            row = queue.upcoming(2, current.useful, lambda row: row not in labels, len(labels))[0]
            labels[row] = names[pool.labels[row]]
        current = learner.update(labels)
        answers = current.classifier.predict(points)[0] if current.classifier else None
        truths.append(np.mean(answers == names[test.labels]))
        told.append(current.assessment)
    return np.array(truths), told


def logistic(pool: Embeddings, test: Embeddings, n: int, seed: int) -> float:
    some = pool.take(np.random.default_rng(seed).permutation(len(pool))[:n])
    return LinearProbe().fit(some.embeddings, some.labels).score(test.embeddings, test.labels)


def sessions(args: argparse.Namespace, encoder: str, name: str) -> dict:
    sets, seeds = labelling_pools.pool_and_test(args, encoder, name), range(args.seeds)
    truths, told = zip(*(session(*sets, seed) for seed in seeds), strict=True)
    curve, found = np.mean(truths, axis=0), defaultdict(list)
    for truth, assessments in zip(truths, told, strict=True):
        for step, each in ((step, each) for step, each in enumerate(assessments) if each):
            now = each.curve[-1]
            found["interval holds"].append(now.low <= truth[step] <= now.high)
            found[f"width at {COUNTS[step]}"].append(now.high - now.low)
            if each.gain and (later := step + MORE // LAG) < len(truth):
                gain = truth[later] - truth[step]
                found["forecast holds"].append(each.gain[0] <= gain <= each.gain[1])
                found["forecast bias"].append(np.mean(each.gain) - gain)
                found["forecast width"].append(np.ptp(each.gain))
    kept = (key for key in found if not key.startswith("width") or key[-3:] in (" 75", "300"))
    figures = {key: float(np.mean(found[key])) for key in kept}
    figures["at 75"] = common.spread(truth[COUNTS == 75][0] for truth in truths)
    figures["at 300"] = common.spread(truth[-1] for truth in truths)
    figures["logistic at 75"] = common.spread(logistic(*sets, 75, seed) for seed in seeds)
    rivals = {"logistic": sets}
    if encoder == "refined":
        rivals["frozen logistic"] = labelling_pools.pool_and_test(args, "resnet18", name)
    for rival, own in rivals.items():
        figures[rival] = common.spread(logistic(*own, RIVAL_LABELS, seed) for seed in seeds)
        reached = COUNTS[curve >= figures[rival]["mean"]]
        figures[f"labels to match {rival}"] = int(reached[0]) if len(reached) else None
    return figures


def cleanlab(points: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Its scores from five folds of logistic regression, for several penalties and methods."""
    points, found = (points - points.mean(axis=0)) / np.sqrt(points.var(axis=0).mean()), {}
    for c in (0.001, 0.01, 0.1):
        with warnings.catch_warnings(action="ignore"):
            model = LogisticRegression(C=c)
            probabilities = cross_val_predict(model, points, labels, method="predict_proba")
        for method in ("self_confidence", "normalized_margin"):
            found[f"{method} {c}"] = -get_label_quality_scores(labels, probabilities, method=method)
    return found


def suspects(args: argparse.Namespace, encoder: str, name: str) -> dict:
    """A tenth of the labels are flipped, and as many suspects are looked at.

    cleanlab gets whichever of its six settings does best on the very draws that it is scored on.
    """
    pool, figures = labelling_pools.pool_and_test(args, encoder, name)[0], {}
    k = len(pool.class_names)
    for each in (10, 50):
        found = defaultdict(list)
        for rng in map(np.random.default_rng, range(args.seeds * (2 if each == 10 else 1))):
            drawn = (rng.permutation(np.flatnonzero(pool.labels == c))[:each] for c in range(k))
            some = pool.take(np.concatenate([*drawn]))
            labels, wrong = some.labels.copy(), rng.permutation(len(some))[: len(some) // 10]
            labels[wrong] = (labels[wrong] + rng.integers(1, k, len(wrong))) % k
            orders = {key: np.argsort(-s) for key, s in cleanlab(some.embeddings, labels).items()}
            orders["ours"] = score_labels(some.embeddings, labels).worst(labels)
            for key, order in orders.items():
                found[key].append(np.isin(wrong, order[: len(wrong)]).mean())
        figures[f"ours, {each}"] = common.spread(found.pop("ours"))
        figures[f"cleanlab, {each}"] = common.spread(max(found.values(), key=np.mean))
    return figures


PARTS = {"sessions": sessions, "suspects": suspects}

if __name__ == "__main__":
    options = labelling_pools.options(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    options.add_argument("--seeds", type=int, default=20)
    given = options.parse_args()
    for part in given.parts:
        for pair in ((encoder, name) for encoder in given.encoders for name in given.sets):
            print(f"\n{part}: {', '.join(pair)}")
            common.publish(given, "-".join((part, *pair)), PARTS[part](given, *pair))
