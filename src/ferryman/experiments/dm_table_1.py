"""DM's Table 1: five methods on three data sets."""

from dataclasses import dataclass
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.results import Table
from ferryman.core.warnings import warn
from ferryman.data.images import concatenate
from ferryman.experiments.lab import Claim, Lab, Outcome, Training, beside

_SETS = ("CIFAR-10", "CIFAR-100", "STL-10")
_BORROWED = "timm:resnet18.a1_in1k"
_LEVEL = 0.01
_PAPERS_DM = (91.10, 88.17, 64.49, 53.11, 88.65, 84.21)


@dataclass(frozen=True)
class _Entrant:
    label: str
    recipe: str
    printed: tuple[float, ...] | None  # Linear and k-NN on each set.
    init: str = "random"


_ENTRANTS = (
    _Entrant("Barlow Twins", "barlow", (83.96, 81.18, 56.75, 47.91, 81.41, 76.41)),
    _Entrant("SimCLR", "simclr", (90.23, 87.57, 64.16, 53.65, 87.44, 82.68)),
    _Entrant("Spectral", "spectral", (86.95, 82.83, 53.75, 48.40, 81.44, 77.31)),
    _Entrant("VICReg", "vicreg", (87.16, 85.10, 56.63, 49.59, 84.63, 81.13)),
    _Entrant("DM, paper's form", "dm-paper", _PAPERS_DM),
    _Entrant("DM, paper's form", "dm-paper", _PAPERS_DM, _BORROWED),
    _Entrant("DM, our default", "dm", None),
)


def plan(lab: Lab) -> dict[Any, Training]:
    trainings = {}
    for name in filter(lab.find, _SETS):
        splits = ("train", "unlabeled") if name == "STL-10" else ("train",)
        images = concatenate(
            [lab.images(name, lab.scale.most_to_train, split=s) for s in splits], name
        )
        size = 64 if name == "STL-10" and lab.at_paper_scale else 32
        for entrant in _ENTRANTS:
            options: dict[str, Any] = {"recipe": entrant.recipe, "image_size": size}
            if entrant.init != "random":
                if lab.scale.name == "smoke":  # It must run without a network.
                    continue
                options |= {"init": entrant.init, "arch": "resnet18", "resize": "crop"}
                options |= (
                    {"image_size": 128} if lab.at_paper_scale else {"steps": 40, "batch_size": 64}
                )
            elif entrant.recipe == "dm-paper" and not lab.at_paper_scale:
                options["lr"] = 0.003
            if entrant.recipe == "dm-paper" and name == "STL-10" and lab.at_paper_scale:
                options["batch_size"] = 384
            key = f"{name}-{entrant.recipe}" + "-imagenet" * (entrant.init != "random")
            trainings[entrant, name] = Training(key, images, "resnet18", 1_000, options)
    return trainings


def run(lab: Lab, trainings: dict[Any, Training]) -> Outcome:
    scores: dict[tuple[_Entrant, str], dict[str, float]] = {}
    for (entrant, name), training in trainings.items():
        try:
            scores[entrant, name] = lab.linear_and_knn(lab.train(training), name)
        except FerrymanError as error:
            if entrant.init == "random":
                raise
            warn(f"DM from ImageNet weights is left out. {error}")
    columns = [(name, kind) for name in _SETS for kind in ("linear", "knn")]
    rows, lines = [], []
    for entrant in _ENTRANTS:
        line = [entrant.label, "random" if entrant.init == "random" else "ImageNet"]
        for position, (name, kind) in enumerate(columns):
            ours = scores.get((entrant, name), {}).get(kind)
            paper = entrant.printed[position] if entrant.printed else None
            line.append(beside(ours, paper))
            row = {"method": entrant.label, "init": entrant.init, "data": name, "probe": kind}
            rows.append(row | {"accuracy": ours, "paper": paper and paper / 100})
        lines.append(line)
    header = ["method", "weights", *(f"{name} {kind}" for name, kind in columns)]
    protocol = [
        "The paper does not say which initial weights it used. Its code loads supervised ImageNet "
        f"weights, so DM runs both ways. Ours are {_BORROWED}, whose stem is kept: at paper scale "
        "it sees 128 px, which gives its layers the sizes that the authors' small stem gives.",
        "The baselines use their published recipes. Probes read unnormalised backbone features.",
    ]
    if not lab.at_paper_scale:
        protocol.append(
            "At this scale each method uses its `convnet` recipe, and the paper's form of DM has "
            "the rate 0.003. The ImageNet row is a ResNet-18 at 32 px that takes 40 steps of 64, "
            "so it mostly shows what the borrowed weights bring."
        )
    return Outcome(Table(header, lines), rows, [_claim(e, scores) for e in _ENTRANTS[4:]], protocol)


def _claim(dm: _Entrant, scores: dict[tuple[_Entrant, str], dict[str, float]]) -> Claim:
    leads = [
        scores[dm, name][kind] - max(scores[rival, name][kind] for rival in _ENTRANTS[:4])
        for name in _SETS
        for kind in scores.get((dm, name), ())
    ]
    claim = f"{dm.label}, from {dm.init} weights, is within a point of the best baseline or ahead"
    if not leads:
        return Claim.judged(claim, None, "it did not run")
    evidence = f"its lead runs from {100 * min(leads):+.1f} to {100 * max(leads):+.1f} points"
    return Claim.judged(claim, min(leads) >= -_LEVEL, evidence)
