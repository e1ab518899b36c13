"""The shift paper's Figure 1: accuracy against class-mean shift on corrupted CIFAR-10."""

from dataclasses import asdict, dataclass
from typing import Any

from ferryman.core.results import Table, number
from ferryman.core.warnings import warn
from ferryman.experiments.runner import Claim, Outcome, Runner, TrainingRun
from ferryman.report.plots import draw_shift_plot
from ferryman.workflows.sweep import sweep

_CLEAR_CORRELATION = -0.5


@dataclass(frozen=True)
class Panel:
    """One panel of the figure. `shift` names the field of the sweep that it plots."""

    name: str
    method: str
    shift: str
    means: str
    protocol: str

    def plan(self, runner: Runner) -> dict[Any, TrainingRun]:
        if not runner.find("CIFAR-10"):
            return {}
        runner.find("CIFAR-10-C", "the corruptions are generated, three of them only approximately")
        images = runner.images("CIFAR-10", runner.scale.most_to_train, split="train")
        options = {"recipe": self.method, "image_size": 32}
        name = f"CIFAR-10-{self.method}" + "-resnet34" * runner.at_paper_scale
        return {"run": TrainingRun(name, images, "resnet34", 1_000, options)}

    def run(self, runner: Runner, runs: dict[Any, TrainingRun]) -> Outcome:
        claim = f"Accuracy falls as the class-mean shift grows, with {self.means}"
        header = ["figure", "ours", "paper"]
        if not runs:
            return Outcome(Table(header, []), [], [Claim.checked(claim, None, "no data")], [])
        published, most = runner.found.get("CIFAR-10-C"), runner.scale.most_to_corrupt
        result = sweep(
            runner.images("CIFAR-10", runner.scale.most_to_probe, split="train"),
            published or runner.images("CIFAR-10", most, split="test"),
            encoder=runner.train(runs["run"]),
            severities=[1, 5] if runner.scale.name == "smoke" else None,
            limit=most if published else None,
            seed=runner.seed,
            device=runner.device,
        )
        warn(*result.warnings)
        correlation = getattr(result, self.shift.replace("mean_shift", "rank_correlation"))
        figure = runner.out / f"{self.name}.png"
        title = f"{self.means.capitalize()}: rank correlation {number(correlation)}"
        draw_shift_plot(result.series(self.shift), title, figure)
        accuracies = [point.accuracy for point in result.points]
        lines = [
            ["rank correlation", number(correlation), "a falling curve, with no number given"],
            ["accuracy", f"{100 * min(accuracies):.1f} to {100 * max(accuracies):.1f}", ""],
        ]
        held = None if correlation is None else correlation <= _CLEAR_CORRELATION
        protocol = [
            self.protocol,
            "Each image is classified by the nearest class mean of the source, with embeddings "
            "scaled to length 1. The claim counts as held if the rank correlation is "
            f"{_CLEAR_CORRELATION} or lower.",
        ]
        checked = Claim.checked(claim, held, f"the rank correlation is {number(correlation)}")
        return Outcome(
            Table(header, lines), list(map(asdict, result.points)), [checked], protocol, figure
        )


KNOWN = Panel(
    "shift-figure-1a",
    "logistic",
    "mean_shift",
    "known class means",
    "The paper does not name its loss here, so we use its logistic loss with k negatives.",
)
CLUSTERED = Panel(
    "shift-figure-1b",
    "simclr",
    "latent_mean_shift",
    "clustered means",
    "The source and the target are each split into ten k-means clusters, which are matched by "
    "their means with the Hungarian method.",
)
