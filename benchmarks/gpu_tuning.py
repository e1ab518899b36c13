"""Short trials of recipes for ResNet-18 on CIFAR-10, scored on held-out training images.

Several run at once, so that the GPU works while others compile or probe. Their times mean nothing.
"""

import os
from concurrent.futures import ProcessPoolExecutor, as_completed

from benchmarks import common, race, trials
from ferryman.data.parallel import core_count

MUON = {
    "name": "muon",
    "lr": 0.002,
    "lr_per_256": False,
    "betas": [0.95, 0.99],
    "weight_decay": 0.0,
    "warmup_share": 0.05,
    "decay": "linear",
}
ADAMW = MUON | {"name": "adamw", "betas": [0.9, 0.99], "weight_decay": 0.05, "decay": "cosine"}
MILD_VIEWS = {
    **dict.fromkeys(("brightness", "contrast", "saturation"), 0.4),
    "crop_area": [0.2, 1.0],
    "hue": 0.1,
    "blur_probability": 0.0,
    "solarise_probability": 0.1,
}


def dm(hidden, cost, weight, temperature, on_features=False, optimiser=MUON) -> dict:
    objective = {"cost": cost, "match_weight": weight, "temperature": temperature}
    return {
        "extends": "dm",
        "objective": objective | {"on_features": on_features},
        "head": {"hidden": hidden, "dim": 256},
        "optimiser": optimiser,
    }


def rival(method: str, optimiser=MUON, **sections) -> dict:
    return {"extends": method, "optimiser": optimiser, **sections}


CANDIDATES = {
    "adamw": dm([2048, 2048], "squared", 6.0, 0.1, optimiser=ADAMW),
    "muon": dm([2048, 2048], "squared", 6.0, 0.1),
    "features": dm([], "cross-entropy", 3.0, 0.1, on_features=True),
    "entropy": dm([2048], "cross-entropy", 3.0, 0.1),
    "entropy-warm": dm([2048], "cross-entropy", 3.0, 0.2),
    "squared-warm": dm([2048], "squared", 3.0, 0.2),
    "simclr": rival("simclr", head={"hidden_norm": True, "output_norm": True}, views=MILD_VIEWS),
    "supervised": rival("supervised"),
}


def main(args) -> None:
    if args.convnet:
        options = {"tuning": False, "steps": race.STEPS}
        work = {f"seed {seed}": ("dm", options | {"seed": seed}) for seed in race.SEEDS}
    else:
        options = {"tuning": True, "steps": args.steps, "arch": "resnet18", "batch_size": 512}
        work = {name: (CANDIDATES[name], options) for name in args.only}
    smaller = trials.TINY | {"steps": 2} if args.tiny else {}
    os.environ["OMP_NUM_THREADS"] = str(max(1, core_count() // args.jobs))
    trials.cifar(args.data, "cifar10", "train")  # Decoded once, into the cache.
    title, figures = "gpu-muon" if args.convnet else f"gpu-tuning-{args.steps}", {}
    # A process a trial, since torch.compile gives up on a function after eight variants.
    with ProcessPoolExecutor(args.jobs, max_tasks_per_child=1) as pool:
        names = {
            pool.submit(trials.trial, args, recipe, **own | smaller): name
            for name, (recipe, own) in work.items()
        }
        for done in as_completed(names):
            found = figures[names[done]] = {
                key: value for key, value in done.result().items() if key not in ("run", "seconds")
            }
            print(names[done], found)
            common.keep(args, title, figures)


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--only", nargs="+", choices=CANDIDATES, default=list(CANDIDATES))
    options.add_argument("--steps", type=int, default=1_800)
    options.add_argument("--jobs", type=int, default=4)
    options.add_argument("--convnet", action="store_true", help="the CPU race's DM run instead")
    options.add_argument("--device", default="cuda")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    main(options.parse_args())
