"""The training loop, which every process runs."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from ferryman.core.progress import progress
from ferryman.encoders.devices import fastest_convolutions
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.distributed import ProcessGroup
from ferryman.training.initialisation import CustomParts
from ferryman.training.optimisers import learning_rate
from ferryman.training.plan import PretrainPlan
from ferryman.training.recorder import Recorder
from ferryman.training.step import StepRunner, Trainer

_NEVER = 2**62
_VALIDATIONS = 10


@dataclass(frozen=True)
class Job:
    """Everything that a process needs in order to train, except the pixels."""

    start: Checkpoint
    shapes: np.ndarray
    labels: np.ndarray | None
    compile_mode: str
    pixel_file: str | None
    pixel_shape: tuple[int, ...]


def run_loop(
    job: Job,
    pixels: np.ndarray,
    group: ProcessGroup,
    custom: CustomParts,
    recorder: Recorder | None = None,
) -> None:
    """Train from `job.start` to the plan's end. Only the main process has a `recorder`."""
    plan = PretrainPlan.from_dict(job.start.plan)
    with _training_context(group.device), _deferred_stop() as stop_asked:
        encoder, objective = custom.encoder_of(job.start), custom.objective_of(plan)
        trainer = Trainer(encoder, objective, plan, group)
        trainer.restore(job.start.state)
        runner = StepRunner(trainer, Batches(pixels, job.shapes, job.labels, plan, group))
        run = _Run(plan, runner, job.start)
        if recorder:
            recorder.save(trainer, run.step, run.seconds, job.start.loss)
        if run.done < 1:
            runner.accelerate(job.compile_mode, run.step)
        with progress("Training" if recorder else None, 1, min(1, run.done)) as report:
            note = ""
            while run.done < 1:
                before = run.done
                stopping = run.advance(stop_asked.is_set())
                if recorder:
                    note = run.record(recorder, before, stopping) or note
                    report(min(1, run.done), note)
                if stopping and run.done < 1:
                    raise KeyboardInterrupt(
                        f"Training was stopped and saved at step {run.step}. "
                        "Pass --resume to continue."
                    )
        group.all_max(0)  # No process leaves before the main one has saved.


class _Run:
    """The progress of a run: its step, its clock and its latest loss."""

    def __init__(self, plan: PretrainPlan, runner: StepRunner, start: Checkpoint) -> None:
        self.plan, self.trainer, self._stepper = plan, runner.trainer, runner
        self.step, self.seconds = start.step, start.seconds
        self._device = self.trainer.group.device
        self._log_every = 200 if self._device.type == "cuda" else 10
        self._first_bad_step = torch.tensor(_NEVER, device=self._device)

    @property
    def done(self) -> float:
        """The completed fraction of the run."""
        if self.plan.steps is not None:
            return self.step / self.plan.steps if self.plan.steps else 1
        return self.seconds / (60 * self.plan.minutes) if self.plan.minutes else 1

    def advance(self, stop_asked: bool) -> bool:
        """Take one step. Returns whether any process has been asked to stop."""
        began = time.perf_counter()
        _seed_step(self.plan.seed, self.step, self._device)
        half_a_step = 0.5 / self.plan.steps if self.plan.steps else 1e-4
        self._lr = learning_rate(self.plan.recipe.optimiser, self.done + half_a_step)
        self._loss = self._stepper(self.step, self._lr)
        self.step += 1
        bad_step = torch.where(self._loss.isfinite(), _NEVER, self.step)
        self._first_bad_step = torch.minimum(self._first_bad_step, bad_step)
        if self.step % self._log_every == 0:
            self._loss.item()  # The log will wait for the device, and that time is training's.
        seconds = self.seconds + time.perf_counter() - began
        self.seconds, stopping = self.trainer.group.all_max(seconds, stop_asked)
        return bool(stopping)

    def record(self, recorder: Recorder, done_before: float, stopping: bool) -> str | None:
        """Log and save if either is due. Returns a note for the progress bar."""
        milestone = int(self.done * _VALIDATIONS) > int(done_before * _VALIDATIONS)
        logging = milestone or self.step == 1 or self.step % self._log_every == 0
        saving = stopping or self.done >= 1 or recorder.checkpoint_is_due(self.step)
        if not (logging or saving):
            return None
        if (bad_step := int(self._first_bad_step)) != _NEVER:
            raise recorder.divergence("The loss is", bad_step)
        loss = float(self._loss)
        if logging:
            row = {"step": self.step, "loss": loss, "lr": self._lr, "seconds": self.seconds}
            recorder.log(self.trainer, row, milestone)
        if saving:
            recorder.save(self.trainer, self.step, self.seconds, loss)
        speed = self.plan.views_per_step * self.step / self.seconds
        return f"step {self.step:,}, loss {loss:.3f}, {speed:,.0f} views/s"


def _seed_step(seed: int, step: int, device: torch.device) -> None:
    """Seed torch from the step, so that neither resuming nor the group's size changes a draw."""
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(mixed)
    else:
        torch.manual_seed(mixed)


@contextmanager
def _training_context(device: torch.device) -> Iterator[None]:
    on_cuda = device.type == "cuda"
    with (
        torch.random.fork_rng(devices=[device] if on_cuda else []),
        fastest_convolutions(),
        torch.cuda.device(device if on_cuda else -1),
        torch.enable_grad(),
    ):
        yield


@contextmanager
def _deferred_stop() -> Iterator[threading.Event]:
    """Yield a flag that Ctrl-C or SIGTERM sets. A second Ctrl-C stops at once."""
    asked = threading.Event()

    def note(number: int, _: Any) -> None:
        if asked.is_set() and number == signal.SIGINT:
            raise KeyboardInterrupt
        asked.set()

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    before = {number: signal.signal(number, note) for number in numbers}
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
