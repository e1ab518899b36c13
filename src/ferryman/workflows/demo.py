"""`demo`: the whole job on scikit-learn's digits, with no download."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

from ferryman.core.atomic import check_writable
from ferryman.core.results import Result, Table, percent
from ferryman.data.images import ImageSet
from ferryman.workflows.audit import AuditResult, audit
from ferryman.workflows.load_images import load_images
from ferryman.workflows.pretrain import PretrainResult, pretrain
from ferryman.workflows.probe import ProbeResult, probe
from ferryman.workflows.support.inputs import PathLike
from ferryman.workflows.support.verb import verb

_SOURCE_IMAGES = 1_100
# Spreading the backbone's own features scatters classes this simple, which five labels then miss.
ON_THE_HEAD = {"objective": {"on_features": False}, "head": {"hidden": [512]}}


@dataclass
class DemoResult(Result):
    pretrain: PretrainResult
    probe: ProbeResult
    audit: AuditResult

    def summary(self) -> list[str | Table]:
        shifted = self.audit.targets[0]
        return [
            "1. Pretrain, without labels.",
            *self.pretrain.summary(),
            "",
            "2. Probe, with five labels a class.",
            *self.probe.summary(),
            "",
            "3. Audit other digits, tilted and faded.",
            *self.audit.summary(),
            "",
            f"Without the target's labels the audit expected "
            f"{percent(shifted.label_free_estimate.accuracy)}. "
            f"They show {percent(shifted.accuracy)}.",
        ]


def digit_sets(seed: int) -> tuple[ImageSet, ImageSet, ImageSet]:
    """The source, other digits, and those tilted and faded."""
    digits = load_digits()
    pixels = ndimage.zoom(digits.images / 16, (1, 2, 2), order=1)
    known, other = np.split(np.random.default_rng(seed).permutation(len(pixels)), [_SOURCE_IMAGES])
    shifted = 0.1 + 0.7 * ndimage.rotate(pixels[other], 18, axes=(1, 2), reshape=False, order=1)

    def named(name: str, images: np.ndarray, rows: np.ndarray) -> ImageSet:
        return replace(load_images((images, digits.target[rows])), name=name)

    return (
        named("digits", pixels[known], known),
        named("other digits", pixels[other], other),
        named("shifted digits", shifted, other),
    )


@verb
def demo(
    *,
    out: PathLike = "ferryman-demo",
    steps: int = 400,
    seed: int = 0,
    device: str | None = None,
    quiet: bool = False,
) -> DemoResult:
    """Pretrain on digits, probe the encoder and audit a shifted copy. All of it goes into `out`."""
    folder = Path(out)
    check_writable(folder, folder=True)
    source, held_out, target = digit_sets(seed)
    run = pretrain(
        source,
        out=folder / "run",
        arch="convnet",
        views="upright",
        recipe=ON_THE_HEAD,
        steps=steps,
        batch_size=128,
        overwrite=True,
        seed=seed,
        device=device,
    )
    probes = probe(
        source,
        held_out,
        encoder=run.out,
        probes="nearest-mean,linear",
        shots=5,
        draws=10,
        seed=seed,
        device=device,
    )
    found = audit(source, target, encoder=run.out, out=folder, seed=seed, device=device)
    return DemoResult(run, probes, found, warnings=run.warnings + probes.warnings + found.warnings)
