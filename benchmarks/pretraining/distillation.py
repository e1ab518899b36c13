"""`smallnet` as the student of a refined DINOv2 on EuroSAT, scored by `fit` with five labels.

With --tune, the first 1,000 training images are held out and scored, and the test set is not read.
"""

import json
import time
from functools import partial
from unittest import mock

import numpy as np

import ferryman
from benchmarks import common, timing
from benchmarks.datasets import niche_sets
from benchmarks.pretraining import objectives
from ferryman.core.atomic import write_json
from ferryman.stats.vectors import rows_by_class
from ferryman.training.teacher import Teacher

SHOTS, DRAWS, STEPS, HELD_OUT = 5, 20, 1_000, 1_000
STUDENTS = {
    "default": {},
    "plain squared error": {"recipe": {"objective": {"similarity_weight": 0.0}}},
    "with DM": {"method": "dm", "batch_size": 64},
    "DM without a teacher": {"teacher": None, "batch_size": 64},
}


class Experiment:
    def __init__(self, args) -> None:
        self.args, self.folder = args, args.work / "teaching"
        self.train = ferryman.load_images(args.data / "eurosat/train.parquet")
        self.rows = np.arange(HELD_OUT * args.tune, len(self.train))
        self.pool = self.train.take(self.rows)
        self.test = (
            self.train.take(np.arange(HELD_OUT))
            if args.tune
            else ferryman.load_images(args.data / "eurosat/test.parquet")
        )
        self.teacher = self.folder / "teacher"
        if not (self.teacher / "encoder.json").exists():
            images, size = niche_sets.pool_and_test(args, "eurosat")[0], niche_sets.SIZES["dinov2"]
            ferryman.refine(
                images,
                encoder=common.ENCODERS["dinov2"],
                image_size=size,
                out=self.teacher,
                **common.ALL_VIEWS,
                **common.PUBLISHED_CROP,
            )

    def student(self, name: str, seed: int):
        """All students share one pass of the teacher."""
        real, file = Teacher.embeddings, self.folder / "embeddings.npy"

        def shared(teacher, _, run):
            if not file.exists():
                np.save(file, real(teacher, self.train, run))
            return np.load(file)[self.rows]

        out = self.folder / f"{name}-{self.args.steps}-{seed}{'-tuning' * self.args.tune}"
        options = {"teacher": self.teacher, "views": "overhead", "seed": seed} | STUDENTS[name]
        with mock.patch.object(Teacher, "embeddings", shared):
            return ferryman.pretrain(
                self.pool, out=out, steps=self.args.steps, resume=True, device="cpu", **options
            )

    def accuracy(self, encoder, layer: str = "backbone") -> dict:
        file = encoder / f"scores-{layer}{'-tuning' * self.args.tune}.json"
        if not file.exists():  # Each is scored once.
            sets = (self.pool, self.test)
            pool, test = (ferryman.embed(s, encoder=encoder, layer=layer).data for s in sets)
            write_json(file, common.spread(self._draws(pool, test)))
        return json.loads(file.read_text())

    def _draws(self, pool, test):
        rng = np.random.default_rng(0)
        groups = rows_by_class(pool.labels, len(pool.class_names))
        for _ in range(DRAWS):
            rows = np.concatenate([rng.permutation(group)[:SHOTS] for group in groups])
            yield common.few_label_fit(pool, rows).score(test.embeddings, test.labels)


def teacher(experiment: Experiment) -> dict:
    return experiment.accuracy(experiment.teacher)


def students(experiment: Experiment) -> dict:
    figures = {}
    for name in experiment.args.only or STUDENTS:
        for seed in experiment.args.seeds:
            run = experiment.student(name, seed)
            layers = ("backbone", "head") if name == "plain squared error" else ("backbone",)
            scores = {layer: experiment.accuracy(run.out, layer) for layer in layers}
            figures[f"{name}, seed {seed}"] = scores | {"seconds": run.seconds}
    return figures


def speed(experiment: Experiment) -> dict:
    """Images per second of `embed`, with decoding and with loading the network."""

    def rate(encoder, images) -> float:
        began = time.perf_counter()
        ferryman.embed(images, encoder=encoder, cache=False, quiet=True)
        return len(images) / (time.perf_counter() - began)

    images = experiment.test.take(np.arange(1_000))
    encoders = {"student": experiment.student("default", 0).out, "teacher": experiment.teacher}
    return timing.side_by_side({k: partial(rate, e, images) for k, e in encoders.items()}, 3)


PARTS = {part.__name__: part for part in (teacher, students, speed)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--only", nargs="+", choices=STUDENTS)
    options.add_argument("--seeds", nargs="+", type=int, default=objectives.SEEDS)
    options.add_argument("--steps", type=int, default=STEPS)
    options.add_argument("--tune", action="store_true")
    arguments = options.parse_args()
    for part in arguments.parts:
        title = f"teaching-{part}{'-tuning' * arguments.tune}"
        common.publish(arguments, title, PARTS[part](Experiment(arguments)))
