"""What every experiment needs: its data sets, a scale, and encoders that are trained only once."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ferryman.core.results import Table
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.workflows.embed import embed
from ferryman.workflows.load_images import load_images
from ferryman.workflows.pretrain import pretrain
from ferryman.workflows.probe import probe

# The names that a set goes by in the data folder, and where it is published.
_SETS = {
    "CIFAR-10": (
        ("cifar10", "cifar-10-batches-py", "cifar-10-batches-bin", "cifar-10-python.tar.gz"),
        "https://www.cs.toronto.edu/~kriz/cifar.html",
    ),
    "CIFAR-100": (
        ("cifar100", "cifar-100-python", "cifar-100-binary", "cifar-100-python.tar.gz"),
        "https://www.cs.toronto.edu/~kriz/cifar.html",
    ),
    "STL-10": (
        ("stl10", "stl10_binary", "stl10_binary.tar.gz"),
        "https://cs.stanford.edu/~acoates/stl10/",
    ),
    "CIFAR-10-C": (
        ("CIFAR-10-C", "cifar10-c", "CIFAR-10-C.tar"),
        "https://zenodo.org/records/2535967",
    ),
    "PACS": (
        ("pacs", "PACS", "kfold", "PACS.zip"),
        "https://github.com/facebookresearch/DomainBed",
    ),
}


@dataclass(frozen=True)
class Scale:
    """How large an experiment is. The `most_` fields are numbers of images.

    Below `paper`, every network is `convnet`, and `steps` replaces the epochs.
    """

    name: str
    steps: int | None = None
    batch_size: int | None = None
    most_to_train: int | None = None
    most_to_probe: int | None = None
    most_to_corrupt: int | None = None
    draws: int = 100


SCALES = {
    "smoke": Scale("smoke", 2, 16, 200, 200, 30, draws=2),
    "cpu": Scale("cpu", 200, 256, None, 5_000, 500, draws=21),
    "paper": Scale("paper"),
}


@dataclass(frozen=True)
class TrainingRun:
    """One pretraining run of a paper. `name` is its folder, which experiments may share."""

    name: str
    images: ImageSet
    arch: str
    epochs: int
    options: dict[str, Any]


@dataclass(frozen=True)
class Claim:
    """A claim of a paper. At this scale, its `outcome` is `held`, `failed` or `not tested`."""

    claim: str
    outcome: str
    evidence: str

    @classmethod
    def checked(cls, claim: str, held: bool | None, evidence: str) -> "Claim":
        return cls(claim, {True: "held", False: "failed", None: "not tested"}[held], evidence)


@dataclass
class Outcome:
    """What an experiment's `run` returns."""

    table: Table
    rows: list[dict[str, Any]]
    claims: list[Claim]
    protocol: list[str]  # What was chosen where the paper is silent.
    figure: Path | None = None


@dataclass
class Runner:
    """Finds the data sets, and trains and probes encoders, at one scale."""

    data: Path
    out: Path
    scale: Scale
    seed: int
    device: str | None
    devices: int
    found: dict[str, Path] = field(default_factory=dict)

    @property
    def at_paper_scale(self) -> bool:
        return self.scale.name == "paper"

    def find(self, name: str, instead: str = "it is left out") -> Path | None:
        """The path of a data set, or None with a warning that says what happens `instead`."""
        spellings, home = _SETS[name]
        for spelling in spellings:
            if (path := self.data / spelling).exists():
                return self.found.setdefault(name, path)
        warn(
            f"{name} is not in {self.data}, so {instead}. Download it from {home} and save it "
            f"as {self.data / spellings[0]}."
        )
        return None

    def images(self, name: str, limit: int | None, **choice: Any) -> ImageSet:
        return load_images(self.found[name], limit=limit, seed=self.seed, **choice)

    def settings(self, training: TrainingRun) -> dict[str, Any]:
        """The options of `pretrain` for this run, at this scale."""
        if self.at_paper_scale:
            return {"arch": training.arch, "epochs": training.epochs} | training.options
        small = {"arch": "convnet", "steps": self.scale.steps, "batch_size": self.scale.batch_size}
        return small | training.options

    def views(self, training: TrainingRun) -> int:
        """The number of augmented views that the run trains on."""
        settings = self.settings(training)
        if "epochs" in settings:
            return 2 * settings["epochs"] * len(training.images)
        return 2 * settings["steps"] * settings["batch_size"]

    def train(self, training: TrainingRun) -> Path:
        """Train or resume the run, and return its folder."""
        folder = self.out / "runs" / f"{self.scale.name}-{training.name}-seed{self.seed}"
        common: dict[str, Any] = {"seed": self.seed, "device": self.device, "devices": self.devices}
        result = pretrain(
            training.images, out=folder, resume=True, **common | self.settings(training)
        )
        warn(*result.warnings)
        return folder

    def probe_encoder(self, encoder: Path, name: str) -> dict[str, float]:
        """The accuracy of the linear and k-NN probes on the test split of a data set."""
        train, test = (
            embed(
                self.images(name, self.scale.most_to_probe, split=split),
                encoder=encoder,
                device=self.device,
            )
            for split in ("train", "test")
        )
        return self.probe_embeddings(train, test)

    def probe_embeddings(self, train: Any, test: Any) -> dict[str, float]:
        results = probe(train, test, probes="linear,knn", seed=self.seed).results
        return {probe_name: score.accuracy for probe_name, score in results.items()}


def with_paper(ours: float | None, theirs: float | None) -> str:
    """A table cell: our accuracy (given as a fraction), and the paper's percentage in brackets."""
    shown = "n/a" if ours is None else f"{100 * ours:.1f}"
    return shown if theirs is None else f"{shown} ({theirs:.1f})"
