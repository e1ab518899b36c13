"""One sitting of a run, from claiming its folder to drawing its curves."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ferryman.core.errors import FerrymanError
from ferryman.core.progress import silenced
from ferryman.core.warnings import collecting
from ferryman.training import processes, run_folder
from ferryman.training.checkpoints import Checkpoint, load_checkpoint
from ferryman.training.loop import Job, follow
from ferryman.training.own import Own
from ferryman.training.plan import Plan
from ferryman.training.recorder import Recorder, tensorboard_writer
from ferryman.training.setup import Start, TrainingSetup
from ferryman.training.teacher import save_targets
from ferryman.training.validation import knn_validator


@dataclass(frozen=True)
class Sitting:
    """The options that leave a run's result as it is."""

    out: Path
    resume: bool
    overwrite: bool
    devices: int
    compile_mode: str
    checkpoint_every: int | None
    tensorboard: bool


def train(
    setup: TrainingSetup, sitting: Sitting, draw: Callable[[list[dict[str, Any]], Path], None]
) -> Checkpoint:
    """Returns the last checkpoint, without its state. `draw` makes a figure of the metrics."""
    if sitting.devices > 1 and setup.own != Own():
        raise FerrymanError(
            "Helper processes cannot rebuild a module or an objective of your own. Leave out "
            "`devices`, and start your script with torchrun."
        )
    if processes.launched_rank() > 0:
        return _assist(setup)
    out, writer = sitting.out, tensorboard_writer() if sitting.tensorboard else None
    with run_folder.claimed(out, sitting.resume, sitting.overwrite), ExitStack() as stack:
        earlier = load_checkpoint(out) if sitting.resume else None
        start = setup.resumed(earlier, out) if earlier else setup.fresh(out)
        first, validator = start.checkpoint, None
        if start.held_out is not None:
            validator = knn_validator(start.held_out, first, setup.corpus.settings)
        team = stack.enter_context(processes.form_team(sitting.devices, setup.device))
        if not earlier:
            run_folder.clear(out)
            if start.targets is not None:
                save_targets(start.targets, out)
        run_folder.rewind_metrics(out, first.step)
        board = stack.enter_context(writer(out, first.step + 1)) if writer else None
        recorder = Recorder(out, first, sitting.checkpoint_every, validator, board)
        job = team.from_leader(_job(start, sitting.compile_mode))
        follow(job, start.pixels.array, team, setup.own, recorder)
        draw(run_folder.read_metrics(out), out / run_folder.CURVES_FILE)
        if processes.launched_size() > 1:
            team.from_leader(recorder.latest)
    return recorder.latest


def _job(start: Start, compile_mode: str) -> Job:
    first, pixels = start.checkpoint, start.pixels
    supervised = Plan.from_dict(first.plan).recipe.needs_labels
    labels = pixels.images.labels if supervised else start.targets
    file = getattr(pixels.array, "filename", None)
    return Job(first, pixels.shapes, labels, compile_mode, file, pixels.array.shape)


def _assist(setup: TrainingSetup) -> Checkpoint:
    """A further process under `torchrun`: it reads its machine's data, and writes nothing."""
    with silenced(), collecting(), processes.form_team(1, setup.device) as team:
        job = team.from_leader()
        pixels, _ = setup.corpus.again(Plan.from_dict(job.start.plan), "the leader")
        follow(job, pixels.array, team, setup.own)
        return team.from_leader()
