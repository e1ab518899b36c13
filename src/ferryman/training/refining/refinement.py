"""A whole refinement, from the images and a frozen encoder to the run folder."""

import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ferryman.classifiers.comparison import Comparison, compare
from ferryman.core.atomic import write_json
from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.core.formats import FORMAT, read_versioned_json
from ferryman.core.groups import AUTO, usable_codes
from ferryman.core.labels import present_classes
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.groups.finding import grouped
from ferryman.data.images import ImageSet
from ferryman.embedding.network import Network
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import output_width
from ferryman.encoders.stages import Staged
from ferryman.encoders.storage import check_storable, save_encoder
from ferryman.training import run_folder
from ferryman.training.plan import RefinePlan
from ferryman.training.refining.fitting import (
    HeadSettings,
    distribution_matching,
    learn_refiner,
)
from ferryman.training.refining.views import StageReader, choose_views, require_enough, sample_of

_FEWEST_FOR_A_HEAD = 500
_TIME_FRACTION_FOR_EMBEDDING = 0.8


@dataclass(frozen=True)
class Outcome:
    """The fields of `RefineResult`, which refinement.json stores once the run has finished."""

    init: str
    method: str
    views: str
    turn_accuracy: float | None
    n: int
    dim: int
    comparison: Comparison | None
    kept: str
    seconds: float

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Outcome":
        compared = stored["comparison"] and Comparison(**stored["comparison"])
        return replace(cls(**stored), comparison=compared)


def load_progress(run: Path) -> tuple[RefinePlan | None, Outcome | None]:
    """The plan of the folder's run if it has begun, and its outcome if it has finished."""
    file = run / run_folder.REFINEMENT_FILE
    stored = read_versioned_json(file) if file.exists() else {}
    return (
        RefinePlan.from_dict(stored["plan"]) if stored.get("plan") else None,
        Outcome.from_dict(stored["outcome"]) if stored.get("outcome") else None,
    )


def _save_progress(plan: RefinePlan, run: Path, outcome: Outcome | None = None) -> None:
    document = {"format": FORMAT, "plan": plan.to_dict(), "outcome": outcome and asdict(outcome)}
    write_json(run / run_folder.REFINEMENT_FILE, document)


def run_refinement(
    images: ImageSet,
    base: Encoder,
    init: str,
    plan: RefinePlan,
    settings: Settings,
    out: Path,
) -> Outcome:
    """Refine `base`, which is named `init`. Only the final comparison reads the labels."""
    began = time.monotonic()
    require_enough(images)
    base = unrefined(base)
    reader = StageReader(base, settings, images._composite.channels)
    check_storable(reader.encoder)
    sample = sample_of(images, plan.minutes is not None, settings.seed)
    prepared = reader.plain.prepare(sample)
    require_enough(prepared.images)
    turn_accuracy = reader.turn_accuracy(prepared.images)
    plan = replace(plan, views=choose_views(plan.views, turn_accuracy))
    _save_progress(plan, out)
    folder, plain = out / run_folder.VIEWS_FOLDER, None
    if plan.minutes is None:
        views, plain = reader.some_views(prepared, str(plan.views), folder)
    else:
        deadline = began + 60 * plan.minutes * _TIME_FRACTION_FOR_EMBEDDING
        views = reader.views(prepared, str(plan.views), folder, deadline)
    stages = views[:, 0] if plain is None else plain
    if not np.ptp(stages[:, : reader.widths[0]], axis=0).any():
        raise FerrymanError(
            f"All images in {images.name} have the same embedding. Check them and the encoder."
        )
    head = _head(plan, len(stages))
    refiner, log = learn_refiner(views, reader.widths, head, settings.seed, plain)
    used, comparison = prepared.images.take(np.arange(len(stages))), None
    if _can_compare(used):
        before, after = np.array(stages[:, : reader.widths[0]]), refiner.applied(stages)
        comparison = _compared(
            Embeddings(before, used.samples, name=used.name),
            after,
            plan.groups or AUTO,
            settings.seed,
        )
    helped = comparison is None or comparison.after >= comparison.before
    encoder = reader.encoder if helped else base
    if helped:
        encoder.set_refiner(refiner)
    else:
        encoder.set_channels(images._composite.channels)
    method, kept = "dm" if head else "whitening", "refined" if helped else "original"
    data = {"name": images.name, "n": len(used), "fingerprint": prepared.fingerprint}
    data = images._composite.written_into(data)
    encoder.origin = refined_origin(base, init, data, settings.seed, str(plan.views), method, kept)
    run_folder.clear(out)  # Only now, so that a failure leaves an earlier encoder as it was.
    save_encoder(encoder, out)
    for row in log:
        run_folder.append_metrics(out, row)
    outcome = Outcome(
        init,
        method,
        str(plan.views),
        turn_accuracy,
        len(stages),
        encoder.width,
        comparison,
        kept,
        time.monotonic() - began,
    )
    _save_progress(plan, out, outcome)
    return outcome


def refined_origin(
    base: Encoder, init: str, data: dict[str, Any], seed: int, views: str, learner: str, kept: str
) -> dict[str, Any]:
    """What encoder.json says about where a refined encoder came from."""
    return {
        "method": "refine",
        "init": init,
        "init_origin": base.origin,
        "data": data,
        "seed": seed,
        "views": views,
        "learner": learner,
        "kept": kept,
    }


def initial_name(network: Network) -> str:
    return network.spec.name if network.spec.text else f"{network.name}'s own"


def unrefined(encoder: Encoder) -> Encoder:
    """The network alone, without a head from pretraining or an earlier refinement."""
    backbone, dropped = encoder.backbone, ("head", "joined", "refiner", "stages", "bands")
    if encoder.refiner:
        warn(
            f"{encoder.name} has already been refined. The earlier refinement is discarded, and "
            "the original network is refined again."
        )
    backbone = backbone.network if isinstance(backbone, Staged) else backbone
    architecture = {k: v for k, v in encoder.architecture.items() if k not in dropped}
    width = output_width(backbone, encoder.name, encoder.preprocessing.image_size)
    plain = Encoder(backbone, width, encoder.preprocessing, architecture, encoder.origin)
    plain.name = encoder.name
    return plain


def _head(plan: RefinePlan, n: int) -> HeadSettings | None:
    if plan.method == "whitening":
        return None
    if n < _FEWEST_FOR_A_HEAD and not (plan.method or plan.matcher or plan.dim):
        warn(
            f"{n:,} images are too few to train a head on, so only whitening is used. "
            "Expect a smaller gain, and pass more unlabelled images if you have them."
        )
        return None
    head = HeadSettings(distribution_matching(plan.matcher or "transport"))
    return replace(head, dim=plan.dim or head.dim)


def _compared(before: Embeddings, after: np.ndarray, option: str, seed: int) -> Comparison | None:
    groups, known = grouped(before, option).samples.groups, before.samples.targets.known
    if (codes := usable_codes(groups, known)) is None and groups:
        warn(
            f"The labelled images form only {groups.take(known).grouping}, so the effect of "
            "refining is measured on those, and not on new groups."
        )
    if not (comparison := compare(before.embeddings, after, before.labels, seed, codes)):
        warn(
            "No class has two independent labelled images, so the effect of refining cannot be "
            "measured. Label more images."
        )
    return comparison


def _can_compare(images: ImageSet) -> bool:
    classes = present_classes(images.labels, images.class_names)
    if len(classes) == 1:
        warn(
            f"The labels contain only the class {classes[0]!r}, so the effect of refining cannot "
            "be measured. The refined encoder is kept. To measure it, label a second class."
        )
    return len(classes) > 1
