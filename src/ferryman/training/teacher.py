"""A teacher's embeddings of the images, which are computed once and kept in the run folder."""

from pathlib import Path
from typing import Any

import numpy as np

from ferryman.core.atomic import atomic_path
from ferryman.core.errors import FerrymanError, cause_of
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.data.images import ImageSet
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference
from ferryman.embedding.loading import resolve
from ferryman.embedding.network import NetworkSpec, Role
from ferryman.embedding.store import DiskStore, job_of
from ferryman.stats.vectors import normalised, row_blocks
from ferryman.training.plan import PretrainPlan
from ferryman.training.recipe import TeacherSettings
from ferryman.training.refining.views import view_settings
from ferryman.training.run_folder import TARGETS_FILE, VIEWS_FOLDER

_MOST_ROWS_FOR_AXES = 20_000


class Teacher:
    """A network to distil. Unless `views` is given, it uses the views that it was trained with."""

    def __init__(
        self,
        given: Any,
        recipe: TeacherSettings,
        views: str | None,
        settings: Settings,
        channels: int,
    ) -> None:
        options = {"image_size": recipe.image_size, "resize": settings.resize}
        network = resolve(NetworkSpec.of(given, **options, channels=channels), Role.ENCODER)
        self._origin = network.encoder.origin if isinstance(network, EncoderNetwork) else None
        self.views = views = views or (self._origin or {}).get("views") or "natural"
        size = network.resize.size if isinstance(network.resize, NetworkInput) else None
        # A transform of the user's own can only be shown the plain image.
        self._count = recipe.views if size else 1
        self._inference = Inference(network, settings, views=view_settings(views, size or 32))
        self._job = views, self._count, settings.seed

    def describe(self, name: str) -> dict[str, Any]:
        meta = self._inference.meta
        return {
            "name": name,
            "fingerprint": meta["fingerprint"],
            "image_size": meta.get("image_size"),
            "views": self._count,
            "origin": self._origin,
        }

    def embeddings(self, images: ImageSet, run: Path) -> np.ndarray:
        """(N, width): the mean over each image's views. An interrupted call is resumed."""
        inference, name = self._inference, self._inference.network.name
        prepared = inference.prepare(images)
        if len(prepared.images) != len(images):
            raise FerrymanError(f"{images.name} changed while it was being read. Start again.")
        job = job_of(prepared.fingerprint, inference.meta, *self._job, *images.ids)
        store = DiskStore(len(images), run / VIEWS_FOLDER, job)
        random_views = self._count if self._count > 1 else 0
        try:
            for batch in inference.batches(prepared, random_views, store.done):
                if "embeddings" not in batch:
                    raise FerrymanError(f"--teacher {name} gives no embeddings. Pass an encoder.")
                means = batch["views"].mean(axis=1) if random_views else batch["embeddings"]
                if not np.isfinite(means).all():
                    raise FerrymanError(
                        f"--teacher {name} returns NaN or infinity. Check its weights."
                    )
                store.add({"means": means})
        finally:
            store.save()
        if not np.ptp(store.arrays["means"], axis=0).any():
            raise FerrymanError(
                f"--teacher {name} gives the same embedding for all images in {images.name}. "
                "Check the teacher and the images."
            )
        return store.arrays["means"]


def as_targets(embeddings: np.ndarray, width: int) -> np.ndarray:
    """Centred unit vectors on the leading principal axes, with zeros if there are too few."""
    sample = embeddings[sample_rows(len(embeddings), _MOST_ROWS_FOR_AXES, seed=0)].astype(float)
    centre = sample.mean(axis=0)
    sample -= centre
    axes = np.linalg.eigh(sample.T @ sample)[1][:, ::-1][:, :width]
    targets = np.zeros((len(embeddings), width), np.float16)
    for block in row_blocks(*embeddings.shape):
        targets[block, : axes.shape[1]] = normalised((embeddings[block] - centre) @ axes)
    return targets


def save_targets(targets: np.ndarray, run: Path) -> None:
    with atomic_path(run / TARGETS_FILE) as partial:
        np.save(partial, targets)


def load_targets(plan: PretrainPlan, run: Path) -> np.ndarray:
    try:
        targets = np.load(run / TARGETS_FILE)
        if targets.shape != (plan.data["n"], plan.recipe.target_width):
            raise ValueError("it belongs to another run")
    except (OSError, ValueError, EOFError) as error:
        raise FerrymanError(
            f"{run / TARGETS_FILE}, which holds the teacher's embeddings, cannot be read "
            f"({cause_of(error)}). Restore it, or start a new run with --init {run} and --teacher."
        ) from error
    return targets
