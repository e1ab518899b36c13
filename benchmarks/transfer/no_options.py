"""`fit` on images with no option, against `--refine off` and against settings picked by hand.

Scores are kept once made.
"""

import argparse
import json
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from itertools import islice
from pathlib import Path
from unittest import mock

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets.scored_sets import NICHE, SETS, candidates_for, images_of
from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.models.classification import TrainingData, fit_model
from ferryman.probes import FewLabelClassifier, LinearProbe
from ferryman.stats.dependence import renumbered

GROUPS = {"histology": "slide", "magnetic": "part", "dubai": "scene"}
BY_RECALL = ("magnetic", "solar", "bottles", "landsat")  # Most of their images are of one class.
TIMED = ("histology", "magnetic")
BY_HAND = {"ResNet-18 at 112 px": "resnet18", "DINOv2 at 112 px": "dinov2"}
DRAWS, DRAWS_OF_MANY, DRAWS_OF_SLIDES, DRAWS_FROM_SCRATCH = 10, 2, 4, 5
SEEDS = (0, 1, 2)


def draws(
    images: ImageSet, name: str, shots: int | None
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Labels, and the images to score: the other groups, or else all that have no label.

    Without a number of `shots`, half of the images or groups have labels.
    """
    rng, truth, rows = np.random.default_rng(0), images.labels, np.arange(len(images))
    units = renumbered(images.samples.columns[GROUPS[name]].astype(str)) if name in GROUPS else rows
    while True:
        given = np.isin(units, rng.permutation(units.max() + 1)[: (units.max() + 1) // 2])
        given |= name not in GROUPS and shots is not None
        labels = np.full(len(images), -1)
        for each in np.unique(truth):
            labels[rng.permutation(rows[given & (truth == each)])[:shots]] = each
        if {*labels} > {*truth}:
            yield labels, ~given if name in GROUPS else labels < 0


def predicted(data: Embeddings) -> np.ndarray:
    """By the model that `fit` builds from these embeddings."""
    model = fit_model("", TrainingData(data).grouped("auto"), FewLabelClassifier()).model
    classes = np.array([*map(data.class_names.index, model.classes)])
    return classes[model.classifier.predict(data.embeddings)]


def cpu_seconds(images: ImageSet, labels: np.ndarray, kept: Path, **options) -> float:
    with (
        mock.patch.dict(os.environ, FERRYMAN_CACHE=str(kept)),
        tempfile.TemporaryDirectory() as out,
    ):
        began = time.process_time()
        ferryman.fit(images.with_labels(labels, images.class_names), out=out, **options)
        return time.process_time() - began


def scored(args: argparse.Namespace, name: str) -> dict:
    images, folder = images_of(args, name), args.work / f"no-options/{name}"
    truth, names, seconds = images.labels, images.class_names, {}
    if name in TIMED and not (folder / "cache").exists():
        (first, _), (second, _) = islice(draws(images, name, 5), 2)
        seconds = {
            "off": cpu_seconds(images, first, folder / "cache-off", refine="off"),
            "auto": cpu_seconds(images, first, folder / "cache"),
            "auto again": cpu_seconds(images, second, folder / "cache"),
        }
    unlabelled = images.without_labels()
    candidates = candidates_for(args, name, unlabelled)
    weighted = cache(candidates.embedded)
    if (folder / "cache-off").exists():
        os.environ["FERRYMAN_CACHE"] = str(folder / "cache-off")
    fixed = {"off": ferryman.embed(unlabelled, encoder=common.ENCODERS["dinov2"]).data}
    for title, encoder in BY_HAND.items() if name in NICHE else ():
        options = {"encoder": common.ENCODERS[encoder], "image_size": 112, "resume": True}
        run = ferryman.refine(unlabelled, out=folder / encoder, **options, **common.ALL_VIEWS)
        fixed[title] = ferryman.embed(unlabelled, encoder=run).data

    def merit(answers: np.ndarray, tested: np.ndarray) -> float:
        right, own = answers[tested] == truth[tested], truth[tested]
        return float(
            np.mean([right[own == c].mean() for c in {*own}] if name in BY_RECALL else right)
        )

    figures: dict = defaultdict(lambda: defaultdict(list))
    for shots in (5, None, *[2] * (name == "eurosat")):
        count = DRAWS if shots else DRAWS_OF_MANY
        for labels, tested in islice(draws(images, name, shots), count):
            found = figures[f"{shots or 'many'} labels"]
            weight = candidates.best(
                grouped(candidates.target.with_labels(labels, names), "auto").samples
            )
            found["weight"].append(weight)
            for title, data in ({"auto": weighted(weight).sets[0]} | fixed).items():
                found[title].append(merit(predicted(data.with_labels(labels, names)), tested))
            if shots is None:
                points = fixed["off"].embeddings
                probe = LinearProbe().fit(points[labels >= 0], labels[labels >= 0])
                found["linear probe"].append(merit(probe.predict(points), tested))
    choice = weighted(first_weight := candidates.best(unlabelled.samples)).choice
    return {
        "n": len(images),
        "size": choice.image_size,
        "views": choice.views,
        "first weight": first_weight,
        "seconds": seconds,
        **figures,
    }


def accuracy(args: argparse.Namespace) -> dict:
    figures, removed = {}, []
    for name in args.sets:
        if not (file := args.work / f"no-options/{name}/scores.json").exists():
            write_json(file, scored(args, name))
        figures[name] = row = json.loads(file.read_text())
        for key in [key for key in row if key.endswith("labels")]:
            weights = row[key].pop("weight")
            row[key] = {k: [np.mean(v), np.std(v, ddof=1)] for k, v in row[key].items()}
            row[key]["original kept"] = f"{weights.count(None)} of {len(weights)}"
        if name in NICHE:
            removed.append(1 - (1 - row["5 labels"]["auto"][0]) / (1 - row["5 labels"]["off"][0]))
    return figures | ({"errors removed": common.spread(removed)} if removed else {})


def new_slides(args: argparse.Namespace) -> dict:
    """The stated accuracy against that on slides which `fit` never saw, not even unlabelled."""
    images, found = images_of(args, "histology"), defaultdict(list)
    os.environ["FERRYMAN_CACHE"] = str(args.work / "no-options/histology/cache")
    for labels, tested in islice(draws(images, "histology", None), DRAWS_OF_SLIDES):
        seen, unseen = (images.take(np.flatnonzero(rows)) for rows in (labels >= 0, tested))
        for mode in ("off", "auto"):
            with tempfile.TemporaryDirectory() as out:
                model = ferryman.fit(seen, refine=mode, out=out)
                found[f"{mode}, stated"].append(model.cross_validation[model.method])
                found[f"{mode}, true"].append(ferryman.predict(unseen, model=model).accuracy)
    return found


def from_scratch(args: argparse.Namespace) -> dict:
    """`smallnet` after DM from random weights on EuroSAT's training tiles, tested on the others."""
    pool, test = (ferryman.load_images(args.data / "eurosat", split=s) for s in ("train", "test"))
    found = defaultdict(list)
    for seed in SEEDS:
        out = args.work / f"no-options/from-scratch-{seed}"
        run = ferryman.pretrain(pool, out=out, steps=1_000, batch_size=64, seed=seed, resume=True)
        for labels, _ in islice(draws(pool, "", 5), DRAWS_FROM_SCRATCH):
            given = pool.with_labels(labels, pool.class_names)
            for mode in ("off", "auto"):
                with tempfile.TemporaryDirectory() as folder:
                    model = ferryman.fit(given, encoder=run, refine=mode, out=folder)
                    found[mode].append(ferryman.predict(test, model=model).accuracy)
    return {
        mode: common.spread(each) | {"by seed": np.reshape(each, (len(SEEDS), -1)).mean(1).tolist()}
        for mode, each in found.items()
    }


PARTS = {part.__name__: part for part in (accuracy, new_slides, from_scratch)}

if __name__ == "__main__":
    known = common.parser(__doc__)
    known.add_argument("--parts", nargs="+", choices=PARTS, default=[*PARTS])
    known.add_argument("--sets", nargs="+", choices=SETS, default=[*SETS])
    arguments = known.parse_args()
    for part in arguments.parts:
        common.publish(arguments, f"no-options-{part}", PARTS[part](arguments))
