"""What the benchmarks share: where the data is, cached embeddings, and how results are kept."""

import argparse
import json
import os
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch

import ferryman
from ferryman.core.allocator import keep_freed_memory
from ferryman.core.atomic import write_json
from ferryman.core.embedding_files import load_embeddings
from ferryman.core.embeddings import Embeddings
from ferryman.encoders.devices import describe_hardware
from ferryman.probes import FewLabelClassifier

ROOT = Path(__file__).parent.parent
PACS_DOMAINS = ("photo", "art_painting", "cartoon", "sketch")
ENCODERS = {"resnet18": "timm:resnet18.a1_in1k", "dinov2": "hf:facebook/dinov2-small"}
# The publishers' own preprocessing, which the rivals use too. inputs.resizing has the default.
PUBLISHED_CROP = {"resize": "crop"}
# With a time limit that is never reached, `refine` embeds views of every image.
ALL_VIEWS = {"minutes": 600}
# DINOv2 sees PACS at about the size of our copy, which two cores can afford.
PACS_SIZES = {"resnet18": 224, "dinov2": 126}


def parser(description: str | None) -> argparse.ArgumentParser:
    keep_freed_memory()  # As the command line does, for every rival alike.
    options = argparse.ArgumentParser(description=description)
    options.add_argument(
        "--data",
        type=Path,
        default=ROOT.parent / "shared/data",
        help="holds cifar10/train.parquet, pacs/photo.parquet and so on",
    )
    options.add_argument("--work", type=Path, default=ROOT / ".work", help="caches and runs")
    options.add_argument("--results", type=Path, help="by default, results/ in the work folder")
    return options


def cached_embeddings(path: Path, images, **options) -> Embeddings:
    """Embed `images()` unless `path` already holds the result."""
    if not path.exists():
        ferryman.embed(images(), out=path, **PUBLISHED_CROP | options)
    return load_embeddings(path)


def pacs(args: argparse.Namespace, encoder: str) -> dict[str, Embeddings]:
    return {
        domain: cached_embeddings(
            args.work / f"embeddings/{encoder}/pacs-{domain}.npz",
            lambda domain=domain: args.data / f"pacs/{domain}.parquet",
            encoder=ENCODERS[encoder],
            image_size=PACS_SIZES[encoder],
        )
        for domain in PACS_DOMAINS
    }


def few_label_fit(pool: Embeddings, rows, source: Embeddings | None = None, seed: int = 0):
    """What `fit` builds from the labels of these rows, the rest of the pool, and a source."""
    labels = np.full(len(pool), -1)
    labels[rows] = pool.labels[rows]
    others = source and (source.embeddings, source.labels)
    return FewLabelClassifier(random_state=seed).fit(pool.embeddings, labels, others)


def skewed_rows(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The largest subset whose class sizes fall evenly by 10:1, in a random order of classes."""
    counts = np.bincount(labels)
    shares = rng.permutation(np.geomspace(1, 0.1, len(counts)))
    sizes = (shares * (counts / shares).min()).astype(int)
    chosen = [rng.permutation(np.flatnonzero(labels == c))[:n] for c, n in enumerate(sizes)]
    return np.sort(np.concatenate(chosen))


def spread(values: Iterable[float]) -> dict[str, float]:
    values = [float(value) for value in values]
    return {
        "mean": statistics.fmean(values),
        "sd": statistics.stdev(values) if len(values) > 1 else 0.0,
        "min": min(values),
        "max": max(values),
        "n": len(values),
    }


def interval_score(low: float, high: float, truth: float, level: float = 0.9) -> float:
    """The width plus a charge for a miss, from "Strictly Proper Scoring Rules". Lower is better."""
    return high - low + 2 / (1 - level) * max(0.0, low - truth, truth - high)


def results_folder(args: argparse.Namespace) -> Path:
    return args.results or args.work / "results"


def keep(args: argparse.Namespace, name: str, figures: dict) -> dict:
    """Store the figures with their circumstances."""
    document = {
        "arguments": sys.argv[1:],
        "hardware": describe_hardware(torch.device(getattr(args, "device", "cpu"))),
        "torch": torch.__version__,
        **figures,
    }
    write_json(results_folder(args) / f"{name}.json", document)
    return document


def publish_from_scratch(
    args: argparse.Namespace, name: str, part: Callable[..., dict], within: Path | None = None
) -> None:
    """Run a part in a temporary folder, which also holds its cache."""
    with tempfile.TemporaryDirectory(dir=within) as scratch:
        os.environ["FERRYMAN_CACHE"] = f"{scratch}/cache"
        publish(args, name, part(args, Path(scratch)))


def publish(args: argparse.Namespace, name: str, figures: dict) -> None:
    text = json.dumps(keep(args, name, figures))
    for key, value in json.loads(text, parse_float=lambda each: round(float(each), 4)).items():
        print(f"{key}: {json.dumps(value, ensure_ascii=False)}", flush=True)
