"""Train and score one recipe. Results are cached, and an interrupted run is resumed."""

import hashlib
import json
from dataclasses import asdict
from functools import cache
from pathlib import Path

import numpy as np

import ferryman
from ferryman.core.atomic import write_json
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import WholeImage
from ferryman.training.recipe import load_recipe
from ferryman.training.run_folder import read_metrics

VALIDATION_IMAGES = 5_000
TUNING_BANK = 15_000
VIEWS_PER_STEP = 512
TINY = {"arch": "convnet", "batch_size": 8}  # For a rehearsal.


@cache
def cifar(data: Path, name: str, split: str) -> tuple[np.ndarray, np.ndarray]:
    images = ferryman.load_images(data / name / f"{split}.parquet")
    return np.array(load_pixels(images, WholeImage(32), on_disk=True).array), images.labels


def splits(data: Path, name: str, tuning: bool, tiny: bool = False):
    """Images to pretrain on, labelled images to fit probes on, and images to score them on."""
    pixels, labels = cifar(data, name, "train")
    if tiny:
        pixels, labels = pixels[:200], labels[:200]
    elif not tuning:
        return pixels, (pixels, labels), cifar(data, name, "test")
    cut = len(pixels) - min(VALIDATION_IMAGES, len(pixels) // 5)
    bank = min(cut, TUNING_BANK)
    return pixels[:cut], (pixels[:bank], labels[:bank]), (pixels[cut:], labels[cut:])


def scores(encoder, bank, held_out, **options) -> dict[str, float]:
    sides = (ferryman.embed(side, encoder=encoder, **options) for side in (bank, held_out))
    return probed(*sides)


def probed(train, test) -> dict[str, float]:
    full = ferryman.probe(train, test, probes="knn,linear").results
    figures = {name: result.accuracy for name, result in full.items()}
    few = ferryman.probe(train, test, probes="nearest-mean", shots=5, draws=100, normalize=True)
    return figures | {"5-shot": few.results["nearest-mean"].accuracy}


def describe(recipe: dict | str, tuning: bool, options: dict, name: str = "cifar10") -> dict:
    resolved = asdict(load_recipe(recipe, None, options["arch"]))
    del resolved["teacher"]  # No trial has one.
    return {"recipe": resolved, "tuning": tuning, "data": name, **options}


def key_of(asked: dict) -> str:
    return hashlib.sha256(json.dumps(asked, sort_keys=True).encode()).hexdigest()[:12]


def trial(args, recipe: dict | str, *, tuning: bool, name: str = "cifar10", **options) -> dict:
    """`options` go to `pretrain`, and give at least the length."""
    options = {"arch": "smallnet", "seed": 0} | options
    resolved = load_recipe(recipe, None, options["arch"])
    options.setdefault("batch_size", VIEWS_PER_STEP // resolved.views_per_image)
    key = key_of(asked := describe(recipe, tuning, options, name))
    # A joined head's weight does not affect training, so tuning trains once for all weights.
    any_weight = {"recipe": asked["recipe"] | {"head": asked["recipe"]["head"] | {"joined": None}}}
    record = args.work / f"trials/{key}.json"
    run = args.work / f"runs/{key_of(asked | any_weight) if tuning else key}"
    if not record.exists():
        unlabelled, bank, held_out = splits(args.data, name, tuning)
        if resolved.needs_labels:
            unlabelled = unlabelled, cifar(args.data, name, "train")[1][: len(unlabelled)]
        device = {"device": getattr(args, "device", None), "quiet": True}
        if not (trained := run.with_suffix(".json")).exists():
            result = ferryman.pretrain(
                unlabelled, out=run, recipe=recipe, resume=True, **options, **device
            )
            write_json(trained, {"steps": result.steps, "seconds": result.seconds})
        encoder = ferryman.load_encoder(run)
        if encoder.head and not resolved.needs_labels:
            encoder._set_head(encoder.head, encoder.architecture["head"], resolved.head.joined)
        figures = scores(encoder, bank, held_out, cache=False, **device)
        figures |= json.loads(trained.read_text())
        write_json(record, {"asked": asked, "figures": figures, "last": read_metrics(run)[-1:]})
    kept = json.loads(record.read_text())
    return kept["figures"] | {"run": str(run), "last": next(iter(kept["last"]), {})}
