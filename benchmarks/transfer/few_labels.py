"""`fit`, `select` and the calibration of `predict`, over the 12 pairs of PACS domains.

Even rows of a target are the pool that `fit` sees. The odd rows are a validation quarter, which
the method was tuned on, and a test quarter. `probe` is logistic regression with its penalty chosen
by cross-validation.
"""

import warnings
from dataclasses import replace
from itertools import permutations

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from benchmarks import common
from benchmarks.common import few_label_fit
from ferryman.classifiers.selection import most_informative
from ferryman.probes import FewLabelClassifier, LinearProbe, NearestMeanClassifier
from ferryman.stats.calibration import calibration_error
from ferryman.stats.vectors import normalised

SHOTS, BUDGET = 5, 35
_PROBES: dict[str, LinearProbe] = {}


def halves(data, skewed: bool, part: str, rng):
    rows = common.skewed_rows(data.labels, rng) if skewed else np.arange(len(data))
    scored = rows[rows % 4 == {"validation": 1, "test": 3}[part]]
    return data.take(rows[rows % 2 == 0]), data.take(scored)


def judged(found: FewLabelClassifier, test) -> dict[str, float]:
    probabilities = found.predict_proba(test.embeddings)
    correct = found.classes_[probabilities.argmax(axis=1)] == test.labels
    return {"fit": correct.mean(), "ece": calibration_error(probabilities.max(axis=1), correct)}


def plain(probe, train, test) -> float:
    return probe.fit(train.embeddings, train.labels).score(test.embeddings, test.labels)


def source_probe(source) -> LinearProbe:
    if source.name not in _PROBES:
        _PROBES[source.name] = LinearProbe().fit(source.embeddings, source.labels)
    return _PROBES[source.name]


def pooled(source, labelled, test) -> float:
    """Logistic regression on both, each centred on its own mean, and each with half the weight."""
    scale = np.sqrt(source.embeddings.var(axis=0).mean())
    sides = [(data.embeddings - data.embeddings.mean(0)) / scale for data in (source, labelled)]
    weights = np.repeat([1, len(source) / len(labelled)], [len(source), len(labelled)]) / 2
    model = LogisticRegression(C=source_probe(source).C_, max_iter=100)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(np.concatenate(sides), np.append(source.labels, labelled.labels), weights)
    return model.score((test.embeddings - labelled.embeddings.mean(0)) / scale, test.labels)


def five_shots(source, pool, test, rng, seed) -> dict[str, float]:
    groups = (np.flatnonzero(pool.labels == label) for label in np.unique(pool.labels))
    rows = np.concatenate([rng.permutation(group)[:SHOTS] for group in groups])
    labelled = pool.take(rows)
    alone = few_label_fit(labelled, np.arange(len(labelled)), None, seed)
    return judged(few_label_fit(pool, rows, source, seed), test) | {
        "fit_alone": judged(alone, test)["fit"],
        "nearest_mean": plain(NearestMeanClassifier(), labelled, test),
        "probe": plain(LinearProbe(), labelled, test),
        "pooled": pooled(source, labelled, test),
    }


def no_labels(source, pool, test, rng, seed) -> dict[str, float]:
    return judged(few_label_fit(pool, [], source, seed), test) | {
        "nearest_source_mean": plain(NearestMeanClassifier(), source, test),
        "source_probe": source_probe(source).score(test.embeddings, test.labels),
    }


def selection(source, pool, test, rng, seed) -> dict[str, float]:
    chosen = most_informative(pool.embeddings, np.zeros(len(pool), bool), BUDGET, seed)
    figures = {}
    for name, rows in (("selected", chosen), ("random", rng.choice(len(pool), BUDGET, False))):
        figures[f"{name}_fit"] = judged(few_label_fit(pool, rows, None, seed), test)["fit"]
        figures[f"{name}_probe"] = plain(LinearProbe(), pool.take(rows), test)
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
        rival = max((values[name].mean(axis=1) for name in ("probe", "pooled")), key=np.mean)
        gains = values["fit"].mean(axis=1) - rival
        figures |= {"gain": gains.mean(), "least_gain_of_a_pair": gains.min()}
    return figures


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--draws", type=int, default=5)
    options.add_argument("--part", choices=("validation", "test"), default="test")
    options.add_argument(
        "--encoders", nargs="+", choices=common.ENCODERS, default=[*common.ENCODERS]
    )
    args = options.parse_args()
    for encoder in args.encoders:
        sets = [
            replace(data, embeddings=normalised(data.embeddings), name=f"{encoder} {domain}")
            for domain, data in common.pacs(args, encoder).items()
        ]
        results = {
            f"{experiment.__name__}{' skewed' * skewed}": run(experiment, sets, skewed, args)
            for experiment in (five_shots, no_labels, selection)
            for skewed in (False, True)
        }
        common.publish(args, f"transfer-{encoder}-{args.part}", results)
