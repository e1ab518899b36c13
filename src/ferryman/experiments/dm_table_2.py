"""DM's Table 2: accuracy against the number of parts K′, on CIFAR-100."""

from itertools import pairwise
from typing import Any

from ferryman.core.results import Table
from ferryman.experiments.lab import Claim, Lab, Outcome, Training, beside

_PRINTED = {
    64: {"linear": 49.83, "knn": 32.73},
    128: {"linear": 55.93, "knn": 44.17},
    256: {"linear": 61.13, "knn": 51.00},
    384: {"linear": 64.49, "knn": 53.11},
    512: {"linear": 63.87, "knn": 52.45},
}


def plan(lab: Lab) -> dict[Any, Training]:
    if not lab.find("CIFAR-100"):
        return {}
    images = lab.images("CIFAR-100", lab.scale.most_to_train, split="train")
    recipe, usual = ("dm-paper", 384) if lab.at_paper_scale else ("dm", 256)
    return {
        parts: Training(
            f"CIFAR-100-{recipe}" + f"-{parts}" * (parts != usual),  # Table 1 has the usual one.
            images,
            "resnet18",
            1_000,
            {"recipe": recipe, "dim": parts, "image_size": 32},
        )
        for parts in _PRINTED
    }


def run(lab: Lab, trainings: dict[Any, Training]) -> Outcome:
    scores = {
        parts: lab.linear_and_knn(lab.train(each), "CIFAR-100") for parts, each in trainings.items()
    }
    rows = [
        {
            "parts": parts,
            "probe": kind,
            "accuracy": scores.get(parts, {}).get(kind),
            "paper": paper / 100,
        }
        for parts, printed in _PRINTED.items()
        for kind, paper in printed.items()
    ]
    lines = [
        [
            str(parts),
            *(beside(scores.get(parts, {}).get(kind), paper) for kind, paper in printed.items()),
        ]
        for parts, printed in _PRINTED.items()
    ]
    rises = [
        scores[more][kind] > scores[fewer][kind]
        for fewer, more in pairwise(list(scores)[:4])
        for kind in ("linear", "knn")
    ]
    claim = Claim.judged(
        "Accuracy rises with K′ up to 384",
        all(rises) if rises else None,
        f"it rose in {sum(rises)} of {len(rises)} steps of K′, over both probes",
    )
    protocol = ["d* = K′, from random weights."]
    if not lab.at_paper_scale:
        protocol.append(
            "At this scale DM is our default, since a critic learns little in so few steps."
        )
    return Outcome(Table(["K′", "linear", "knn"], lines), rows, [claim], protocol)
