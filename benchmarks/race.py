"""Five methods with one network, the same views, steps and tuning budget, from random weights.

Every trial is cached, so an interrupted race goes on. `--only` lets several processes share it.
"""

import numpy as np

from benchmarks import common
from benchmarks.trials import trial

TUNING_STEPS, STEPS, SEEDS = 300, 1_500, (0, 1)


def candidate(method: str, lr: float = 0.003, **objective) -> dict:
    return {"extends": method, "objective": objective, "optimiser": {"lr": lr}}


# The baselines get four candidates each. DM enters as it is packaged, which the ablations led to.
CANDIDATES = {
    "dm": [{"extends": "dm"}],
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


def own_targets(head: dict | None = None, optimiser: dict | None = None, **objective) -> dict:
    """DM with each view pulled to its own target, λ = 4 and 128 parts, and then these changes."""
    return {
        "extends": "dm",
        "objective": {"swap": False, "match_weight": 4.0} | objective,
        "head": {"dim": 128} | (head or {}),
        "optimiser": optimiser or {},
    }


ABLATIONS = {
    300: {
        "own targets": own_targets(),
        "no debiasing": own_targets(debias=False),
        "critic, 5 updates a step": own_targets(matcher="critic", match_weight=1.0),
        "dm-paper at rate 0.003": {"extends": "dm-paper", "optimiser": {"lr": 0.003}},
        "λ = 8": own_targets(match_weight=8.0),
        "temperature 0.05": own_targets(temperature=0.05),
        "temperature 0.2": own_targets(temperature=0.2),
        "256 parts, on ±axes": own_targets(parts=256),
        "deeper head, 512 parts": own_targets({"hidden": [512, 512], "dim": 512}),
        "rate 0.006, decay 0.2": own_targets(optimiser={"lr": 0.006, "weight_decay": 0.2}),
    },
    600: {
        "default": {"extends": "dm"},
        "λ = 12": {"extends": "dm", "objective": {"match_weight": 12.0}},
        "own targets, softer": own_targets({"dim": 256}, reference_temperature=0.3),
        "simclr": {"extends": "simclr"},
    },
}


def _merit(figures: dict) -> float:
    return figures["knn"] + figures["linear"]


def tuned(args, method: str) -> dict:
    if len(candidates := CANDIDATES[method]) == 1:
        return candidates[0]
    return max(candidates, key=lambda c: _merit(trial(args, c, tuning=True, steps=TUNING_STEPS)))


def summary(runs: list[dict]) -> dict:
    return {key: [run[key] for run in runs] for key in ("knn", "linear", "5-shot", "seconds")}


def tuning(args) -> dict:
    return {
        f"{method} {recipe['objective']} {recipe['optimiser']}": [figures["knn"], figures["linear"]]
        for method in args.only or CANDIDATES
        for recipe in CANDIDATES[method]
        if method != "dm"
        for figures in [trial(args, recipe, tuning=True, steps=TUNING_STEPS)]
    }


def ablation(args) -> dict:
    return {
        f"{steps} steps, {name}": [figures["knn"], figures["linear"]]
        for steps, recipes in ABLATIONS.items()
        for name, recipe in recipes.items()
        for figures in [trial(args, recipe, tuning=True, steps=steps)]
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


def variants(args) -> dict:
    """Whole DM runs of no steps, of half the steps, and with own targets."""
    runs = {
        "no steps": (tuned(args, "dm"), 0),
        "half the steps": (tuned(args, "dm"), STEPS // 2),
        "own targets": (own_targets(), STEPS),
    }
    return {k: summary([trial(args, r, tuning=False, steps=n)]) for k, (r, n) in runs.items()}


PARTS = {part.__name__: part for part in (tuning, ablation, cifar10, cifar100, variants)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--only", nargs="+", choices=CANDIDATES)
    options.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options.add_argument("--device", default="cpu")
    args = options.parse_args()
    for part in args.parts:
        common.publish(args, f"race-{part}", PARTS[part](args))
