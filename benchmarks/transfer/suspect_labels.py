"""The search for wrong labels, against cleanlab."""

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


if __name__ == "__main__":
    options = labelling_pools.options(__doc__)
    options.add_argument("--seeds", type=int, default=20)
    given = options.parse_args()
    for pair in ((encoder, name) for encoder in given.encoders for name in given.sets):
        print(f"\n{', '.join(pair)}")
        common.publish(given, "-".join(("suspects", *pair)), suspects(given, *pair))
