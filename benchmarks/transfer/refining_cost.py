"""What `refine` costs beside one `embed`, and what `pretrain --init` does to the same encoder."""

import time

import numpy as np

import ferryman
from benchmarks.common import ENCODERS, PUBLISHED_CROP, publish, spread
from benchmarks.datasets import niche_sets

OPTIONS = {"image_size": niche_sets.SIZES["resnet18"], "quiet": True, **PUBLISHED_CROP}
ENCODER = ENCODERS["resnet18"]


def timing(args) -> dict:
    return {name: _timing(args, name) for name in args.encoders}


def _timing(args, name: str) -> dict:
    images = ferryman.load_images(args.data / "eurosat/train.parquet", limit=3_000)
    options = OPTIONS | {"image_size": niche_sets.SIZES[name]}

    def seconds(verb, encoder=ENCODERS[name], **more) -> float:
        began = time.perf_counter()
        verb(images, encoder=encoder, **options, **more)
        return time.perf_counter() - began

    ferryman.embed(images.take(np.arange(8)), encoder=ENCODERS[name], **options)  # Imports.
    out = args.work / "refining/timed"
    rounds = [
        (
            seconds(ferryman.embed, cache=False),
            seconds(ferryman.refine, out=out, overwrite=True),
            seconds(ferryman.embed, out, cache=False),
        )
        for _ in range(args.rounds)
    ]
    return {
        "seconds": spread(refining for _, refining, _ in rounds),
        "times_an_embed": spread(refining / embedding for embedding, refining, _ in rounds),
        "embedding_afterwards": spread(after / before for before, _, after in rounds),
    }


def unfreezing(args) -> dict:
    """60 steps of 64 on Fashion-MNIST's tuning rows, judged by a five-label probe."""
    pool, test = niche_sets.pool_and_test(args, "fashion", tuning=True)

    def accuracy(encoder) -> list[float]:
        options = {"probes": "linear", "shots": 5, "draws": 20, **OPTIONS}
        score = ferryman.probe(pool, test, encoder=encoder, **options).results["linear"]
        return np.round([score.accuracy, score.sd], 4).tolist()

    figures = {"frozen": accuracy(ENCODER)}
    for name, rate in (("at the rate for random weights", 0.002), ("at the default rate", None)):
        options = {"steps": 60, "batch_size": 64, "lr": rate, "overwrite": True, **OPTIONS}
        run = ferryman.pretrain(pool, out=args.work / "refining/unfrozen", init=ENCODER, **options)
        figures[name] = accuracy(run)
    return figures


if __name__ == "__main__":
    parts = {"timing": timing, "unfreezing": unfreezing}
    options = niche_sets.options(__doc__)
    options.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    options.add_argument("--rounds", type=int, default=2)
    arguments = options.parse_args()
    for part in arguments.parts:
        publish(arguments, f"refining-{part}", parts[part](arguments))
