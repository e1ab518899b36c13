"""What `refine` gains for `fit`, against the frozen encoder and against rival heads.

With --tune it tries each head's settings on the tuning rows, and reads no scored image.
"""

import argparse
import json
from functools import partial
from unittest import mock

import numpy as np

import ferryman
from benchmarks.common import ENCODERS, PUBLISHED_CROP, few_label_fit, publish, spread
from benchmarks.datasets import niche_sets
from benchmarks.datasets.niche_sets import NICHE, SETS, SIZES, TUNING_SETS
from ferryman.classifiers.semi_supervised import WhitenedSpace
from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.samples import Samples
from ferryman.objectives import DistributionMatching, SimCLR, VICReg
from ferryman.probes import LinearProbe
from ferryman.stats.vectors import rows_by_class
from ferryman.training.refining import refinement
from ferryman.training.refining.fitting import HeadSettings, build_refiner

SHOTS, DRAWS = 5, 20
TRIALS = {
    "dm": [{"temperature": t, "match_weight": w} for t in (0.3, 0.5, 0.7) for w in (2.0, 4.0)],
    "simclr": [{"temperature": t} for t in (0.1, 0.15, 0.2, 0.3, 0.5, 0.8)],
    "vicreg": [
        {"invariance_weight": i, "covariance_weight": c}
        for i in (10.0, 25.0, 60.0)
        for c in (1.0, 4.0)
    ],
}
# The best of each rival's trials.
RIVALS = {
    "simclr": {"temperature": 0.8},
    "vicreg": {"invariance_weight": 60.0, "covariance_weight": 1.0},
}


class Refinement:
    """One call of the verb with its defaults, whose views the rivals then share."""

    def __init__(self, args: argparse.Namespace, encoder: str, name: str) -> None:
        self.pool, self.test = niche_sets.pool_and_test(args, name, args.tune)
        options = {"encoder": ENCODERS[encoder], "image_size": SIZES[encoder], "overwrite": True}
        out = args.work / f"refining/{encoder}-{name}/run"
        with mock.patch.object(
            refinement, "learn_refiner", self._keep_views(refinement.learn_refiner)
        ):
            self.result = ferryman.refine(self.pool, out=out, **options, **PUBLISHED_CROP)
        staged = ferryman.load_encoder(out)
        self.refiner, staged.refiner = staged.refiner, None
        unseen = ferryman.embed(self.test, encoder=staged).embeddings
        self.stages = self.plain, unseen
        order = refinement.sample_of(self.pool.without_labels(), False, 0)
        self.rows = np.array([self.pool.ids.index(image) for image in order.ids])
        self.labels, self.names = self.pool.labels[self.rows], self.pool.class_names

    def _keep_views(self, learn):
        def learn_and_keep(views, *rest):
            self.views, self.plain = np.array(views), rest[-1]
            return learn(views, *rest)

        return learn_and_keep

    def frozen(self) -> list[np.ndarray]:
        return [each[:, : self.refiner.own_width] for each in self.stages]

    def default(self) -> list[np.ndarray]:
        return [self.refiner.applied(each) for each in self.stages]

    def with_loss(self, loss: str | None, **settings: float) -> list[np.ndarray]:
        objectives = {
            "dm": partial(DistributionMatching, **settings),
            "simclr": lambda _: SimCLR(**settings),
            "vicreg": lambda _: VICReg(**settings),
        }
        closed_form = self.refiner.centre.numpy(), self.refiner.axes.numpy()
        head = loss and HeadSettings(objectives[loss])
        width = self.refiner.own_width
        refiner, _ = build_refiner(*closed_form, self.views, width, head, 0, self.plain)
        return [refiner.applied(each) for each in self.stages]

    def draws(self) -> list[np.ndarray]:
        rng, groups = np.random.default_rng(0), rows_by_class(self.labels, len(self.names))
        return [np.concatenate([rng.permutation(g)[:SHOTS] for g in groups]) for _ in range(DRAWS)]

    def labelled(self, points: np.ndarray) -> Embeddings:
        return Embeddings(points, Samples.of(self.labels, self.names, list(map(str, self.rows))))

    def by_fit(self, sides: list[np.ndarray], rows: np.ndarray) -> float:
        """What `fit` builds from these labels and the rest of the pool."""
        return few_label_fit(self.labelled(sides[0]), rows).score(sides[1], self.test.labels)

    def by_logistic(self, sides: list[np.ndarray], rows: np.ndarray) -> float:
        return (
            LinearProbe().fit(sides[0][rows], self.labels[rows]).score(sides[1], self.test.labels)
        )

    def by_first_method(self, sides: list[np.ndarray]) -> float:
        """`fit` without its choice among methods, which is quick enough to tune with."""
        k, rows = len(self.names), np.arange(len(self.labels))
        space = WhitenedSpace(sides[0], n_classes=k)
        draws = (np.where(np.isin(rows, each), self.labels, -1) for each in self.draws())
        predicted = [space.fit_ridge(labels, k).predict(sides[1]) for labels in draws]
        return float(np.mean(predicted == self.test.labels))


def scored(args: argparse.Namespace, encoder: str, name: str) -> dict:
    run = Refinement(args, encoder, name)
    features = {
        "frozen": run.frozen(),
        "closed form": run.with_loss(None),
        "refined": run.default(),
        **{loss: run.with_loss(loss, **settings) for loss, settings in RIVALS.items()},
    }
    few = {
        key: [run.by_fit(sides, rows) for rows in run.draws()] for key, sides in features.items()
    }
    few["frozen, logistic"] = [run.by_logistic(features["frozen"], rows) for rows in run.draws()]
    everything = np.arange(len(run.labels))
    return {
        "views": run.result.views,
        "turn_accuracy": run.result.turn_accuracy,
        "five_labels": few,
        "all_labels": {
            **{key: run.by_fit(features[key], everything) for key in ("frozen", "refined")},
            "frozen, logistic": run.by_logistic(features["frozen"], everything),
        },
    }


def score(args: argparse.Namespace) -> dict:
    figures, rows = {}, {}
    for encoder in args.encoders:
        for name in args.sets or SETS:
            file = args.work / f"refining/{encoder}-{name}/scores.json"
            if not file.exists():  # Each is scored once.
                write_json(file, scored(args, encoder, name))
            row = rows[encoder, name] = json.loads(file.read_text())
            few = {key: spread(values) for key, values in row["five_labels"].items()}
            figures[f"{encoder} {name}"] = row | {
                "five_labels": {k: [s["mean"], s["sd"]] for k, s in few.items()}
            }

    def mean(row: dict, key: str) -> float:
        return float(np.mean(row["five_labels"][key]))

    niche = [row for (_, name), row in rows.items() if name in NICHE]
    if niche:
        figures["error_removed"] = spread(
            1 - (1 - mean(r, "refined")) / (1 - mean(r, "frozen")) for r in niche
        )
    for rival in ("closed form", *RIVALS):
        figures[f"lead over {rival}"] = spread(
            mean(r, "refined") - mean(r, rival) for r in rows.values()
        )
    return figures


def tune(args: argparse.Namespace) -> dict:
    runs = [Refinement(args, e, name) for e in args.encoders for name in args.sets or TUNING_SETS]
    figures = {
        "turn_accuracy": [run.result.turn_accuracy for run in runs],
        "frozen": [run.by_first_method(run.frozen()) for run in runs],
        "closed form": [run.by_first_method(run.with_loss(None)) for run in runs],
    }
    for loss, trials in TRIALS.items():
        for settings in trials:
            each = [run.by_first_method(run.with_loss(loss, **settings)) for run in runs]
            figures[f"{loss} {settings}"] = {"mean": np.mean(each), "each": each}
    return figures


if __name__ == "__main__":
    options = niche_sets.options(__doc__)
    options.add_argument("--tune", action="store_true")
    arguments = options.parse_args()
    name, work = ("refining-trials", tune) if arguments.tune else ("refining", score)
    publish(arguments, name, work(arguments))
