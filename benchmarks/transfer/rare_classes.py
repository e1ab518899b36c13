"""What `fit` makes of a class that has 1% of the labels, with the default encoder.

Each of a set's first five classes is the rare one in turn, beside all other classes, and beside one
class that joins them. The rival is logistic regression with a validated penalty.
"""

from collections import defaultdict
from itertools import product

import numpy as np

from benchmarks import common
from benchmarks.datasets import scored_sets
from ferryman.core.embeddings import Embeddings
from ferryman.probes import FewLabelClassifier

METHODS = {"logistic": {"probe": "linear"}, "default": {}, "balanced": {"balanced": True}}
RARE, FEWEST = 0.01, 5


def measured(pool: Embeddings, test: Embeddings) -> dict:
    found, k = defaultdict(list), len(pool.class_names)
    for rare, merged in product(range(5), (False, True)):
        rows = np.flatnonzero(pool.labels != rare)
        count = max(FEWEST, round(len(rows) * RARE / (1 - RARE)))
        rows = np.append(rows, np.flatnonzero(pool.labels == rare)[:count])
        names = (np.arange(k) == rare).astype(int) if merged else np.arange(k)
        for method, options in METHODS.items():
            fitted = FewLabelClassifier(**options).fit(
                pool.embeddings[rows], names[pool.labels[rows]]
            )
            right = fitted.predict(test.embeddings) == names[test.labels]
            case = f"{'two' if merged else 'all'} classes, {method}"
            found[f"{case}: rare"].append(right[test.labels == rare].mean())
            found[f"{case}: others"].append(right[test.labels != rare].mean())
    return {key: common.spread(values) for key, values in found.items()}


if __name__ == "__main__":
    given = common.parser(__doc__).parse_args()
    for name in ("eurosat", "histology"):
        print(f"\n{name}")
        sets = scored_sets.pool_and_test(scored_sets.with_default_encoder(given, name), 0)
        common.publish(given, f"rare-classes-{name}", measured(*sets))
