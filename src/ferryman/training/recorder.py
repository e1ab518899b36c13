"""What the main process records during a run: metrics, validation, warnings and checkpoints."""

import copy
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ferryman.core.errors import FerrymanError, RunFailedError, counted, missing_extra
from ferryman.core.labels import UNLABELLED
from ferryman.core.preprocessing import Preprocessing
from ferryman.core.progress import silenced
from ferryman.core.samples import sample_rows
from ferryman.core.settings import Settings
from ferryman.core.warnings import warn
from ferryman.data.images import ImageSet
from ferryman.data.pixels import load_pixels
from ferryman.data.resizing import NetworkInput
from ferryman.embedding.encoder_network import EncoderNetwork
from ferryman.embedding.inference import Inference, Prepared
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import describe, save_encoder
from ferryman.stats.neighbours import nearest, vote_fractions
from ferryman.stats.vectors import normalised
from ferryman.training.checkpoints import Checkpoint, save_checkpoint
from ferryman.training.run_folder import EVENTS_SUFFIX, append_metrics
from ferryman.training.step import Trainer

_SECONDS_BETWEEN_CHECKPOINTS = 120
_AT_START, _NOTABLE_FALL = "initial_knn_accuracy", 0.02
_LEAST_SPREAD = 0.05
_LEAST_RANK = 1.5
_MOST_VALIDATION_IMAGES = 5_000
_NEIGHBOURS = 5


def tensorboard_writer() -> Callable[[Path, int], Any]:
    """A function that opens a writer, given the run folder and the next step."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise missing_extra("--tensorboard", "tensorboard") from error
    return lambda folder, step: SummaryWriter(
        folder / "tensorboard", purge_step=step, filename_suffix=EVENTS_SUFFIX
    )


class Recorder:
    """Writes a run's log and checkpoints. `latest` is the last one written or resumed from."""

    def __init__(
        self,
        folder: Path,
        latest: Checkpoint,
        checkpoint_every: int | None,
        validate: Callable[[Encoder], float] | None = None,
        board: Any = None,
    ) -> None:
        self.folder, self.latest = folder, latest
        self._has_collapsed = self._has_fallen = False
        self._checkpoint_every, self._validate, self._board = checkpoint_every, validate, board
        self._saved_at = time.monotonic()

    def log(self, trainer: Trainer, row: dict[str, Any], milestone: bool) -> None:
        terms = trainer.objective.terms | trainer.objective.diagnose(trainer.outputs)
        row |= {name: float(value) for name, value in terms.items()}
        row["spread"], row["effective_rank"] = _spread_and_rank(trainer.features)
        row["head_spread"], row["head_rank"] = _spread_and_rank(trainer.outputs)
        if milestone and self._validate:
            row["knn_accuracy"] = self._validate(trainer.encoder)
            self._compare(trainer.encoder.origin.get(_AT_START), row["knn_accuracy"], row["step"])
        append_metrics(self.folder, row)
        for name in row.keys() - {"step"} if self._board else ():
            self._board.add_scalar(name, row[name], row["step"])
        if not self._has_collapsed and (
            warning := _collapse_warning(row, len(trainer.features) // trainer.views_per_image)
        ):
            self._has_collapsed = True
            warn(warning)

    def _compare(self, at_start: float | None, now: float, step: int) -> None:
        if at_start is not None and now < at_start - _NOTABLE_FALL and not self._has_fallen:
            self._has_fallen = True
            warn(
                f"Validation accuracy has fallen from {at_start:.1%} at the start to {now:.1%} at "
                f"step {step}. Lower --lr, or use `ferryman refine`, which keeps the network "
                "frozen."
            )

    def checkpoint_is_due(self, step: int) -> bool:
        if self._checkpoint_every:
            return step % self._checkpoint_every == 0
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def save(self, trainer: Trainer, step: int, seconds: float, loss: float | None) -> None:
        if not trainer.is_finite():
            raise self.divergence("The weights or the embeddings are", step)
        origin = trainer.encoder.origin
        origin["steps"] = step
        if not step and self._validate and origin["init"] != "random":
            origin[_AT_START] = self._validate(trainer.encoder)
        description = describe(trainer.encoder)
        checkpoint = Checkpoint(self.latest.plan, description, trainer.state(), step, seconds, loss)
        save_checkpoint(checkpoint, self.folder)
        save_encoder(trainer.encoder, self.folder)
        self.latest, self._saved_at = replace(checkpoint, state={}), time.monotonic()

    def divergence(self, subject: str, step: int) -> RunFailedError:
        return RunFailedError(
            f"{subject} not finite at step {step}. {self.folder} keeps the last good checkpoint, "
            f"from step {self.latest.step}. Start again with a lower --lr."
        )


def _spread_and_rank(points: Tensor) -> tuple[float, float]:
    """The root mean square distance of the unit vectors from their mean, and their effective rank.

    The rank is the exponential of the entropy of the fractions of variance on the principal axes.
    """
    units = functional.normalize(points[:512].float().cpu(), dim=1)
    centred = units - units.mean(dim=0)
    narrow = centred if len(centred) >= centred.shape[1] else centred.T
    variances = torch.linalg.eigvalsh((narrow.T @ narrow).double().nan_to_num()).clamp(min=0)
    total = variances.sum().clamp(min=1e-30)
    rank = torch.special.entr(variances / total).sum().exp()
    return float((total / len(units)).sqrt()), float(rank)


def _collapse_warning(row: dict[str, float], batch_size: int) -> str | None:
    narrow = min(row["spread"], row["head_spread"]) < _LEAST_SPREAD
    if not (narrow or (row["effective_rank"] < _LEAST_RANK and batch_size >= 16)):
        return None
    return (
        f"The embeddings are collapsing at step {row['step']}: their spread is {row['spread']:.3f} "
        f"({row['head_spread']:.3f} after the head) and their effective rank is "
        f"{row['effective_rank']:.1f}. Lower --lr, and check that the images differ."
    )


def knn_validator(
    images: ImageSet, start: Checkpoint, settings: Settings
) -> Callable[[Encoder], float]:
    """A function that gives an encoder's leave-one-out k-NN accuracy on the labelled images."""
    rows = np.flatnonzero(images.labels != UNLABELLED)
    if len(rows) <= _NEIGHBOURS:
        raise FerrymanError(
            f"--validate {images.name} has {counted(len(rows), 'labelled image')}. Pass more than "
            f"{_NEIGHBOURS}, for example with one folder per class."
        )
    images = images.take(rows[sample_rows(len(rows), _MOST_VALIDATION_IMAGES, seed=0)])
    resize = NetworkInput(Preprocessing.from_dict(start.encoder["preprocessing"]))
    pixels = load_pixels(images, resize, settings.skip_unreadable)
    warn(*pixels.images.warnings)
    prepared, labels = Prepared(pixels.images, pixels.array, None), pixels.images.labels

    def accuracy(encoder: Encoder) -> float:
        there = replace(settings, device=str(encoder.mean.device))
        if (channels := images._composite.channels) > 3:
            encoder = copy.deepcopy(encoder)
            encoder.set_channels(channels)
        with silenced():
            arrays = Inference(EncoderNetwork(encoder), there).collect(prepared)
        points = normalised(arrays["embeddings"])
        _, found = nearest(points, points, _NEIGHBOURS, skip_own=True)
        return float(
            (vote_fractions(labels[found], labels.max() + 1).argmax(axis=1) == labels).mean()
        )

    return accuracy
