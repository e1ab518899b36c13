"""Five methods train `smallnet` from random weights, with the same number of steps and views.

The whole runs use the packaged recipes, which hold what `tuning` found best.
Every trial is cached, so an interrupted race goes on. `--only` lets several processes share it.
"""

from dataclasses import asdict

import numpy as np

from benchmarks import common
from benchmarks.pretraining.trials import trial
from ferryman.training.recipe import dotted, load_recipe

TUNING_STEPS, SEEDS, RACE_SEEDS = 300, (0, 1), (0, 1, 2)
STEPS = {"smallnet": 1_300, "convnet": 1_500}  # These take about the same time.
METHODS = ("dm", "simclr", "vicreg", "spectral", "barlow")
DATA_SETS = ("cifar10", "cifar100")
FIGURES = ("knn", "linear", "5-shot")

# A ladder is a setting's rising values. The packaged recipe has the one to start from.
_SHARED = {
    "views_per_image": (2, 4),
    "optimiser.lr": (0.0005, 0.001, 0.002, 0.003, 0.0045, 0.007, 0.01),
    "head.dim": (8, 16, 32, 64, 256, 1024, 4096),
    "head.joined": (0.0, 0.3, 0.6, 1.2, 2.4),
}
_ON_FEATURES = {"objective.feature_weight": (0.0, 0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0)}
LADDERS = {
    "simclr": {
        "objective.temperature": (0.03, 0.05, 0.07, 0.1, 0.15, 0.22, 0.33, 0.5),
        **_ON_FEATURES,
        **_SHARED,
    },
    "vicreg": {
        "objective.covariance_weight": (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0),
        **_ON_FEATURES,
        **_SHARED,
    },
    "spectral": {"objective.squared_radius": (2.0, 5.0, 12.0, 30.0, 80.0), **_SHARED},
    "barlow": {"objective.redundancy_weight": (0.005, 0.02, 0.08, 0.3, 1.2), **_SHARED},
}
ADAMW = {"name": "adamw", "betas": [0.9, 0.99], "weight_decay": 1e-4, "decay": "cosine"}
ABLATIONS = {
    "default": {},
    "features alone": {"head": {"joined": 0.0}},
    "two views": {"views_per_image": 2},
    "full-size views": {"view_scale": 1.0},
    "everything on the head": {"objective": {"on_features": False}},
    "no debiasing": {"objective": {"debias": False}},
    "AdamW": {"optimiser": ADAMW},
}


def recipe_with(method: str, settings: dict) -> dict:
    recipe: dict = {"extends": method}
    for name, value in settings.items():
        section, _, key = name.rpartition(".")
        (recipe.setdefault(section, {}) if section else recipe)[key] = value
    return recipe


def climb(ladders: dict, starts: dict, merit) -> dict:
    """Walk each ladder in turn while the merit rises, so that worse values enclose the best."""
    best = {name: starts[name] for name in ladders}
    for name, values in ladders.items():
        at = values.index(starts[name])
        for onward in (values[at + 1 :], values[:at][::-1]):
            for value in onward if best[name] == starts[name] else ():
                if merit(best | {name: value}) <= merit(best):
                    break
                best[name] = value
    return best


def tuning_figures(args, recipe: dict, name: str = "cifar10") -> list[float]:
    figures = trial(args, recipe, tuning=True, name=name, steps=TUNING_STEPS)
    return [figures[key] for key in FIGURES]


def search(args, method: str) -> tuple[dict, dict]:
    """The best settings, and the figures of all that were tried."""
    tried = {}

    def merit(settings: dict) -> float:
        recipe = recipe_with(method, settings)
        figures = [tuning_figures(args, recipe, name) for name in DATA_SETS]
        tried[str(list(settings.values()))] = figures
        return float(np.sum(figures))

    ladders = {
        name: values
        for name, values in LADDERS.get(method, {}).items()
        if not args.settings or name in args.settings
    }
    return climb(ladders, dotted(asdict(load_recipe(method, None, "smallnet"))), merit), tried


def whole_runs(args, method: str, seeds, arch: str = "smallnet", **options) -> dict:
    options |= {"arch": arch, "steps": STEPS[arch]}
    runs = [trial(args, method, tuning=False, seed=seed, **options) for seed in seeds]
    return {key: [run[key] for run in runs] for key in FIGURES}


def tuning(args) -> dict:
    found = {method: search(args, method) for method in args.only or LADDERS}
    return {method: {"best": best, "tried": tried} for method, (best, tried) in found.items()}


def ablation(args) -> dict:
    return {
        name: tuning_figures(args, {"extends": "dm"} | changes)
        for name, changes in ABLATIONS.items()
    }


def cifar10(args) -> dict:
    return {method: whole_runs(args, method, args.seeds) for method in args.only or METHODS}


def cifar100(args) -> dict:
    methods = args.only or METHODS
    return {method: whole_runs(args, method, args.seeds, name="cifar100") for method in methods}


def convnet(args) -> dict:
    """DM on the older network."""
    return whole_runs(args, "dm", SEEDS, arch="convnet")


PARTS = {part.__name__: part for part in (tuning, ablation, cifar10, cifar100, convnet)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--only", nargs="+", choices=METHODS)
    options.add_argument("--seeds", nargs="+", type=int, default=RACE_SEEDS)
    options.add_argument("--settings", nargs="+", help="Tune only these, such as head.dim.")
    options.add_argument("--device", default="cpu")
    args = options.parse_args()
    for part in args.parts:
        common.publish(args, f"race-{part}", PARTS[part](args))
