"""One call of `pretrain`, from locking the run folder to drawing the training curves."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import silenced
from ferryman.core.warnings import collecting
from ferryman.training import distributed, run_folder
from ferryman.training.checkpoints import Checkpoint, load_checkpoint
from ferryman.training.initialisation import CustomParts
from ferryman.training.loop import Job, run_loop
from ferryman.training.plan import PretrainPlan
from ferryman.training.recorder import Recorder, knn_validator, tensorboard_writer
from ferryman.training.setup import Start, TrainingSetup
from ferryman.training.teacher import save_targets


@dataclass(frozen=True)
class RunOptions:
    """The options that do not affect a run's result, and so are not part of its plan."""

    out: Path
    resume: bool
    overwrite: bool
    devices: int
    compile_mode: str
    checkpoint_every: int | None
    tensorboard: bool


def train(
    setup: TrainingSetup, options: RunOptions, draw: Callable[[list[dict[str, Any]], Path], None]
) -> Checkpoint:
    """Train, and return the last checkpoint without its state. `draw` plots the metrics."""
    if options.devices > 1 and setup.custom != CustomParts():
        raise FerrymanError(
            "Worker processes cannot rebuild a module or an objective of your own. Leave out "
            "`devices`, and start your script with torchrun."
        )
    if distributed.launched_rank() > 0:
        return _train_as_worker(setup)
    out, writer = options.out, tensorboard_writer() if options.tensorboard else None
    with run_folder.claimed(out, options.resume, options.overwrite), ExitStack() as stack:
        earlier = load_checkpoint(out) if options.resume else None
        start = setup.resumed(earlier, out) if earlier else setup.fresh(out)
        first, validator = start.checkpoint, None
        if start.held_out is not None:
            validator = knn_validator(start.held_out, first, setup.data.settings)
        group = stack.enter_context(distributed.start_group(options.devices, setup.device))
        if not earlier:
            run_folder.clear(out)
            if start.targets is not None:
                save_targets(start.targets, out)
        run_folder.rewind_metrics(out, first.step)
        board = stack.enter_context(writer(out, first.step + 1)) if writer else None
        recorder = Recorder(out, first, options.checkpoint_every, validator, board)
        job = group.broadcast(_job(start, options.compile_mode))
        run_loop(job, start.pixels.array, group, setup.custom, recorder)
        draw(run_folder.read_metrics(out), out / run_folder.CURVES_FILE)
        if distributed.launched_size() > 1:
            group.broadcast(recorder.latest)
    return recorder.latest


def _job(start: Start, compile_mode: str) -> Job:
    first, pixels = start.checkpoint, start.pixels
    supervised = PretrainPlan.from_dict(first.plan).recipe.needs_labels
    labels = pixels.images.labels if supervised else start.targets
    file = getattr(pixels.array, "filename", None)
    return Job(first, pixels.shapes, labels, compile_mode, file, pixels.array.shape)


def _train_as_worker(setup: TrainingSetup) -> Checkpoint:
    """Train in a further process of `torchrun`, which reads its own data and writes nothing."""
    with silenced(), collecting(), distributed.start_group(1, setup.device) as group:
        job = group.broadcast()
        pixels, _ = setup.data.reopened(PretrainPlan.from_dict(job.start.plan), "the main process")
        run_loop(job, pixels.array, group, setup.custom)
        return group.broadcast()
