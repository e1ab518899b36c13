"""`pretrain`: images to an encoder."""

import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from ferryman.core.errors import FerrymanError, require_at_least, require_choice
from ferryman.core.progress import log, silenced
from ferryman.core.results import Result, Table, number
from ferryman.data.pixels import Pixels
from ferryman.encoders.devices import choose_device
from ferryman.report.curves import draw_curves
from ferryman.training import processes, run_folder
from ferryman.training.checkpoints import Checkpoint, load_checkpoint
from ferryman.training.loop import Job, follow
from ferryman.training.plan import Plan, Request
from ferryman.training.recipe import RecipeSpec
from ferryman.training.recorder import Recorder, tensorboard_writer
from ferryman.training.stepper import COMPILE_MODES
from ferryman.workflows.support.inputs import Data, Input, Labels, PathLike, each_of
from ferryman.workflows.support.training_setup import TrainingSetup
from ferryman.workflows.support.validation import knn_validator
from ferryman.workflows.support.verb import verb


@dataclass
class PretrainResult(Result):
    """`seconds` is the time spent in training steps, over every sitting of a resumed run."""

    out: Path
    method: str
    arch: str
    init: str
    steps: int
    seconds: float
    views_per_second: float | None
    loss: float | None

    def __fspath__(self) -> str:
        return str(self.out)

    def summary(self) -> list[str | Table]:
        return [
            f"Trained {self.arch} by {self.method} from {self.init} weights: {self.steps:,} steps "
            f"in {self.seconds:,.0f} s, {self.views_per_second or 0:,.0f} views a second, "
            f"loss {number(self.loss)}.",
            f"The encoder is in {self.out}.",
        ]


@verb
def pretrain(
    *data: Data,
    out: PathLike,
    method: str | None = None,
    matcher: str | None = None,
    arch: str | None = None,
    init: PathLike | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    image_size: int | None = None,
    dim: int | None = None,
    views: str | None = None,
    recipe: RecipeSpec | None = None,
    checkpoint_every: int | None = None,
    validate: Data = None,
    validate_split: str | None = None,
    devices: int = 1,
    compile: str = "auto",
    tensorboard: bool = False,
    resume: bool = False,
    overwrite: bool = False,
    labels: Labels = None,
    split: str | None = None,
    domain: str | None = None,
    label_column: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    device: str | None = None,
    skip_unreadable: bool = False,
    quiet: bool = False,
) -> PretrainResult:
    """Train an encoder on one or more sets of images, into the run folder `out`.

    Only `method="supervised"` learns from labels. Options that are left out follow the hardware,
    the data and the recipe, or, with `resume`, the run that is continued.
    """
    request = Request(
        method,
        matcher,
        arch,
        None if init is None else os.fspath(init),
        epochs,
        steps,
        minutes,
        batch_size,
        lr,
        image_size,
        dim,
        views,
        recipe,
        seed,
    )
    require_at_least("--checkpoint-every", checkpoint_every, 1)
    require_choice("--compile", compile, COMPILE_MODES)
    if not data:
        raise FerrymanError("pretrain has no images. Pass at least one DATA.")
    sources = [
        Input(each, "", labels, split, domain, label_column, merge_domains=True)
        for given in data
        for each in each_of(given)
    ]
    writer = tensorboard_writer() if tensorboard else None
    chosen = choose_device(device)
    team_size = processes.team_size(devices, chosen)
    setup = TrainingSetup(request, sources, limit, skip_unreadable, chosen, team_size)
    out = Path(out)
    if processes.launched_rank() > 0:
        return _assist(setup, out)

    with run_folder.claimed(out, resume, overwrite), ExitStack() as stack:
        start = load_checkpoint(out, setup.warnings) if resume else None
        resumed = start is not None
        start, pixels = setup.resumed(start, out) if start else setup.fresh()
        validator = None
        if validate is not None:
            held_out = Input(validate, "validate", split=validate_split)
            validator = knn_validator(held_out, start, skip_unreadable, setup.warnings)
        for warning in setup.warnings:  # A long run should not keep these until its end.
            log.warning(warning)
        team = stack.enter_context(processes.form_team(devices, chosen))
        if not resumed:
            run_folder.clear(out)
        run_folder.rewind_metrics(out, start.step)
        board = stack.enter_context(writer(out, start.step + 1)) if writer else None
        recorder = Recorder(out, start, checkpoint_every, validator, board)
        follow(team.from_leader(_job(start, pixels, compile)), pixels.array, team, recorder)
        draw_curves(run_folder.read_metrics(out), out / run_folder.CURVES_FILE)
        if processes.launched_size() > 1:
            team.from_leader(recorder.latest)
    return _result(recorder.latest, out, setup.warnings + recorder.warnings)


def _job(start: Checkpoint, pixels: Pixels, compile_mode: str) -> Job:
    needs_labels = Plan.from_dict(start.plan).recipe.objective_class.needs_labels
    labels = pixels.images.labels if needs_labels else None
    file = getattr(pixels.array, "filename", None)
    return Job(start, pixels.shapes, labels, compile_mode, file, pixels.array.shape)


def _assist(setup: TrainingSetup, out: Path) -> PretrainResult:
    """A further process under `torchrun`: it reads its machine's data, and writes nothing."""
    with silenced(), processes.form_team(1, setup.device) as team:
        job = team.from_leader()
        follow(job, setup.pixels_of(Plan.from_dict(job.start.plan), "the leader").array, team)
        return _result(team.from_leader(), out, [])


def _result(end: Checkpoint, out: Path, warnings: list[str]) -> PretrainResult:
    plan = Plan.from_dict(end.plan)
    if not end.step:
        warnings = [*warnings, "No step was taken, so there is no loss and no speed."]
    speed = 2 * plan.batch_size * end.step / end.seconds if end.step else None
    return PretrainResult(
        out,
        plan.recipe.method,
        plan.arch,
        plan.init,
        end.step,
        end.seconds,
        speed,
        end.loss,
        warnings=warnings,
    )
