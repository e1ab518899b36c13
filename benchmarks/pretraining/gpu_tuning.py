"""Short trials of recipes for ResNet-18, scored on held-out training images.

Several processes share the GPU, so that it is busy while some of them compile or fit the probes.
"""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import ferryman
from benchmarks import common
from benchmarks.pretraining import objectives, trials
from ferryman.data.parallel import core_count
from ferryman.training.optimisers import in_stacks
from ferryman.training.run_folder import read_metrics

ADAMW = {
    "name": "adamw",
    "lr": 0.002,
    "lr_per_256": False,
    "betas": [0.9, 0.99],
    "weight_decay": 0.05,
    "warmup_share": 0.05,
    "decay": "cosine",
}
MUON = ADAMW | {"name": "muon", "betas": [0.95, 0.99], "weight_decay": 0.0, "decay": "linear"}
MILD_VIEWS = {
    **dict.fromkeys(("brightness", "contrast", "saturation"), 0.4),
    "crop_area": [0.2, 1.0],
    "hue": 0.1,
    "blur_probability": 0.0,
    "solarise_probability": 0.1,
}
HEAD = {"hidden": [2048, 2048], "dim": 256, "hidden_norm": True, "output_norm": True}


def recipe(method: str, objective: dict, lr: float = 0.001, scale: float = 0.75, **head) -> dict:
    return {
        "extends": method,
        "objective": objective,
        "head": HEAD | head,
        "optimiser": MUON | {"lr": lr},
        "views": MILD_VIEWS,
        "view_scale": scale,
    }


def dm(cost: str, weight: float, temperature: float, on_features: bool = False, **others) -> dict:
    objective = {"cost": cost, "match_weight": weight, "temperature": temperature}
    return recipe("dm", objective | {"on_features": on_features}, **others)


ENTROPY = "cross-entropy"
CANDIDATES = {
    "adamw": dm("squared", 6.0, 0.1) | {"optimiser": ADAMW},
    "squared-6-0.1": dm("squared", 6.0, 0.1),
    "entropy-2-0.2": dm(ENTROPY, 2.0, 0.2),
    "entropy-3-0.1": dm(ENTROPY, 3.0, 0.1),
    "entropy-2-0.2-narrow": dm(ENTROPY, 2.0, 0.2, dim=64),
    "features": dm(ENTROPY, 3.0, 0.15, True),
    "simclr-0.2": recipe("simclr", {"temperature": 0.2}),
    "entropy-3-0.3": dm(ENTROPY, 3.0, 0.3),
    "entropy-3-0.2": dm(ENTROPY, 3.0, 0.2),
    "entropy-2-0.2-quick": dm(ENTROPY, 2.0, 0.2, lr=0.0025),
    "entropy-3-0.3-narrow": dm(ENTROPY, 3.0, 0.3, dim=64),
    "squared-3-0.2": dm("squared", 3.0, 0.2),
    "simclr-0.5": recipe("simclr", {"temperature": 0.5}),
    "entropy-2-0.2-slow": dm(ENTROPY, 2.0, 0.2, lr=0.0004),
    "entropy-6-0.5": dm(ENTROPY, 6.0, 0.5),
}


def as_on_a_gpu(wide):
    return in_stacks([wide.bfloat16()])[0].float()


def trial(args, recipe: dict | str, options: dict) -> dict:
    unlabelled, bank, held_out = trials.splits(args.data, "cifar10", not args.convnet, args.tiny)
    options |= trials.TINY | {"steps": 2} if args.tiny else {}
    place = {"device": args.device, "quiet": True}
    muon = mock.patch("ferryman.training.optimisers._exactly", as_on_a_gpu)
    with tempfile.TemporaryDirectory() as run, nullcontext() if args.tiny else muon:
        ferryman.pretrain(
            unlabelled, out=run, recipe=recipe, compile=args.compile, **options, **place
        )
        log = read_metrics(Path(run))[-1]
        figures = trials.scores(run, bank, held_out, cache=False, **place)
    return figures | {key: log[key] for key in ("effective_rank", "head_rank")}


def main(args) -> None:
    os.environ["OMP_NUM_THREADS"] = str(max(1, core_count() // (args.processes + 1)))
    trials.cifar(args.data, "cifar10", "train")  # Decoded once, into the cache.
    if args.convnet:
        options = {"arch": "convnet", "batch_size": 256, "steps": objectives.STEPS["convnet"]}
        work = {f"seed {seed}": ("dm", options | {"seed": seed}) for seed in objectives.SEEDS}
    else:
        options = {"arch": "resnet18", "batch_size": args.batch_size, "steps": args.steps}
        work = {name: (CANDIDATES[name], options) for name in args.only}
    title, figures = "gpu-muon" if args.convnet else f"gpu-tuning-{args.steps}", {}
    with ProcessPoolExecutor(args.processes, multiprocessing.get_context("spawn")) as pool:
        running = {pool.submit(trial, args, *own): name for name, own in work.items()}
        for done in as_completed(running):
            figures[name := running[done]] = done.result()
            print(name, {key: round(value, 4) for key, value in figures[name].items()})
            common.keep(args, title, figures)


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    options.add_argument("--steps", type=int, default=1_500)
    options.add_argument("--batch-size", type=int, default=512)
    options.add_argument("--convnet", action="store_true", help="the CPU race's DM run instead")
    options.add_argument("--processes", type=int, default=4)
    options.add_argument("--device", default="cuda")
    options.add_argument("--compile", default="auto")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    main(options.parse_args())
