"""`fit`, `select` and the calibration of `predict`, over the 12 pairs of PACS domains.

Even rows of a target are the pool that `fit` sees. The odd rows are a validation quarter, which
the method was tuned on, and a test quarter.
"""

from dataclasses import replace
from itertools import permutations

import numpy as np

from benchmarks import common
from ferryman.models import fitting
from ferryman.probes import LinearProbe, MeanClassifier, NearestMeanClassifier
from ferryman.probes.selection import most_informative
from ferryman.stats.calibration import calibration_error
from ferryman.stats.vectors import normalised, softmax

SHOTS, BUDGET = 5, 35


def halves(data, skewed: bool, part: str, rng):
    rows = common.skewed_rows(data.labels, rng) if skewed else np.arange(len(data))
    scored = rows[rows % 4 == {"validation": 1, "test": 3}[part]]
    return data.take(rows[rows % 2 == 0]), data.take(scored)


def judged(found: fitting.Fitted, test) -> dict[str, float]:
    probabilities = softmax(found.classifier.logits(test.embeddings))
    correct = probabilities.argmax(axis=1) == test.labels
    return {"fit": correct.mean(), "ece": calibration_error(probabilities.max(axis=1), correct)}


def plain(probe, train, test) -> float:
    return probe.fit(train.embeddings, train.labels).score(test.embeddings, test.labels)


def with_labels(source, pool, rows, seed) -> fitting.Fitted:
    return fitting.from_labels(pool.take(rows), source, np.delete(pool.embeddings, rows, 0), seed)


def five_shots(source, pool, test, rng, seed) -> dict[str, float]:
    groups = (np.flatnonzero(pool.labels == label) for label in np.unique(pool.labels))
    rows = np.concatenate([rng.permutation(group)[:SHOTS] for group in groups])
    return judged(with_labels(source, pool, rows, seed), test) | {
        "mu5": plain(MeanClassifier(), pool.take(rows), test),
        "logistic": plain(LinearProbe(C=1.0), pool.take(rows), test),
    }


def no_labels(source, pool, test, rng, seed) -> dict[str, float]:
    return judged(fitting.from_source(source, pool.embeddings, seed), test) | {
        "source_mean": plain(MeanClassifier(), source, test),
        "nearest_source_mean": plain(NearestMeanClassifier(), source, test),
    }


def selection(source, pool, test, rng, seed) -> dict[str, float]:
    chosen = most_informative(pool.embeddings, np.zeros(len(pool), bool), BUDGET, seed)
    figures = {}
    for name, rows in (("selected", chosen), ("random", rng.choice(len(pool), BUDGET, False))):
        figures[f"{name}_fit"] = judged(with_labels(None, pool, rows, seed), test)["fit"]
        figures[f"{name}_logistic"] = plain(LinearProbe(C=1.0), pool.take(rows), test)
    return figures


def run(experiment, sets, skewed: bool, args) -> dict:
    """Means over everything, with the deviation of that mean from one draw to the next."""
    pairs = (
        [(None, target) for target in sets] if experiment is selection else permutations(sets, 2)
    )
    table = []
    for source, target in pairs:
        rng = np.random.default_rng(len(table))
        draws = 1 if experiment is no_labels and not skewed else args.draws
        table.append(
            [
                experiment(source, *halves(target, skewed, args.part, rng), rng, s)
                for s in range(draws)
            ]
        )
    values = {
        key: np.array([[draw[key] for draw in pair] for pair in table]) for key in table[0][0]
    }
    figures = {key: [array.mean(), array.mean(axis=0).std()] for key, array in values.items()}
    if experiment is five_shots:
        rival = np.maximum(values["mu5"].mean(axis=1), values["logistic"].mean(axis=1))
        gains = values["fit"].mean(axis=1) - rival
        figures |= {"gain": gains.mean(), "least_gain_of_a_pair": gains.min()}
    return figures


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--draws", type=int, default=20)
    options.add_argument("--part", choices=("validation", "test"), default="test")
    options.add_argument(
        "--encoders", nargs="+", choices=common.ENCODERS, default=[*common.ENCODERS]
    )
    args = options.parse_args()
    for encoder in args.encoders:
        loaded = common.pacs(args, encoder).values()
        sets = [replace(data, embeddings=normalised(data.embeddings)) for data in loaded]
        results = {
            f"{experiment.__name__}{' skewed' * skewed}": run(experiment, sets, skewed, args)
            for experiment in (five_shots, no_labels, selection)
            for skewed in (False, True)
        }
        common.publish(args, f"transfer-{encoder}-{args.part}", results)
