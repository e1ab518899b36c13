"""What the leading process writes while a run goes on."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from ferryman.core.errors import RunFailedError, missing_extra
from ferryman.core.warnings import warn
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import describe, save_encoder
from ferryman.training.checkpoints import Checkpoint, save_checkpoint
from ferryman.training.diagnostics import collapse_warning, spread_and_rank
from ferryman.training.learner import Learner
from ferryman.training.run_folder import EVENTS_SUFFIX, append_metrics

_SECONDS_BETWEEN_CHECKPOINTS = 120
_AT_START, _NOTABLE_FALL = "initial_knn_accuracy", 0.02


def tensorboard_writer() -> Callable[[Path, int], Any]:
    """Opens a writer for a run folder and its next step."""
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError as error:
        raise missing_extra("--tensorboard", "tensorboard") from error
    return lambda folder, step: SummaryWriter(
        folder / "tensorboard", purge_step=step, filename_suffix=EVENTS_SUFFIX
    )


class Recorder:
    """`latest` is the last checkpoint that was written or resumed from."""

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

    def log(self, learner: Learner, row: dict[str, Any], milestone: bool) -> None:
        terms = learner.objective.terms | learner.objective.diagnose(learner.outputs)
        row |= {name: float(value) for name, value in terms.items()}
        row["spread"], row["effective_rank"] = spread_and_rank(learner.features)
        row["head_spread"], row["head_rank"] = spread_and_rank(learner.outputs)
        if milestone and self._validate:
            row["knn_accuracy"] = self._validate(learner.encoder)
            self._compare(learner.encoder.origin.get(_AT_START), row["knn_accuracy"], row["step"])
        append_metrics(self.folder, row)
        for name in row.keys() - {"step"} if self._board else ():
            self._board.add_scalar(name, row[name], row["step"])
        if not self._has_collapsed and (
            warning := collapse_warning(row, len(learner.features) // 2)
        ):
            self._has_collapsed = True
            warn(warning)

    def _compare(self, at_start: float | None, now: float, step: int) -> None:
        if at_start is not None and now < at_start - _NOTABLE_FALL and not self._has_fallen:
            self._has_fallen = True
            warn(
                f"Validation accuracy has fallen from {at_start:.1%} at the start to {now:.1%} at "
                f"step {step}. Lower --lr, or use `ferryman refine`, which keeps it frozen."
            )

    def checkpoint_is_due(self, step: int) -> bool:
        if self._checkpoint_every:
            return step % self._checkpoint_every == 0
        return time.monotonic() - self._saved_at > _SECONDS_BETWEEN_CHECKPOINTS

    def save(self, learner: Learner, step: int, seconds: float, loss: float | None) -> None:
        if not learner.is_finite():
            raise self.divergence("The weights or the embeddings are", step)
        origin = learner.encoder.origin
        origin["steps"] = step
        if not step and self._validate and origin["init"] != "random":
            origin[_AT_START] = self._validate(learner.encoder)
        description = describe(learner.encoder)
        checkpoint = Checkpoint(self.latest.plan, description, learner.state(), step, seconds, loss)
        save_checkpoint(checkpoint, self.folder)
        save_encoder(learner.encoder, self.folder)
        self.latest, self._saved_at = replace(checkpoint, state={}), time.monotonic()

    def divergence(self, subject: str, step: int) -> RunFailedError:
        return RunFailedError(
            f"{subject} not finite at step {step}. {self.folder} keeps the last good checkpoint, "
            f"from step {self.latest.step}. Start again with a lower --lr."
        )
