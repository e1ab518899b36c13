"""Whether a monitor alerts on a batch of which a third is a new class, and names that cause.

Each class is left out in turn. The batches come from the reference's own sources, and each is the
first of its stream. With --tune it reads no scored image.
"""

import argparse

import numpy as np

from benchmarks import common
from benchmarks.datasets import natural_shifts
from benchmarks.drift.natural_shifts import Deployment
from ferryman.monitoring.alerts import AlertRule, State

TUNE, SCORE = ("eurosat", "histology-tuning", "pacs"), ("aerial", "histology", "plants")
BATCH, MOST_CLASSES, MOST_REFERENCE, TOLERANCE = 99, 8, 1_000, 0.02


def observed(args: argparse.Namespace, name: str) -> dict:
    own, other = (natural_shifts.embedded(args, encoder, name) for encoder in common.ENCODERS)
    rng, rows = np.random.default_rng(0), np.arange(len(own))
    if (domains := own.samples.columns.get("domain")) is not None:
        rows = rows[domains == domains[0]]
    found: dict[str, list[bool]] = {}
    for new in rng.permutation(np.unique(own.labels[rows]))[:MOST_CLASSES]:
        novel, known = (rng.permutation(rows[(own.labels[rows] == new) == b]) for b in (1, 0))
        size = min(MOST_REFERENCE, len(known) - 2 * BATCH)
        site, rest = Deployment(own, other, np.sort(known[:size])), known[size:]
        estimator = site.reference.estimator
        rule = AlertRule(estimator.performance, TOLERANCE, estimator.variation)
        for _ in range(args.batches):
            for kind, count in (("clean", 0), ("a third new", BATCH // 3)):
                batch = np.r_[rng.permutation(novel)[:count], rng.permutation(rest)][:BATCH]
                for way, seen in site.assessed(batch)[1].items():
                    alerts = rule.test(State(), seen.errors)[1] is not None
                    named = any(each.cause == "novel" for each in seen.explanations)
                    for key, value in {"alerts": alerts, "names it": named}.items():
                        found.setdefault(f"{kind}, {way}: {key}", []).append(value)
    return {key: f"{sum(values)} of {len(values)}" for key, values in found.items()}


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--tune", action="store_true")
    options.add_argument("--batches", type=int, default=3)
    arguments = options.parse_args()
    figures = {each: observed(arguments, each) for each in (TUNE if arguments.tune else SCORE)}
    common.publish(arguments, "new-classes" + "-tuning" * arguments.tune, figures)
