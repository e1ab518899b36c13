"""Short trials of recipes for ResNet-18 on CIFAR-10, scored on held-out training images.

They take turns in one process, which compiles each shape of network once. Other processes fit the
probes meanwhile.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from unittest import mock

import ferryman
from benchmarks import common
from benchmarks.pretraining import objectives, trials
from ferryman.data.parallel import core_count
from ferryman.training.optimisers import in_stacks
from ferryman.training.run_folder import read_metrics

PROBING_PROCESSES = 3
ADAMW = {
    "name": "adamw",
    "lr": 0.002,
    "lr_per_256": False,
    "betas": [0.9, 0.99],
    "weight_decay": 0.05,
    "warmup_share": 0.05,
    "decay": "cosine",
}
MILD_VIEWS = {
    **dict.fromkeys(("brightness", "contrast", "saturation"), 0.4),
    "crop_area": [0.2, 1.0],
    "hue": 0.1,
    "blur_probability": 0.0,
    "solarise_probability": 0.1,
}
HEAD = {"hidden": [2048, 2048], "dim": 256, "hidden_norm": True, "output_norm": True}


def muon(lr: float) -> dict:
    own = {"name": "muon", "betas": [0.95, 0.99], "weight_decay": 0.0, "decay": "linear"}
    return ADAMW | own | {"lr": lr}


def dm(optimiser: dict, cost: str, weight: float, temperature: float, **others) -> dict:
    objective = {"cost": cost, "match_weight": weight, "temperature": temperature}
    return {
        "extends": "dm",
        "objective": objective | {"on_features": False} | others,
        "head": HEAD,
        "optimiser": optimiser,
        "views": MILD_VIEWS,
    }


def simclr(lr: float, temperature: float) -> dict:
    sections = {"head": HEAD, "optimiser": muon(lr), "views": MILD_VIEWS}
    return {"extends": "simclr", "objective": {"temperature": temperature}, **sections}


CANDIDATES = {
    "adamw": dm(ADAMW, "squared", 6.0, 0.1),
    "muon": dm(muon(0.001), "squared", 6.0, 0.1),
    "squared-warm": dm(muon(0.001), "squared", 3.0, 0.2),
    "entropy": dm(muon(0.001), "cross-entropy", 3.0, 0.1),
    "entropy-warm": dm(muon(0.001), "cross-entropy", 2.0, 0.2),
    "entropy-warm-slow": dm(muon(0.0004), "cross-entropy", 2.0, 0.2),
    "features": dm(muon(0.001), "cross-entropy", 3.0, 0.1, on_features=True),
    "simclr": simclr(0.001, 0.2),
}


def embedded(args, recipe, tuning: bool, **options) -> tuple[list, dict]:
    """The bank and the held-out images as a new encoder sees them, and the end of its log."""
    unlabelled, *sides = trials.splits(args.data, "cifar10", tuning, args.tiny)
    options |= trials.TINY | {"steps": 2} if args.tiny else {}
    place = {"device": args.device, "quiet": True}
    with tempfile.TemporaryDirectory() as run:
        ferryman.pretrain(
            unlabelled, out=run, recipe=recipe, compile=args.compile, **options, **place
        )
        embeddings = [ferryman.embed(side, encoder=run, **place) for side in sides]
        return embeddings, read_metrics(Path(run))[-1]


def as_on_a_gpu(wide):
    return in_stacks([wide.bfloat16()])[0].float()


def main(args) -> None:
    if args.convnet:
        options = {"arch": "convnet", "batch_size": 256, "steps": objectives.STEPS["convnet"]}
        work = {f"seed {seed}": ("dm", options | {"seed": seed}) for seed in objectives.SEEDS}
    else:
        options = {"arch": "resnet18", "batch_size": args.batch_size, "steps": args.steps}
        work = {name: (CANDIDATES[name], options) for name in args.only}
    title, figures = "gpu-muon" if args.convnet else f"gpu-tuning-{args.steps}", {}

    def keep(name: str, log: dict, scoring) -> None:
        figures[name] = scoring.result() | {key: log[key] for key in ("seconds", "effective_rank")}
        print(name, figures[name])
        common.keep(args, title, figures)

    os.environ["OMP_NUM_THREADS"] = str(max(1, core_count() // (PROBING_PROCESSES + 1)))
    scorings = []
    with ProcessPoolExecutor(PROBING_PROCESSES, multiprocessing.get_context("spawn")) as pool:
        for name, (recipe, own) in work.items():
            sides, log = embedded(args, recipe, not args.convnet, **own)
            scorings.append(pool.submit(trials.probed, *sides))
            scorings[-1].add_done_callback(partial(keep, name, log))
    for scoring in scorings:
        scoring.result()  # A callback would swallow its error.


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    options.add_argument("--steps", type=int, default=1_800)
    options.add_argument("--batch-size", type=int, default=512)
    options.add_argument("--convnet", action="store_true", help="the CPU race's DM run instead")
    options.add_argument("--device", default="cuda")
    options.add_argument("--compile", default="auto")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    args = options.parse_args()
    # For --device cpu. A rehearsal goes without, as bfloat16 crawls on a CPU that lacks AVX-512.
    with (
        nullcontext()
        if args.tiny
        else mock.patch("ferryman.training.optimisers._exactly", as_on_a_gpu)
    ):
        main(args)
