"""What `fit` states about new groups, against the truth on groups that it was not given.

Each draw gives `fit` some of a set's groups, with all their labels or with ten per class.
With --tune it uses the tuning sets, and reads no scored image.
"""

import argparse
import json
from dataclasses import replace

import numpy as np

from benchmarks import common
from benchmarks.datasets import grouped_sets, natural_shifts
from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.warnings import collecting
from ferryman.models.classification import Fit, TrainingData, fit_model
from ferryman.models.review import Review
from ferryman.probes import FewLabelClassifier
from ferryman.stats.calibration import calibration_error
from ferryman.stats.vectors import rows_by_class

FEW, RATES, SMALLEST_GROUP = 10, (0.05, 0.1, 0.2), 30
UNGROUPED, UNGROUPED_SIZE = ("eurosat", "plants", "pacs"), 500


def fitted(data: Embeddings, groups: str, balanced: bool) -> tuple[Fit, FewLabelClassifier]:
    classifier = FewLabelClassifier(balanced=balanced)
    with collecting():
        return fit_model("model", TrainingData(data).grouped(groups), classifier), classifier


def figures(found: Fit, test: Embeddings, balanced: bool) -> dict:
    answers = found.model.predict(test)
    right = np.array(answers.labels) == np.array(test.class_names)[test.labels]
    weights = 1 / np.bincount(test.labels)[test.labels] if balanced else None
    truth, stated = np.average(right, weights=weights), found.cross_validation[found.model.method]
    row = {
        "truth": truth,
        "stated": stated,
        "distance": abs(stated - truth),
        "covered": found.interval["low"] <= truth <= found.interval["high"],
        "width": found.interval["high"] - found.interval["low"],
    }
    if not balanced:  # Its confidences assume equally common classes.
        row["calibration_error"] = calibration_error(answers.confidence, right)
    return row


def reviewed(found: Fit, classifier: FewLabelClassifier, data: Embeddings, test: Embeddings):
    validation, row = classifier.validation_, {}
    labelled = data.embeddings[data.labels >= 0]
    novel = found.model.detector.is_novel(labelled[validation.rows])
    for rate in RATES:
        threshold = Review.of(validation, novel, rate).threshold
        answers = replace(found.model, review_below=threshold).predict(test)
        wrong = np.array(answers.labels) != np.array(test.class_names)[test.labels]
        row[f"promised {rate}"] = threshold <= 1
        if not answers.review.all():
            row[f"kept {rate}"] = wrong[~answers.review].mean() <= rate
            row[f"reviewed {rate}"] = answers.review.mean()
    return row


def shares(found: Fit, test: Embeddings, groups: np.ndarray) -> dict:
    classes, rows = found.model.classes, []
    predicted, names = np.array(found.model.predict(test).labels), np.array(test.class_names)
    for own in (groups == name for name in np.unique(groups)):
        if own.sum() >= SMALLEST_GROUP:
            counts = (predicted[own, None] == classes).sum(axis=0)
            truth = (names[test.labels[own], None] == classes).mean(axis=0)
            value, low, high = found.model.confusion.class_shares(counts, np.random.default_rng(0))
            errors = [np.abs(each - truth).mean() for each in (value, counts / own.sum())]
            covered = (low - 0.005 <= truth) & (truth <= high + 0.005)
            rows.append([*errors, covered.mean(), (high - low).mean()])
    keys = "share_error", "count_error", "share_covered", "share_width"
    return dict(zip(keys, np.mean(rows, axis=0), strict=True)) if rows else {}


def one_draw(data: Embeddings, name: str, few: bool, seed: int) -> dict:
    column, n_given = (grouped_sets.TUNE | grouped_sets.SCORE)[name]
    rng, groups = np.random.default_rng(seed), data.samples.columns[column]
    given = np.isin(groups, rng.permutation(np.unique(groups))[:n_given])
    train, test = data.take(np.flatnonzero(given)), data.take(np.flatnonzero(~given))
    # Only that column is kept, so that the groups of `fit` are the ones that were drawn.
    train = replace(train, samples=replace(train.samples, columns={column: groups[given]}))
    if few:
        labels = np.full(len(train), -1)
        for label, rows in enumerate(rows_by_class(train.labels, len(train.class_names))):
            labels[rng.permutation(rows)[:FEW]] = label
        train = train.with_labels(labels, train.class_names)
    balanced = name == "magnetic"
    (found, classifier), (plain, _) = (fitted(train, g, balanced) for g in ("auto", "none"))
    row = {"found": bool(found.groups and found.groups.by == column)}
    row |= figures(found, test, balanced) | shares(found, test, groups[~given])
    row |= reviewed(found, classifier, train, test)
    row |= {f"{key} ungrouped": value for key, value in figures(plain, test, balanced).items()}
    return {key: float(value) for key, value in row.items()}


def summary(rows: list[dict]) -> dict:
    rows = [row | {"gain": row["truth"] - row["truth ungrouped"]} for row in rows]
    keys = dict.fromkeys(key for row in rows for key in row)
    found = {key: common.spread(100 * row[key] for row in rows if key in row) for key in keys}
    return {key: [round(s["mean"], 1), round(s["sd"], 1), s["n"]] for key, s in found.items()}


def without_groups(args: argparse.Namespace, name: str) -> dict:
    """Whether looking for groups changes what `fit` states about a set that has none."""
    data, rows = natural_shifts.embedded(args, "resnet18", name), []
    if (domains := data.samples.columns.get("domain")) is not None:
        data = data.take(np.flatnonzero(domains == domains[0]))
    for seed in range(args.draws):
        some = data.take(np.random.default_rng(seed).permutation(len(data))[:UNGROUPED_SIZE])
        found, plain = (fitted(some, g, False)[0] for g in ("auto", "none"))
        rows.append([found.groups is not None, found.interval != plain.interval])
    return dict(zip(("found", "changed"), np.sum(rows, axis=0).tolist(), strict=True))


def run(args: argparse.Namespace) -> dict:
    sets = grouped_sets.TUNE if args.tune else grouped_sets.SCORE
    tables, everything = {}, []
    for encoder in ["resnet18"] if args.tune else common.ENCODERS:
        for name in sets:
            for few in (False, True):
                title = f"{encoder} {name}, {FEW if few else 'all'} labels"
                file = common.results_folder(args) / f"groups/{title}.json"
                if args.tune or not file.exists():  # Each is scored once.
                    data = grouped_sets.embedded(args, encoder, name)
                    write_json(file, [one_draw(data, name, few, s) for s in range(args.draws)])
                tables[title] = summary(rows := json.loads(file.read_text()))
                everything += rows
    tables["all"] = summary(everything)
    return tables | {name: without_groups(args, name) for name in (() if args.tune else UNGROUPED)}


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--tune", action="store_true")
    options.add_argument("--draws", type=int, default=20)
    arguments = options.parse_args()
    common.publish(arguments, "groups-tuning" if arguments.tune else "groups", run(arguments))
