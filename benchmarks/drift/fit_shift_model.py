"""Fit the two regressions of the shift model, on the tuning sets.

It rewrites shift_model.json in the package. Its figures are for data sets that a fit has left out.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks import common
from benchmarks.datasets import domain_pairs, shift_conditions
from ferryman.classifiers.adaptation.shift_model import COEFFICIENTS, standardised
from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.classifiers.adaptation.unsupervised import Adapted
from ferryman.core.atomic import write_json, write_text
from ferryman.core.results import plain
from ferryman.stats.vectors import softmax

DOMINATED = 0.55  # How far the largest class has gone from an equal proportion to the whole.
LOSS_AVERSION, PENALTY, C = 1.75, 0.1, 0.08


def observed(args, job: tuple[str, str]) -> list[dict]:
    found = []
    for case in shift_conditions.cases(args, *job, args.draws):
        source = SourceModel(case.source, case.labels, 0)
        adapted, known = Adapted(source, case.target, 0), case.truth != shift_conditions.NOVEL
        if not adapted.shifted:
            continue
        kind, gains = 2, np.zeros(3)
        if known.any():
            k, top = source.n_classes, np.bincount(case.truth[known]).max() / known.sum()
            kind = int((top - 1 / k) / (1 - 1 / k) > DOMINATED)
            classifiers = (
                adapted.unadapted.with_priors(source.priors),
                adapted.balanced.with_priors(source.priors),
                adapted.mixture.classifier.with_priors(adapted.mixture.priors),
            )
            right = [(c(case.target).argmax(1) == case.truth)[known].mean() for c in classifiers]
            gains = 100 * (np.array(right) - right[0])
        found.append(
            {
                "data": case.data,
                "pair": case.pair,
                "features": adapted.features,
                "kind": kind,
                "gains": gains,
            }
        )
    return found


def fit_composition(values: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    model = LogisticRegression(C=C).fit(values[:, :-1], kinds)
    return np.vstack([model.coef_.T, model.intercept_])


def fit_blend(values: np.ndarray, gains: np.ndarray) -> np.ndarray:
    utility = np.where(gains < 0, LOSS_AVERSION * gains, gains)
    penalty = np.append(np.full(values.shape[1] - 1, PENALTY), 0.01)[:, None]

    def loss(flat: np.ndarray):
        weights = flat.reshape(-1, 3)
        blend = softmax(values @ weights)
        expected = (blend * utility).sum(axis=1, keepdims=True)
        slope = 2 * penalty * weights - values.T @ (blend * (utility - expected)) / len(values)
        return (penalty * weights**2).sum() - expected.mean(), slope.ravel()

    return minimize(loss, np.zeros(3 * values.shape[1]), jac=True).x.reshape(-1, 3)


def calibrate(rows: list[dict]) -> dict:
    raw = np.array([list(row["features"].values()) for row in rows])
    table = {"features": list(rows[0]["features"]), "means": raw.mean(0), "deviations": raw.std(0)}
    values = np.column_stack([standardised(raw, table), np.ones(len(raw))])
    data, kinds, gains = (np.array([row[key] for row in rows]) for key in ("data", "kind", "gains"))
    table["composition"] = fit_composition(values, kinds)
    table["blend"] = fit_blend(values[kinds < 2], gains[kinds < 2])
    lines = (
        f' "{key}": {json.dumps(value if key == "features" else value.round(3).tolist())}'
        for key, value in table.items()
    )
    write_text(Path(str(COEFFICIENTS)), "{\n" + ",\n".join(lines) + "\n}\n")
    probabilities = np.zeros((len(rows), 3))
    for name in np.unique(data):
        out = data == name
        probabilities[out] = softmax(values[out] @ fit_composition(values[~out], kinds[~out]))
    names = ("balanced", "dominated", "unrelated")
    return {
        "cases": len(rows),
        "auroc": {
            name: roc_auc_score(kinds == i, probabilities[:, i]) for i, name in enumerate(names)
        },
    }


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--draws", type=int, default=8)
    args = options.parse_args()
    with ProcessPoolExecutor(2) as pool:
        parts = pool.map(partial(observed, args), product(domain_pairs.TUNE, common.ENCODERS))
        rows = [row for part in parts for row in part]
    write_json(common.results_folder(args) / "calibrate-cases.json", plain(rows))
    common.publish(args, "calibrate", calibrate(rows))
