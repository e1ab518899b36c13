"""The audit and `fit --source` against the truth, under every condition of `conditions`.

The audited classifier is in turn the nearest source mean, and a linear probe that was trained on
half of the source, whose other half the audit gets.
"""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks import common
from benchmarks.datasets import domain_pairs, shift_conditions
from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings, from_arrays
from ferryman.drift.baselines import signals_and_baselines
from ferryman.drift.drift_test import drift_test
from ferryman.drift.labelled_sample import estimate_with_labels
from ferryman.drift.reference import Reference
from ferryman.probes import FewLabelClassifier, LinearProbe, NearestMeanClassifier
from ferryman.stats.intervals import wilson
from ferryman.stats.neighbours import nearest
from ferryman.stats.sampling_design import draw_for_accuracy

LABELS, SAMPLES = 50, 50
MANY_CLASSES = 100
SLACK = 1e-9


def embeddings(points, labels=None, probe=None) -> Embeddings:
    logits = probe and points @ probe.coef_.T + probe.intercept_
    return from_arrays({"embeddings": points, "labels": labels, "logits": logits}, "case")


def audited(case: shift_conditions.Case) -> dict:
    points, labels, probe = case.source, case.labels, None
    if case.seed % 2 and labels.max() < MANY_CLASSES:
        order = np.argsort(labels, kind="stable")
        probe = LinearProbe(C=0.1).fit(points[order[::2]], labels[order[::2]])
        points, labels = points[np.sort(order[1::2])], labels[np.sort(order[1::2])]
    reference = Reference(embeddings(points, labels, probe), uses_logits=probe is not None)
    found = reference.assess(embeddings(case.target, probe=probe))
    estimate, novel, scores = found.estimate, found.novel, found.target.scores
    truth = float((scores.predicted == case.truth).mean())
    is_novel = case.truth == shift_conditions.NOVEL
    _, baselines = signals_and_baselines(reference.source, found, scores, 0)
    row = {
        "truth": truth,
        "bias": estimate.accuracy - truth,
        "error": abs(estimate.accuracy - truth),
        **{name: abs(value - truth) for name, value in baselines.items()},
        "covered": estimate.low - SLACK <= truth <= estimate.high + SLACK,
        "too_high": truth < estimate.low - SLACK,
        "width": estimate.high - estimate.low,
        "interval_score": common.interval_score(estimate.low, estimate.high, truth),
        "from_zero": estimate.low < 0.005,
        "sampling_width": np.diff(wilson(truth, 1 / (1 / len(points) + 1 / len(case.truth))))[0],
        "called_unrelated": found.unrelated == "seems",
        "maybe_unrelated": found.unrelated is not None,
        "novel_estimated": novel.value is not None,
        "novel_covered": novel.low - 0.005 <= is_novel.mean() <= novel.high + 0.005,
    }
    if novel.value is not None:
        row["novel_error"] = abs(novel.value - is_novel.mean())
    if 0 < is_novel.mean() < 1:
        known = float((scores.predicted == case.truth)[~is_novel].mean())
        row["covered_on_known_classes"] = estimate.low - SLACK <= known <= estimate.high + SLACK
        row["auroc"] = roc_auc_score(is_novel, found.out_of_distribution)
        row["auroc_knn"] = roc_auc_score(is_novel, nearest(case.target, points, 10)[0][:, -1])
    if case.condition == "plain":
        row["drift_alarm"] = drift_test(points, case.target, 0).p_value < 0.05
    if case.condition in ("plain", "skewed", "10% novel") and len(case.truth) >= 4 * LABELS:
        row |= with_labels(case, scores, found, truth)
    return row


def with_labels(case, scores, assessment, truth: float) -> dict:
    n, found = len(case.truth), {}
    true_labels = np.where(case.truth == shift_conditions.NOVEL, scores.n_classes, case.truth)
    for name, expected in (
        ("selected", assessment.per_image.probability_correct),
        ("random", np.full(n, 0.5)),
    ):
        spans, alone = [], []
        for seed in range(SAMPLES):
            rows, drawn = draw_for_accuracy(expected, LABELS, seed)
            labels, weights = np.full(n, -1), np.ones(n)
            labels[rows], weights[rows] = true_labels[rows], drawn
            spans.append(estimate_with_labels(labels, weights, scores, assessment)[0])
            alone.append(np.diff(wilson((scores.predicted == labels)[rows].mean(), LABELS))[0])
        found[f"{name}_covered"] = np.mean(
            [s.low - SLACK <= truth <= s.high + SLACK for s in spans]
        )
        found[f"{name}_width"] = np.mean([s.high - s.low for s in spans])
    return found | {"labels_alone_width": np.mean(alone)}


def adapted(case: shift_conditions.Case) -> dict:
    if not (known := case.truth != shift_conditions.NOVEL).any():
        return {}
    test = case.target[known], case.truth[known]
    # Validating the penalty is too slow with so many classes, so the rival may use the truth.
    penalties = [None] if case.labels.max() < MANY_CLASSES else [0.003, 0.03]
    unlabelled = np.full(len(case.target), -1)
    found = FewLabelClassifier().fit(case.target, unlabelled, (case.source, case.labels))
    return {
        "fit": found.score(*test),
        "nearest_mean": NearestMeanClassifier().fit(case.source, case.labels).score(*test),
        "linear": max(LinearProbe(C).fit(case.source, case.labels).score(*test) for C in penalties),
    }


def observed(args, job: tuple[str, str]) -> list[dict]:
    keys = ("data", "encoder", "condition", "pair", "shifted")
    return [
        {key: getattr(case, key) for key in keys}
        | {key: float(value) for key, value in (audited(case) | adapted(case)).items()}
        for case in shift_conditions.cases(args, *job, args.draws)
    ]


def summary(rows: list[dict]) -> dict:
    """Means in points, but for the widths' medians."""
    keys = dict.fromkeys(key for row in rows for key, v in row.items() if isinstance(v, float))
    values = {key: 100 * np.array([row[key] for row in rows if key in row]) for key in keys}
    found = {key: each.mean() for key, each in values.items()}
    found |= {key: np.median(values[key]) for key in ("width", "sampling_width")}
    found |= {"n": len(rows), "error_sd": values["error"].std()}
    if "fit" in values:
        rival = max(values["nearest_mean"], values["linear"], key=np.mean)
        gains = values["fit"] - rival
        found |= {"gain": gains.mean(), "gain_sd": gains.std(), "lost": 100 * (gains < -2).mean()}
    return {key: round(float(value), 1) for key, value in found.items()}


def tables(rows: list[dict]) -> dict:
    groups: dict[str, list[dict]] = {}
    for row in rows:
        side = "shifted" if row["shifted"] else "same"
        names = ["all", side, row["data"], f"{row['condition']}, {side}"]
        names += [f"{row['data']}, plain, {side}"] * (row["condition"] == "plain")
        for name in names:
            groups.setdefault(name, []).append(row)
    return {name: summary(group) for name, group in groups.items()}


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--part", choices=("tune", "score"), default="score")
    options.add_argument("--draws", type=int, default=4)
    args = options.parse_args()
    jobs = product(
        domain_pairs.TUNE if args.part == "tune" else domain_pairs.SCORE, common.ENCODERS
    )
    with ProcessPoolExecutor(2) as pool:
        rows = [row for part in pool.map(partial(observed, args), jobs) for row in part]
    write_json(common.results_folder(args) / f"estimates-{args.part}-cases.json", rows)
    common.publish(args, f"estimates-{args.part}", tables(rows))
