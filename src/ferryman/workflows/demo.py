"""`demo`: pretraining, probing and an audit on scikit-learn's digits, with no download."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ferryman.core.formats import read_versioned_json
from ferryman.core.options import Option, PathLike
from ferryman.core.outputs import claim_folder
from ferryman.core.results import Result, Table, percent
from ferryman.core.settings import Device, Quiet, Seed
from ferryman.core.warnings import warn
from ferryman.workflows import options as o
from ferryman.workflows.audit import AuditResult, audit
from ferryman.workflows.pretrain import PretrainResult, pretrain
from ferryman.workflows.probe import ProbeResult, probe
from ferryman.workflows.verb import verb

if TYPE_CHECKING:
    from ferryman.data.images import ImageSet


@dataclass
class DemoResult(Result):
    """What `demo` did.

    Attributes
    ----------
    pretrain, probe, audit
        The result of each of these three steps.
    """

    pretrain: PretrainResult
    probe: ProbeResult
    audit: AuditResult

    def summary(self) -> list[str | Table]:
        shifted = self.audit.targets[0]
        return [
            "1. Train an encoder on images of digits, without their labels.",
            *self.pretrain.summary(),
            "",
            "2. Test simple classifiers on that encoder, with five labels per class.",
            *self.probe.summary(),
            "",
            "3. Audit how well a classifier works on other digits, which are tilted and faded.",
            *self.audit.summary(),
            "",
            "Without the target's labels, the audit estimated an accuracy of "
            f"{percent(shifted.label_free_estimate.accuracy)}. "
            f"Measured with the labels, it is {percent(shifted.accuracy)}.",
        ]


@verb("--out ferryman-demo")
def demo(
    *,
    out: Annotated[
        PathLike, o.path_option("The folder for the trained encoder and the report.", "DIR")
    ] = "ferryman-demo",
    steps: Annotated[int, Option("The number of training steps.", "N", least=0)] = 400,
    overwrite: o.Overwrite = False,
    seed: Seed = 0,
    device: Device = None,
    quiet: Quiet = False,
) -> DemoResult:
    """Try Ferryman on handwritten digits, in about a minute.

    The demo trains an encoder without labels, tests classifiers that use five labels per class,
    and audits how well a classifier works on tilted and faded digits. Nothing is downloaded.

    Returns
    -------
    DemoResult
        The result of each of the three steps.

    Examples
    --------
    >>> ferryman.demo(steps=2).audit.targets[0].name
    'shifted digits'
    """
    from ferryman.data.digits import digit_sets
    from ferryman.report.audit_page import AUDIT_FILES

    folder = Path(out)
    claim_folder(folder, AUDIT_FILES, overwrite)
    source, held_out, target = digit_sets(seed)
    _claim_run(folder / "run", source, overwrite)
    run = pretrain(
        source,
        out=folder / "run",
        arch="smallnet",
        views="upright",
        steps=steps,
        batch_size=64,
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
    found = audit(
        source, target, encoder=run.out, out=folder, overwrite=overwrite, seed=seed, device=device
    )
    warn(*run.warnings, *probes.warnings, *found.warnings)
    return DemoResult(run, probes, found)


def _claim_run(run: Path, digits: "ImageSet", overwrite: bool) -> None:
    """Refuse to replace a run on any images but the digits, since that is the user's own."""
    from ferryman.training.checkpoints import load_checkpoint
    from ferryman.training.run_folder import RUN_FILES

    @cache
    def is_on_digits() -> bool:
        earlier = load_checkpoint(run)  # It is written before the encoder is.
        data = (earlier.plan if earlier else read_versioned_json(run / "encoder.json"))["data"]
        return (data["name"], data["n"]) == (digits.name, len(digits))

    names = [*RUN_FILES, *(each.name for each in run.glob("checkpoint-*.safetensors"))]
    claim_folder(run, dict.fromkeys(names, lambda _: is_on_digits()), overwrite)
