"""The shift paper's Table 1: supervised and unsupervised encoders on the domains of PACS."""

from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.results import Table
from ferryman.data.checks import unit_length
from ferryman.data.classes import classes_of, on_classes
from ferryman.data.images import ImageSet
from ferryman.experiments.runner import Claim, Outcome, Runner, TrainingRun, with_paper
from ferryman.theory.geometry import class_shifts
from ferryman.theory.points import LabelledPoints
from ferryman.workflows.embed import embed
from ferryman.workflows.probe import probe

_ENCODERS = {"supervised": "supervised", "unsupervised": "logistic"}
_CLASSIFIERS = {"TR": ("linear", None), "μ": ("mean", None), "μ-5": ("mean", 5)}
_COLUMNS = [(encoder, classifier) for encoder in _ENCODERS for classifier in _CLASSIFIERS]
_PRINTED_SHIFT = {"photo": 3.43, "art_painting": 4.65, "cartoon": 5.50, "sketch": 7.72}
_PRINTED = {
    ("photo", 2): (83.1, 79.3, 78.4, 81.5, 79.0, 77.2),
    ("photo", 7): (55.5, 50.4, 49.2, 31.3, 45.8, 30.8),
    ("art_painting", 2): (78.2, 76.7, 76.2, 76.6, 75.8, 74.9),
    ("art_painting", 7): (37.3, 35.1, 27.8, 25.1, 24.4, 23.6),
    ("cartoon", 2): (74.4, 74.2, 73.9, 72.5, 72.2, 71.7),
    ("cartoon", 7): (35.1, 34.4, 33.6, 50.0, 45.3, 36.7),
    ("sketch", 2): (69.9, 69.7, 68.6, 66.4, 65.9, 65.4),
    ("sketch", 7): (30.3, 30.7, 28.8, 26.0, 24.4, 26.1),
}
_CLOSE = 0.05
_COMPARISONS = (
    ("unsupervised", "supervised", "The unsupervised encoder comes close to the supervised one"),
    ("μ", "TR", "The mean classifier (μ) comes close to a trained linear one (TR)"),
    ("μ-5", "μ", "Means from five labels per class (μ-5) come close to those from all (μ)"),
)
_PROTOCOL = [
    "The paper does not say what its encoders were trained on. Ours start from random weights and "
    "train on half of `photo`, with cross-entropy or with the paper's logistic loss.",
    "In each domain the classifiers are fitted on one half and scored on the other, with "
    "embeddings scaled to length 1.",
    "TR is a trained linear classifier (our linear probe), μ classifies by the class means, and "
    "μ-5 does so with five labels per class. AVG-k is the mean accuracy over tasks of k classes.",
    "The shift is the unsupervised encoder's class-mean shift from its training images to the "
    "scored half. The paper's is in other units, so only the order of the domains is comparable.",
    f"A result comes close to another if it is at most {100 * _CLOSE:.0f} points lower on average.",
]


def plan(runner: Runner) -> dict[Any, TrainingRun]:
    if not runner.find("PACS"):
        return {}
    images, size = _halves(runner, "photo")[0], 224 if runner.at_paper_scale else 32
    return {
        encoder: TrainingRun(
            f"PACS-{method}", images, "resnet50", 500, {"recipe": method, "image_size": size}
        )
        for encoder, method in _ENCODERS.items()
    }


def run(runner: Runner, runs: dict[Any, TrainingRun]) -> Outcome:
    scores: dict[tuple[str, int, str, str], float] = {}
    shifts: dict[str, float] = {}
    for encoder, training in runs.items():
        folder = runner.train(training)
        source = _embedded(runner, training.images, folder)
        for domain in _PRINTED_SHIFT:
            train, test = (_embedded(runner, half, folder) for half in _halves(runner, domain))
            shifts[domain] = _mean_shift(source, test)  # The unsupervised encoder comes last.
            for ways in (2, 7):
                for classifier, (name, shots) in _CLASSIFIERS.items():
                    task = {
                        "shots": shots,
                        "ways": 2 if ways == 2 else None,
                        "draws": runner.scale.draws,
                    }
                    result = probe(train, test, probes=name, seed=runner.seed, **task)  # type: ignore[arg-type]
                    scores[domain, ways, encoder, classifier] = result.results[name].accuracy
    rows, lines = [], []
    for (domain, ways), printed in _PRINTED.items():
        line = [domain, f"AVG-{ways}"]
        for column, paper in zip(_COLUMNS, printed, strict=True):
            ours = scores.get((domain, ways, *column))
            line.append(with_paper(ours, paper))
            row = {"domain": domain, "ways": ways, "encoder": column[0], "classifier": column[1]}
            rows.append(row | {"accuracy": ours, "paper": paper / 100, "shift": shifts.get(domain)})
        shift = f"{shifts[domain]:.3f}" if shifts else "n/a"
        lines.append([*line, f"{shift} ({_PRINTED_SHIFT[domain]:.2f})" if ways == 2 else ""])
    header = ["domain", "task", *map(" ".join, _COLUMNS), "shift"]
    return Outcome(Table(header, lines), rows, _claims(scores, shifts), _PROTOCOL)


def _halves(runner: Runner, domain: str) -> list[ImageSet]:
    images = runner.images("PACS", runner.scale.most_to_train, domain=domain)
    order = np.random.default_rng(runner.seed).permutation(len(images))
    return [images.take(np.sort(half)) for half in np.array_split(order, 2)]


def _embedded(runner: Runner, images: ImageSet, encoder: Path) -> Embeddings:
    return unit_length(embed(images, encoder=encoder, device=runner.device).data)


def _mean_shift(source: Embeddings, target: Embeddings) -> float:
    names = classes_of(source, target)
    sets = [
        LabelledPoints(d.embeddings, on_classes(d, names).labels, len(names))
        for d in (source, target)
    ]
    return float(np.nanmean(class_shifts(*sets)))


def _claims(
    scores: dict[tuple[str, int, str, str], float], shifts: dict[str, float]
) -> list[Claim]:
    order = sorted(shifts, key=shifts.__getitem__)
    claims = [
        Claim.checked(
            f"From the least shift to the most, the domains are {', '.join(_PRINTED_SHIFT)}",
            order == list(_PRINTED_SHIFT) if shifts else None,
            ", ".join(order) or "no data",
        )
    ]
    for lesser, greater, claim in _COMPARISONS:
        if not scores:
            claims.append(Claim.checked(claim, None, "no data"))
            continue
        means = [
            np.mean([v for key, v in scores.items() if name in key]) for name in (lesser, greater)
        ]
        gap = float(means[0] - means[1])
        claims.append(Claim.checked(claim, gap >= -_CLOSE, f"{100 * gap:+.1f} points on average"))
    return claims
