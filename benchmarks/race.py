"""Five methods with one network, the same views, steps and tuning budget, from random weights.

Every trial is cached, so an interrupted race goes on. `--only` lets several processes share it.
"""

import numpy as np

from benchmarks import common
from benchmarks.trials import trial

TUNING_STEPS, STEPS, SEEDS = 300, 1_500, (0, 1)


def candidate(method: str, hidden: list[int], dim: int, **objective) -> dict:
    return {"extends": method, "objective": objective, "head": {"hidden": hidden, "dim": dim}}


# The baselines get four candidates each. DM enters as it is packaged, which the ablations led to.
CANDIDATES = {
    "dm": [{"extends": "dm"}],
    "simclr": [
        candidate("simclr", [512], 128, temperature=0.1),
        candidate("simclr", [], 256, temperature=0.1),
        candidate("simclr", [], 256, temperature=0.2),
        candidate("simclr", [], 1024, temperature=0.1),
    ],
    "barlow": [
        candidate("barlow", [], 256, redundancy_weight=weight)
        for weight in (0.004, 0.02, 0.08, 0.3)
    ],
    "vicreg": [
        candidate("vicreg", [512], 256, covariance_weight=16.0),
        *(candidate("vicreg", [], 256, covariance_weight=weight) for weight in (5.0, 16.0, 48.0)),
    ],
    "spectral": [
        candidate("spectral", [512], 128, squared_radius=30.0),
        *(candidate("spectral", [], 256, squared_radius=radius) for radius in (12.0, 30.0, 100.0)),
    ],
}


def changed(head: dict | None = None, optimiser: dict | None = None, **objective) -> dict:
    return {
        "extends": "dm",
        "objective": objective,
        "head": head or {},
        "optimiser": optimiser or {},
    }


ADAMW = {
    "name": "adamw",
    "betas": [0.9, 0.99],
    "weight_decay": 1e-4,
    "warmup_share": 0.1,
    "decay": "cosine",
}
ABLATIONS = {
    "default": changed(),
    "AdamW": changed(optimiser=ADAMW),
    "everything on the head": changed(on_features=False),
    "no debiasing": changed(debias=False),
    "squared cost": changed(cost="squared"),
    "1,024 parts": changed({"dim": 1024}),
    "the critic": changed(matcher="critic"),
    "dm-paper at rate 0.003": {"extends": "dm-paper", "optimiser": {"lr": 0.003}},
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
        f"{method} {recipe['objective']} {recipe['head']}": [figures["knn"], figures["linear"]]
        for method in args.only or CANDIDATES
        for recipe in CANDIDATES[method]
        if method != "dm"
        for figures in [trial(args, recipe, tuning=True, steps=TUNING_STEPS)]
    }


def ablation(args) -> dict:
    return {
        name: [figures["knn"], figures["linear"]]
        for name, recipe in ABLATIONS.items()
        for figures in [trial(args, recipe, tuning=True, steps=TUNING_STEPS)]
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
    """Whole runs: DM for no steps and for half of them, and SimCLR as tuned for AdamW."""
    runs = {
        "no steps": (tuned(args, "dm"), 0),
        "half the steps": (tuned(args, "dm"), STEPS // 2),
        "simclr with AdamW": (CANDIDATES["simclr"][0] | {"optimiser": ADAMW}, STEPS),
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
