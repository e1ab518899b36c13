"""The audit's estimates against the truth: accuracy, intervals from 50 labels, novelty, drift."""

from itertools import permutations

import numpy as np
from sklearn.covariance import LedoitWolf
from sklearn.metrics import roc_auc_score

from benchmarks import common, domains
from ferryman.shift.drift import drift_test
from ferryman.shift.label_free import LabelFreeEstimator, nearest_mean_scores
from ferryman.shift.side import Side
from ferryman.stats.intervals import prediction_powered, wilson
from ferryman.stats.neighbours import nearest
from ferryman.stats.vectors import normalised, squared_distances


def side(data, rows=slice(None), classes=None) -> Side:
    """Labels are renumbered within `classes`, and any other class gets the number after them."""
    classes = np.arange(len(data.class_names)) if classes is None else np.sort(classes)
    labels = data.labels[rows]
    labels = np.where(np.isin(labels, classes), np.searchsorted(classes, labels), len(classes))
    return Side(normalised(data.embeddings[rows]), labels, len(classes) + 1)


def read(source: Side, target: Side, estimator=None):
    estimator = estimator or LabelFreeEstimator(source, nearest_mean_scores(source), seed=0)
    scores = nearest_mean_scores(source, target.points)
    return estimator.predict(target.points, scores), scores.argmax(axis=1) == target.labels


def errors(predictions) -> dict:
    """Mean absolute errors in points, with their spread over the targets."""
    guesses = [{"ours": r.estimate.accuracy, **r.baselines} for r, _ in predictions]
    truth = [correct.mean() for _, correct in predictions]
    table = {
        name: common.spread(100 * abs(g[name] - t) for g, t in zip(guesses, truth, strict=True))
        for name in guesses[0]
    }
    inside = [r.estimate.low <= c.mean() <= r.estimate.high for r, c in predictions]
    return {name: [row["mean"], row["sd"]] for name, row in table.items()} | {
        "truth_inside_our_interval": np.mean(inside),
        "its_width": np.mean([r.estimate.high - r.estimate.low for r, _ in predictions]),
        "novel_share_where_none_is": np.mean([r.novel_share for r, _ in predictions]),
    }


def fifty_labels(predictions, rng) -> dict:
    covered, widths, plain_widths = [], [], []
    for prediction, correct in predictions:
        for _ in range(200):
            chosen, rest = np.split(rng.permutation(len(correct)), [50])
            expected = prediction.probability_correct
            _, low, high = prediction_powered(correct[chosen], expected[chosen], expected[rest])
            covered.append(low <= correct.mean() <= high)
            widths.append(high - low)
            plain_widths.append(np.diff(wilson(correct[chosen].mean(), 50))[0])
    return {
        "coverage": np.mean(covered),
        "width": np.mean(widths),
        "labels_alone": np.mean(plain_widths),
    }


def novelty(pairs) -> dict:
    found: dict[str, list[float]] = {}
    for before, after in pairs:
        for held in range(len(before.class_names)):
            known = np.setdiff1d(np.arange(len(before.class_names)), held)
            source = side(before, np.flatnonzero(before.labels != held), known)
            target, novel = side(after, classes=known), after.labels == held
            prediction, _ = read(source, target)
            centred = source.points - source.means[source.labels]
            root = np.linalg.cholesky(LedoitWolf(assume_centered=True).fit(centred).precision_)
            scores = {
                "ours": prediction.novelty,
                "knn": nearest(target.points, source.points, 10)[0][:, -1],
                "mahalanobis": squared_distances(
                    target.points @ root, source.means[:-1] @ root
                ).min(1),
            }
            figures = {name: roc_auc_score(novel, values) for name, values in scores.items()}
            figures |= {"novel_share": prediction.novel_share, "true_share": novel.mean()}
            for name, value in figures.items():
                found.setdefault(name, []).append(value)
    return {name: [np.mean(values), np.std(values)] for name, values in found.items()}


def false_alarms(data, rng) -> float:
    points = normalised(data.embeddings)
    halves = (np.split(rng.permutation(len(points))[:600], 2) for _ in range(200))
    tests = [drift_test(points[a], points[b], seed) for seed, (a, b) in enumerate(halves)]
    return np.mean([test.p_value < 0.05 for test in tests])


def development(args, encoder, rng) -> dict:
    predictions = []
    for before, after in permutations(domains.styled_cifar100(args, encoder).values(), 2):
        classes = rng.choice(domains.STYLE_CLASSES, 8, replace=False)
        both = (
            side(d, np.flatnonzero(np.isin(d.labels, classes)), classes) for d in (before, after)
        )
        predictions.append(read(*both))
    return {"styled_cifar100": errors(predictions), "fifty_labels": fifty_labels(predictions, rng)}


def corruptions(args, encoder, rng) -> dict:
    train, tests = domains.corrupted_cifar(args, encoder)
    source = side(train)
    estimator = LabelFreeEstimator(source, nearest_mean_scores(source), seed=0)
    return {"cifar10": errors([read(source, side(test), estimator) for test in tests.values()])}


def pacs(args, encoder, rng) -> dict:
    sets = common.pacs(args, encoder)
    pairs = list(permutations(sets.values(), 2))
    plain = [read(side(source), side(target)) for source, target in pairs]
    skewed = [
        read(side(source), side(target, common.skewed_rows(target.labels, rng)))
        for source, target in pairs
        for _ in range(3)
    ]
    return {
        "pacs": errors(plain),
        "pacs_skewed": errors(skewed),
        "fifty_labels": fifty_labels(plain, rng),
        "false_alarms": false_alarms(sets["photo"], rng),
    }


def held_out_classes(args, encoder, rng) -> dict:
    sets = list(common.pacs(args, encoder).values())
    halves = [[d.take(np.arange(start, len(d), 2)) for start in (0, 1)] for d in sets]
    return {"across_domains": novelty(permutations(sets, 2)), "within_a_domain": novelty(halves)}


PARTS = {part.__name__: part for part in (development, corruptions, pacs, held_out_classes)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    args = options.parse_args()
    for part in args.parts:
        results = {
            f"{encoder} {name}": figures
            for encoder in common.ENCODERS
            for name, figures in PARTS[part](args, encoder, np.random.default_rng(0)).items()
        }
        common.publish(args, f"estimates-{part}", results)
