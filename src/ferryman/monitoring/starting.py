"""Make a monitor's folder, whole or not at all."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from ferryman.core.atomic import atomic_folder
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.data.checks import check_varied
from ferryman.data.origin import images_if_any
from ferryman.data.sources import Opened
from ferryman.data.thumbnails import thumbnails
from ferryman.drift.appearance import Appearance
from ferryman.drift.causes import NO_PIXELS
from ferryman.drift.highlights import typical
from ferryman.drift.reference import Reference
from ferryman.embedding.network import NetworkSpec
from ferryman.models.predictors import Predictor, classifier_name
from ferryman.monitoring.description import Description
from ferryman.monitoring.fitting import fit_gauge
from ferryman.monitoring.folder import OWN_NAMES, Monitor, save_monitor
from ferryman.monitoring.history import create_history
from ferryman.monitoring.kept_networks import check_copy, keep_networks

_TRIED = 16


def start_monitor(
    opened: Opened,
    predictor: Predictor,
    model: NetworkSpec | None,
    has_encoder: bool,
    tolerance: float,
    out: Path,
    settings: Settings,
) -> Monitor:
    """The reference is read by the stored networks, exactly as each batch will be."""
    few = opened.take(sample_rows(len(opened), _TRIED, settings.seed))
    (tried,) = predictor.scored(few)
    with atomic_folder(out, OWN_NAMES) as folder:
        networks = keep_networks(predictor, model, has_encoder, tried, folder)
        check_copy(tried, networks.scored(folder, few, settings), predictor.name or "The encoder")
        data = networks.scored(folder, opened, settings)
        check_varied(data)
        kind = "model" if model else "nearest-mean" if data.logits is None else "logits"
        reference = Reference(
            data, uses_logits=kind != "nearest-mean", seed=settings.seed, record=predictor.record
        )
        reference.warn_of_flaws()
        if predictor.name:
            reference.warn_if_misread(predictor.name)
        gauge, names = fit_gauge(reference)
        side, appearance = reference.source, None
        if images := images_if_any(opened, data.ids, NO_PIXELS):
            appearance = Appearance.of(images, np.searchsorted(side.classes, side.labels))
        name, size = classifier_name(kind, predictor), predictor.image_size(data)
        description = Description(kind, name, data.name, len(data), names, size, tolerance)
        monitor = Monitor(folder, description, networks, gauge, appearance)
        save_monitor(monitor)
        create_history(folder, thumbnails(images, typical(side, data.ids)))
    return replace(monitor, folder=out)
