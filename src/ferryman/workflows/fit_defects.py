"""`fit --normal`: good parts, and any defects, to a detector."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from ferryman.data.groups.finding import check_groups
from ferryman.data.images import ImageSet
from ferryman.data.sources import Source
from ferryman.data.tables.templates import was_reviewed
from ferryman.embedding.embedder import Embedder
from ferryman.embedding.provenance import open_for
from ferryman.models.defects.fitting import DefectFitter, images_to_read
from ferryman.models.defects.patch_store import PatchStore
from ferryman.models.defects.targets import outcomes_of, with_normal_class
from ferryman.models.stored import save_model
from ferryman.workflows.fit_result import DefectFitResult


def fit_defects(
    source: Source,
    out: Path,
    embedder: Embedder,
    normal: str | None,
    false_alarms: float | None,
    groups: str,
) -> DefectFitResult:
    settings, source = embedder.settings, replace(source, needs_images=True, for_defects=True)
    (opened,) = open_for(settings, source, encoder=embedder.spec)
    images, normal = with_normal_class(cast(ImageSet, opened), normal, source.labels is not None)
    check_groups(groups, images.samples, images.name)
    outcomes = outcomes_of(images, normal, was_reviewed(source.labels))
    store = PatchStore.of(images_to_read(images, outcomes, false_alarms, settings.seed), embedder)
    fitter, images = DefectFitter(store, normal, groups, settings.seed), store.images
    labels = np.array([*images.class_names, None], object)[images.labels]
    found = fitter.calibrated(str(out), fitter.validated(labels), false_alarms)
    save_model(found.model, out, store.encoder)
    n_labelled, recall = int(images.samples.targets.known.sum()), found.detection.recall
    return DefectFitResult(
        *(
            out,
            found.model.method,
            found.model.classes,
            n_labelled,
            len(images) - n_labelled,
            0,
            {},
        ),
        interval={"low": recall.low, "high": recall.high} if recall else None,
        recall=found.recall_by_kind,
        suspects=found.suspects,
        groups=found.groups,
        task=found.model.task,
        detection=found.detection,
    )
