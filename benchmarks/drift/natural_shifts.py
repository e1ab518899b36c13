"""The label-free estimate on real changes of style, site or slide, with and without a judge.

The classifier is logistic regression on one encoder, and the judge is the other, as by default.
The source's logits are cross-validated. With --tune it reads no scored image.
"""

import argparse

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict

from benchmarks import common
from benchmarks.datasets import natural_shifts
from ferryman.core.embeddings import Embeddings
from ferryman.core.groups import usable_codes
from ferryman.core.warnings import collecting
from ferryman.data.groups.finding import grouped
from ferryman.drift.assessment import Assessment
from ferryman.drift.judge import Judge, JudgedAssessment, fit_on_joined
from ferryman.drift.reference import Reference
from ferryman.stats.vectors import normalised


class Deployment:
    """A classifier on some rows of a set, with its reference and its judge.

    `other` has the judge's features of the whole set, so that no image is embedded again.
    """

    def __init__(self, own: Embeddings, other: Embeddings, rows: np.ndarray) -> None:
        self._own, self._other = own, other.embeddings
        with collecting():
            source = grouped(own.take(rows), "auto")
        points, groups = normalised(source.embeddings), usable_codes(source.samples.groups)
        self._classifier = LogisticRegression(C=30, max_iter=300).fit(points, source.labels)
        folds = 3 if groups is None else GroupKFold(min(5, groups.max() + 1))
        held_out = cross_val_predict(
            self._classifier, points, source.labels, groups=groups, cv=folds, method="predict_proba"
        )
        self.reference = Reference(self._scored(source, held_out), uses_logits=True)
        self._judge = fit_on_joined(self.reference.source, self._features(rows), 0)

    def assessed(self, rows: np.ndarray) -> tuple[float, dict[str, Assessment]]:
        """The true accuracy on these rows, and two assessments that do not see their labels."""
        data, estimator = self._own.take(rows), self.reference.estimator
        probabilities = self._classifier.predict_proba(normalised(data.embeddings))
        truth = np.mean(self._classifier.classes_[probabilities.argmax(axis=1)] == data.labels)
        data = self._scored(data, probabilities).without_labels()
        alone = self.reference.assess(data)
        judged = JudgedAssessment(
            estimator,
            alone.target,
            None,
            Judge("", None, lambda: self._judge),
            self._features(rows),
        )
        judged.adapted = alone.adapted  # It is the same, and takes most of the time.
        return float(truth), {"alone": alone, "judged": judged}

    def _features(self, rows: np.ndarray):
        return lambda some: self._other[rows[some]]

    def _scored(self, data: Embeddings, probabilities: np.ndarray) -> Embeddings:
        names = [self._own.class_names[label] for label in self._classifier.classes_]
        return data.with_logits(np.log(probabilities + 1e-6), names)


def observed(args: argparse.Namespace, name: str) -> list[dict]:
    sets = {encoder: natural_shifts.embedded(args, encoder, name) for encoder in common.ENCODERS}
    found = []
    for encoder, other in zip(sets, reversed(sets), strict=True):
        source = deployment = None
        for shift in natural_shifts.shifts(sets[encoder], name, args.draws):
            if not np.array_equal(source, shift.source):
                source = shift.source
                deployment = Deployment(sets[encoder], sets[other], source)
            truth, assessments = deployment.assessed(shift.target)
            case = {"data": name, "encoder": encoder, "few": shift.few_classes, "truth": truth}
            found += [case | {"way": way} | figures(a, truth) for way, a in assessments.items()]
    return found


def figures(assessment: Assessment, truth: float) -> dict[str, float]:
    estimate = assessment.estimate
    return {
        "error": abs(estimate.accuracy - truth),
        "bias": estimate.accuracy - truth,
        "covered": estimate.low <= truth <= estimate.high,
        "width": estimate.high - estimate.low,
        "interval_score": common.interval_score(estimate.low, estimate.high, truth),
        "from_zero": estimate.low < 0.005,
        "unrelated": assessment.unrelated == "seems",
        "another_group": assessment.is_another_group,
    }


def tables(rows: list[dict]) -> dict:
    parts: dict[str, list[dict]] = {}
    for row in rows:
        classes = "few classes" if row["few"] else "all classes"
        for title in ("all", row["data"], row["encoder"], classes):
            parts.setdefault(f"{title}, {row['way']}", []).append(row)
    keys = list(rows[0])[5:]
    return {
        title: {key: round(100 * np.mean([row[key] for row in part]), 1) for key in keys}
        | {"error_sd": round(100 * np.std([row["error"] for row in part]), 1), "n": len(part)}
        for title, part in sorted(parts.items())
    }


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--tune", action="store_true")
    options.add_argument("--draws", type=int, default=3)
    arguments = options.parse_args()
    names = natural_shifts.TUNE if arguments.tune else natural_shifts.SCORE
    cases = [row for each in names for row in observed(arguments, each)]
    common.publish(arguments, "natural-shifts" + "-tuning" * arguments.tune, tables(cases))
