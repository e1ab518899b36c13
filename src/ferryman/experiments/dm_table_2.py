"""DM's Table 2: accuracy against the number of parts K′, on CIFAR-100."""

from itertools import pairwise
from typing import Any

from ferryman.core.results import Table
from ferryman.core.settings import Settings
from ferryman.experiments.runner import Claim, Outcome, Runner, TrainingRun, with_paper
from ferryman.training.refining.fitting import (
    HeadSettings,
    build_refiner,
    distribution_matching,
)
from ferryman.training.refining.views import StageReader
from ferryman.training.refining.whitening import fit_whitening
from ferryman.workflows.load_encoder import load_encoder

_PRINTED = {
    64: {"linear": 49.83, "knn": 32.73},
    128: {"linear": 55.93, "knn": 44.17},
    256: {"linear": 61.13, "knn": 51.00},
    384: {"linear": 64.49, "knn": 53.11},
    512: {"linear": 63.87, "knn": 52.45},
}
_MEANING = "K′ is the number of parts of DM's reference, and also the width d* of the head."
_PUBLISHED, _SIZE = "timm:resnet18.a1_in1k", 64


def plan(runner: Runner) -> dict[Any, TrainingRun]:
    """The runs to train. Below the paper's scale there are none, since a frozen network is used."""
    if not (runner.find("CIFAR-100") and runner.at_paper_scale):
        return {}
    images = runner.images("CIFAR-100", None, split="train")
    return {
        parts: TrainingRun(
            "CIFAR-100-dm-paper" + f"-{parts}" * (parts != 384),  # Table 1 has the usual one.
            images,
            "resnet18",
            1_000,
            {"recipe": "dm-paper", "dim": parts, "image_size": 32},
        )
        for parts in _PRINTED
    }


def _on_refined_heads(runner: Runner) -> dict[int, dict[str, float]]:
    """Scores by `refine`'s steps, with the views and the whitening shared among the heads."""
    train, test = (
        runner.images("CIFAR-100", runner.scale.most_to_probe, split=s) for s in ("train", "test")
    )
    if runner.scale.name == "smoke":  # It needs no download.
        frozen = load_encoder(
            runner.train(TrainingRun("CIFAR-100-frozen", train, "convnet", 0, {}))
        )
    else:
        frozen = load_encoder(_PUBLISHED, image_size=_SIZE, resize="crop")
    reader = StageReader(frozen, Settings(seed=runner.seed, device=runner.device))
    folder = runner.out / "runs" / f"{runner.scale.name}-CIFAR-100-views-seed{runner.seed}"
    views = reader.views(reader.plain.prepare(train), "natural", folder)
    unseen = reader.plain.collect(reader.plain.prepare(test))["embeddings"]
    closed_form, scores = fit_whitening(views, reader.widths), {}
    for parts in _PRINTED:
        head = HeadSettings(distribution_matching(), parts)
        refiner, _ = build_refiner(*closed_form, views, reader.widths[0], head, runner.seed)
        sides = (
            {
                "embeddings": refiner.applied(stages)[:, -parts:],
                "labels": images.labels,
                "class_names": images.class_names,
            }
            for stages, images in ((views[:, 0], train), (unseen, test))
        )
        scores[parts] = runner.probe_embeddings(*sides)
    return scores


def _scores(runner: Runner, runs: dict[Any, TrainingRun]) -> dict[int, dict[str, float]]:
    if "CIFAR-100" in runner.found and not runner.at_paper_scale:
        return _on_refined_heads(runner)
    return {k: runner.probe_encoder(runner.train(each), "CIFAR-100") for k, each in runs.items()}


def run(runner: Runner, runs: dict[Any, TrainingRun]) -> Outcome:
    scores = _scores(runner, runs)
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
            *(
                with_paper(scores.get(parts, {}).get(kind), paper)
                for kind, paper in printed.items()
            ),
        ]
        for parts, printed in _PRINTED.items()
    ]
    rises = [
        scores[more][kind] > scores[fewer][kind]
        for fewer, more in pairwise(list(scores)[:4])
        for kind in ("linear", "knn")
    ]
    claim = Claim.checked(
        "Accuracy rises with K′ up to 384",
        all(rises) if rises else None,
        f"it rose in {sum(rises)} of {len(rises)} comparisons of successive K′, over both probes",
    )
    protocol = [f"{_MEANING} Training starts from random weights."]
    if not runner.at_paper_scale:
        start = (
            "a briefly trained convnet"
            if runner.scale.name == "smoke"
            else f"{_PUBLISHED} at {_SIZE} px"
        )
        protocol = [
            f"{_MEANING} At this scale DM trains only the head that `refine` adds, by optimal "
            f"transport, on {start}, which stays frozen. The probes use the head's K′ outputs."
        ]
    return Outcome(Table(["K′", "linear", "knn"], lines), rows, [claim], protocol)
