"""Five methods with one network, the same views, steps and tuning budget, from random weights.

Every trial is cached, so an interrupted race goes on. `--only` lets several processes share it.
"""

import numpy as np

from benchmarks import common
from benchmarks.trials import trial

TUNING_STEPS, STEPS, SEEDS = 300, 1_500, (0, 1)


def candidate(method: str, lr: float = 0.003, **objective) -> dict:
    return {"extends": method, "objective": objective, "optimiser": {"lr": lr}}


# Four candidates each, all with AdamW and a head of one hidden layer.
CANDIDATES = {
    "dm": [
        candidate("dm", match_weight=weight, temperature=temperature)
        for weight, temperature in ((4.0, 0.1), (8.0, 0.1), (4.0, 0.05), (4.0, 0.2))
    ],
    "simclr": [
        candidate("simclr", lr, temperature=temperature)
        for lr, temperature in ((0.003, 0.2), (0.003, 0.1), (0.003, 0.3), (0.006, 0.2))
    ],
    "barlow": [
        candidate("barlow", lr, redundancy_weight=weight)
        for lr, weight in ((0.003, 0.02), (0.003, 0.005), (0.003, 0.08), (0.006, 0.02))
    ],
    "vicreg": [
        candidate("vicreg", lr, covariance_weight=weight)
        for lr, weight in ((0.003, 4.0), (0.003, 1.0), (0.003, 16.0), (0.006, 4.0))
    ],
    "spectral": [
        candidate("spectral", lr, squared_radius=radius)
        for lr, radius in ((0.003, 10.0), (0.003, 3.0), (0.003, 30.0), (0.006, 10.0))
    ],
}
# Each changes one thing in the default DM.
ABLATIONS = {
    "default": {},
    "no debiasing": {"objective": {"debias": False}},
    "critic, 5 updates a step": {"objective": {"matcher": "critic", "match_weight": 1.0}},
    "dm-paper at rate 0.003": {"extends": "dm-paper", "optimiser": {"lr": 0.003}},
    "λ = 8": {"objective": {"match_weight": 8.0}},
    "temperature 0.05": {"objective": {"temperature": 0.05}},
    "temperature 0.2": {"objective": {"temperature": 0.2}},
    "256 parts (±axes)": {"objective": {"parts": 256}},
    "deeper head, 512 parts": {"head": {"hidden": [512, 512], "dim": 512}},
    "rate 0.006, weight decay 0.2": {"optimiser": {"lr": 0.006, "weight_decay": 0.2}},
}


def _merit(figures: dict) -> float:
    return figures["knn"] + figures["linear"]


def tuned(args, method: str) -> dict:
    return max(
        CANDIDATES[method],
        key=lambda recipe: _merit(trial(args, recipe, tuning=True, steps=TUNING_STEPS)),
    )


def summary(runs: list[dict]) -> dict:
    return {key: [run[key] for run in runs] for key in ("knn", "linear", "5-shot", "seconds")}


def tuning(args) -> dict:
    return {
        f"{method} {recipe['objective']} {recipe['optimiser']}": [figures["knn"], figures["linear"]]
        for method in args.only or CANDIDATES
        for recipe in CANDIDATES[method]
        for figures in [trial(args, recipe, tuning=True, steps=TUNING_STEPS)]
    }


def ablation(args) -> dict:
    return {
        name: [figures["knn"], figures["linear"]]
        for name, changes in ABLATIONS.items()
        for figures in [trial(args, {"extends": "dm"} | changes, tuning=True, steps=TUNING_STEPS)]
    }


def cifar10(args) -> dict:
    return {
        method: summary(
            [
                trial(args, tuned(args, method), tuning=False, steps=STEPS, seed=s)
                for s in args.seeds
            ]
        )
        for method in args.only or CANDIDATES
    }


def cifar100(args) -> dict:
    """DM and the best baseline, without retuning."""
    methods = args.only
    if not methods:
        results = cifar10(args)
        del results["dm"]
        methods = [
            "dm",
            max(results, key=lambda m: np.mean(results[m]["knn"] + results[m]["linear"])),
        ]
    return {
        method: summary(
            [trial(args, tuned(args, method), tuning=False, name="cifar100", steps=STEPS)]
        )
        for method in methods
    }


def shorter(args) -> dict:
    """Whole DM runs of no steps and of half the steps."""
    return {
        f"dm, {steps} steps": summary([trial(args, tuned(args, "dm"), tuning=False, steps=steps)])
        for steps in (0, STEPS // 2)
    }


PARTS = {part.__name__: part for part in (tuning, ablation, cifar10, cifar100, shorter)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--only", nargs="+", choices=CANDIDATES)
    options.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options.add_argument("--device", default="cpu")
    args = options.parse_args()
    for part in args.parts:
        common.publish(args, f"race-{part}", PARTS[part](args))
