"""Why the paper's critic does not learn from random weights, and which change mends it."""

from unittest import mock

import ot
import torch
from torch.nn import functional

from benchmarks import common
from benchmarks.pretraining import objectives
from benchmarks.pretraining.trials import trial
from ferryman.objectives import DistributionMatching


def critic(head: dict | None = None, **objective) -> dict:
    return {"objective": {"matcher": "critic", **objective}, "head": head or {}}


PERCEPTRON = {"critic": "perceptron", "match_weight": 3.0}
CHANGES = {
    "dm-paper": "dm-paper",
    "perceptron": critic(**PERCEPTRON),
    "perceptron, λ = 8": critic(critic="perceptron", match_weight=8.0),
    "perceptron, 32 parts": critic({"dim": 32}, **PERCEPTRON),
    "shaped, s = 0": critic(quadratic_share=0.0),
    "shaped": critic(),
}


def exact_w1(objective: DistributionMatching, outputs: torch.Tensor) -> float:
    """To the parts' centres, which lie within ε of the reference."""
    costs = torch.cdist(functional.normalize(outputs.double(), dim=1), objective.centres().double())
    return float(ot.emd2([], [], costs.numpy()))


def watched(args, recipe: dict | str, **options) -> dict:
    """A trial whose log also has the exact cost of each batch that the critic estimated."""

    def diagnose(objective, outputs):
        return {"exact": torch.tensor(exact_w1(objective, outputs))}

    with mock.patch.object(DistributionMatching, "diagnose", diagnose):
        figures = trial(args, recipe, arch="convnet", **options)
    logged = {key: figures["last"][key] for key in ("match", "exact", "alignment", "head_rank")}
    return {key: figures[key] for key in objectives.FIGURES} | logged


def ranks(args) -> dict:
    """W1 to the paper's reference from 512 points that fill a random subspace."""
    torch.manual_seed(0)
    objective = DistributionMatching(384)
    return {
        f"rank {rank}": common.spread(
            exact_w1(objective, torch.randn(512, rank) @ torch.randn(rank, 384)) for _ in range(5)
        )
        for rank in (1, 4, 16, 64, 384)
    }


def changes(args) -> dict:
    return {
        name: watched(args, recipe, tuning=True, steps=objectives.TUNING_STEPS)
        for name, recipe in CHANGES.items()
        if name in (args.only or CHANGES)
    }


def weights(args) -> dict:
    """Whole runs on the tuning split, since a short one favours too large a λ."""
    options = {"tuning": True, "steps": objectives.STEPS["convnet"]}
    return {
        f"λ = {weight}": watched(args, critic(quadratic_share=0.99, match_weight=weight), **options)
        for weight in (6.0, 8.0)
    }


def cifar10(args) -> dict:
    steps = objectives.STEPS["convnet"]
    runs = [watched(args, critic(), tuning=False, steps=steps, seed=seed) for seed in args.seeds]
    return {key: [run[key] for run in runs] for key in runs[0]}


PARTS = {part.__name__: part for part in (ranks, changes, weights, cifar10)}

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options.add_argument("--only", nargs="+", choices=CHANGES)
    options.add_argument("--seeds", nargs="+", type=int, default=objectives.SEEDS)
    options.add_argument("--device", default="cpu")
    args = options.parse_args()
    for part in args.parts:
        common.publish(args, f"critic-{part}", PARTS[part](args))
