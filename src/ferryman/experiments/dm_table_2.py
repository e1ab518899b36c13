"""DM's Table 2: accuracy against the number of parts K′, on CIFAR-100."""

from itertools import pairwise
from pathlib import Path
from typing import Any

from ferryman.core.results import Table
from ferryman.core.warnings import warn
from ferryman.experiments.lab import Claim, Lab, Outcome, Training, beside
from ferryman.workflows.refine import refine

_PRINTED = {
    64: {"linear": 49.83, "knn": 32.73},
    128: {"linear": 55.93, "knn": 44.17},
    256: {"linear": 61.13, "knn": 51.00},
    384: {"linear": 64.49, "knn": 53.11},
    512: {"linear": 63.87, "knn": 52.45},
}
_PUBLISHED, _SIZE = "timm:resnet18.a1_in1k", 64


def plan(lab: Lab) -> dict[Any, Training]:
    """Below the paper's scale, a frozen network is refined, and so none is trained."""
    if not (lab.find("CIFAR-100") and lab.at_paper_scale):
        return {}
    images = lab.images("CIFAR-100", None, split="train")
    return {
        parts: Training(
            "CIFAR-100-dm-paper" + f"-{parts}" * (parts != 384),  # Table 1 has the usual one.
            images,
            "resnet18",
            1_000,
            {"recipe": "dm-paper", "dim": parts, "image_size": 32},
        )
        for parts in _PRINTED
    }


def _refined(lab: Lab, parts: int) -> Path:
    images = lab.images("CIFAR-100", lab.scale.most_to_probe, split="train")
    frozen: Any = _PUBLISHED
    if lab.scale.name == "smoke":  # It needs no download.
        frozen = lab.train(Training("CIFAR-100-frozen", images, "convnet", 0, {}))
    folder = lab.out / "runs" / f"{lab.scale.name}-CIFAR-100-refined-{parts}-seed{lab.seed}"
    size = _SIZE if frozen == _PUBLISHED else None
    options: dict[str, Any] = {"views": "natural", "seed": lab.seed, "device": lab.device}
    result = refine(
        images, out=folder, encoder=frozen, image_size=size, dim=parts, resume=True, **options
    )
    warn(*result.warnings)
    return folder


def _scores(lab: Lab, trainings: dict[Any, Training]) -> dict[int, dict[str, float]]:
    if lab.at_paper_scale or "CIFAR-100" not in lab.found:
        return {
            k: lab.linear_and_knn(lab.train(each), "CIFAR-100") for k, each in trainings.items()
        }
    return {k: lab.linear_and_knn(_refined(lab, k), "CIFAR-100", layer="head") for k in _PRINTED}


def run(lab: Lab, trainings: dict[Any, Training]) -> Outcome:
    scores = _scores(lab, trainings)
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
        start = (
            "a briefly trained convnet"
            if lab.scale.name == "smoke"
            else f"{_PUBLISHED} at {_SIZE} px"
        )
        protocol = [
            f"d* = K′. At this scale DM trains only `refine`'s head, by transport, on {start}, "
            "which stays frozen. The probes see the head's K′ outputs."
        ]
    return Outcome(Table(["K′", "linear", "knn"], lines), rows, [claim], protocol)
