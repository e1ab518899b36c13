"""SHIFT's Figure 1: accuracy against mean shift over 75 corruptions of CIFAR-10."""

from dataclasses import asdict, dataclass
from typing import Any

from ferryman.core.results import Table, number
from ferryman.core.warnings import warn
from ferryman.experiments.lab import Claim, Lab, Outcome, Training
from ferryman.report.shift_plot import draw_shift_plot
from ferryman.workflows.sweep import sweep

_CLEAR_CORRELATION = -0.5


@dataclass(frozen=True)
class Panel:
    name: str
    method: str
    shift: str
    means: str
    choice: str

    def plan(self, lab: Lab) -> dict[Any, Training]:
        if not lab.find("CIFAR-10"):
            return {}
        lab.find("CIFAR-10-C", "the corruptions are generated, three of them only approximately")
        images = lab.images("CIFAR-10", lab.scale.most_to_train, split="train")
        options = {"recipe": self.method, "image_size": 32}
        name = f"CIFAR-10-{self.method}" + "-resnet34" * lab.at_paper_scale
        return {"run": Training(name, images, "resnet34", 1_000, options)}

    def run(self, lab: Lab, trainings: dict[Any, Training]) -> Outcome:
        claim = f"Accuracy falls as mean shift grows, with {self.means}"
        header = ["figure", "ours", "paper"]
        if not trainings:
            return Outcome(Table(header, []), [], [Claim.judged(claim, None, "no data")], [])
        published, most = lab.found.get("CIFAR-10-C"), lab.scale.most_to_corrupt
        result = sweep(
            lab.images("CIFAR-10", lab.scale.most_to_probe, split="train"),
            published or lab.images("CIFAR-10", most, split="test"),
            encoder=lab.train(trainings["run"]),
            severities=[1, 5] if lab.scale.name == "smoke" else None,
            limit=most if published else None,
            seed=lab.seed,
            device=lab.device,
        )
        warn(*result.warnings)
        correlation = getattr(result, self.shift.replace("mean_shift", "rank_correlation"))
        figure = lab.out / f"{self.name}.png"
        title = f"{self.means.capitalize()}: rank correlation {number(correlation)}"
        draw_shift_plot(result.series(self.shift), title, figure)
        accuracies = [point.accuracy for point in result.points]
        lines = [
            ["rank correlation", number(correlation), "a falling curve, with no number given"],
            ["accuracy", f"{100 * min(accuracies):.1f} to {100 * max(accuracies):.1f}", ""],
        ]
        held = None if correlation is None else correlation <= _CLEAR_CORRELATION
        protocol = [
            self.choice,
            "Accuracy is that of the nearest labelled source mean, on unit embeddings. The claim "
            f"counts as held at a rank correlation of {_CLEAR_CORRELATION} or below.",
        ]
        judged = Claim.judged(claim, held, f"the rank correlation is {number(correlation)}")
        return Outcome(
            Table(header, lines), list(map(asdict, result.points)), [judged], protocol, figure
        )


KNOWN = Panel(
    "shift-figure-1a",
    "logistic",
    "mean_shift",
    "known class means",
    "The paper names no contrastive loss here. We use its own k-negative logistic loss.",
)
CLUSTERED = Panel(
    "shift-figure-1b",
    "simclr",
    "latent_mean_shift",
    "clustered means",
    "Each side gets ten K-means clusters, which the Hungarian method matches by their means.",
)
