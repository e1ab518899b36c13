"""DM's Table 1: five methods on three data sets."""

from dataclasses import dataclass
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.results import Table
from ferryman.core.warnings import warn
from ferryman.data.images import concatenate
from ferryman.experiments.runner import Claim, Outcome, Runner, TrainingRun, with_paper

_SETS = ("CIFAR-10", "CIFAR-100", "STL-10")
_IMAGENET_WEIGHTS = "timm:resnet18.a1_in1k"
_TIE = 0.01
_PAPERS_DM = (91.10, 88.17, 64.49, 53.11, 88.65, 84.21)


@dataclass(frozen=True)
class _Method:
    label: str
    recipe: str
    printed: tuple[float, ...] | None  # The paper's linear and k-NN accuracy on each data set.
    init: str = "random"


_BASELINES = (
    _Method("Barlow Twins", "barlow", (83.96, 81.18, 56.75, 47.91, 81.41, 76.41)),
    _Method("SimCLR", "simclr", (90.23, 87.57, 64.16, 53.65, 87.44, 82.68)),
    _Method("Spectral", "spectral", (86.95, 82.83, 53.75, 48.40, 81.44, 77.31)),
    _Method("VICReg", "vicreg", (87.16, 85.10, 56.63, 49.59, 84.63, 81.13)),
)
_DM_FORMS = (
    _Method("DM, paper's form", "dm-paper", _PAPERS_DM),
    _Method("DM, paper's form", "dm-paper", _PAPERS_DM, _IMAGENET_WEIGHTS),
    _Method("DM, our default", "dm", None),
)
_METHODS = _BASELINES + _DM_FORMS


def plan(runner: Runner) -> dict[Any, TrainingRun]:
    runs = {}
    for name in filter(runner.find, _SETS):
        splits = ("train", "unlabeled") if name == "STL-10" else ("train",)
        images = concatenate(
            [runner.images(name, runner.scale.most_to_train, split=s) for s in splits], name
        )
        size = 64 if name == "STL-10" and runner.at_paper_scale else 32
        for method in _METHODS:
            options: dict[str, Any] = {"recipe": method.recipe, "image_size": size}
            if method.init != "random":
                if runner.scale.name == "smoke":  # It must run without a download.
                    continue
                options |= {"init": method.init, "arch": "resnet18", "resize": "crop"}
                options |= (
                    {"image_size": 128}
                    if runner.at_paper_scale
                    else {"steps": 40, "batch_size": 64}
                )
            elif method.recipe == "dm-paper" and not runner.at_paper_scale:
                options["lr"] = 0.003
            if method.recipe == "dm-paper" and name == "STL-10" and runner.at_paper_scale:
                options["batch_size"] = 384
            key = f"{name}-{method.recipe}" + "-imagenet" * (method.init != "random")
            runs[method, name] = TrainingRun(key, images, "resnet18", 1_000, options)
    return runs


def run(runner: Runner, runs: dict[Any, TrainingRun]) -> Outcome:
    scores: dict[tuple[_Method, str], dict[str, float]] = {}
    for (method, name), training in runs.items():
        try:
            scores[method, name] = runner.probe_encoder(runner.train(training), name)
        except FerrymanError as error:
            if method.init == "random":
                raise
            warn(f"DM from ImageNet weights is left out. {error}")
    columns = [(name, kind) for name in _SETS for kind in ("linear", "knn")]
    rows, lines = [], []
    for method in _METHODS:
        line = [method.label, "random" if method.init == "random" else "ImageNet"]
        for position, (name, kind) in enumerate(columns):
            ours = scores.get((method, name), {}).get(kind)
            paper = method.printed[position] if method.printed else None
            line.append(with_paper(ours, paper))
            row = {"method": method.label, "init": method.init, "data": name, "probe": kind}
            rows.append(row | {"accuracy": ours, "paper": paper and paper / 100})
        lines.append(line)
    header = ["method", "weights", *(f"{name} {kind}" for name, kind in columns)]
    protocol = [
        "The paper does not say which initial weights it used. Its code loads supervised ImageNet "
        "weights, so DM is run from both random and ImageNet weights. Ours are "
        f"{_IMAGENET_WEIGHTS}, with its first layers unchanged. At the paper's scale it sees "
        "128 px, so that its feature maps are as large as those of the authors' modified network.",
        "The baselines use their published recipes. The probes use unnormalised backbone features.",
    ]
    if not runner.at_paper_scale:
        protocol.append(
            "At this scale each method uses its `convnet` recipe, and the paper's form of DM uses "
            "a learning rate of 0.003. The ImageNet row is a ResNet-18 at 32 px, trained for 40 "
            "steps of 64 images, so it mostly shows what the ImageNet weights contribute."
        )
    claims = [_claim(method, scores) for method in _DM_FORMS]
    return Outcome(Table(header, lines), rows, claims, protocol)


def _claim(dm: _Method, scores: dict[tuple[_Method, str], dict[str, float]]) -> Claim:
    leads = [
        scores[dm, name][kind] - max(scores[baseline, name][kind] for baseline in _BASELINES)
        for name in _SETS
        for kind in scores.get((dm, name), ())
    ]
    claim = f"{dm.label}, from {dm.init} weights, is at most one point behind the best baseline"
    if not leads:
        return Claim.checked(claim, None, "it did not run")
    evidence = f"its lead ranges from {100 * min(leads):+.1f} to {100 * max(leads):+.1f} points"
    return Claim.checked(claim, min(leads) >= -_TIE, evidence)
