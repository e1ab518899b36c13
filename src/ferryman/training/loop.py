"""The training loop, which every process of a team runs."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch

from ferryman.core.progress import progress
from ferryman.encoders.devices import fastest_convolutions
from ferryman.training.batches import Batches
from ferryman.training.checkpoints import Checkpoint
from ferryman.training.interrupts import deferred_stop
from ferryman.training.learner import Learner
from ferryman.training.optimisers import learning_rate
from ferryman.training.own import Own
from ferryman.training.plan import Plan
from ferryman.training.recorder import Recorder
from ferryman.training.stepper import Stepper
from ferryman.training.team import Team

_NEVER = 2**62
_VALIDATIONS = 10


@dataclass(frozen=True)
class Job:
    """All that a process needs beside the pixels."""

    start: Checkpoint
    shapes: np.ndarray
    labels: np.ndarray | None
    compile_mode: str
    pixel_file: str | None
    pixel_shape: tuple[int, ...]


def follow(
    job: Job, pixels: np.ndarray, team: Team, own: Own, recorder: Recorder | None = None
) -> None:
    """Train from `job.start` to the end of its plan. Only the leader has a `recorder`."""
    plan = Plan.from_dict(job.start.plan)
    with _own_random_state(team.device), deferred_stop() as stop_asked:
        encoder, objective = own.encoder_of(job.start), own.objective_of(plan)
        learner = Learner(encoder, objective, plan.recipe.optimiser, team, plan.keeps_statistics)
        learner.restore(job.start.state)
        stepper = Stepper(learner, Batches(pixels, job.shapes, job.labels, plan, team))
        run = _Run(plan, stepper, job.start)
        if recorder:
            recorder.save(learner, run.step, run.seconds, job.start.loss)
        if run.done < 1:
            stepper.accelerate(job.compile_mode, run.step)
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
                        f"Stopped and saved at step {run.step}. Pass --resume to continue."
                    )
        team.largest(0)  # No process leaves before the leader has saved.


class _Run:
    def __init__(self, plan: Plan, stepper: Stepper, start: Checkpoint) -> None:
        self.plan, self.learner, self._stepper = plan, stepper.learner, stepper
        self.step, self.seconds = start.step, start.seconds
        self._device = self.learner.team.device
        self._log_every = 200 if self._device.type == "cuda" else 10
        self._first_bad_step = torch.tensor(_NEVER, device=self._device)

    @property
    def done(self) -> float:
        """The share of the run that lies behind."""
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
        self.seconds, stopping = self.learner.team.largest(seconds, stop_asked)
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
            recorder.log(self.learner, row, milestone)
        if saving:
            recorder.save(self.learner, self.step, self.seconds, loss)
        speed = 2 * self.plan.batch_size * self.step / self.seconds
        return f"step {self.step:,}, loss {loss:.3f}, {speed:,.0f} views/s"


def _seed_step(seed: int, step: int, device: torch.device) -> None:
    """Tie torch's random numbers to the step, so that they survive a resume and any team size."""
    mixed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(mixed)
    else:
        torch.manual_seed(mixed)


@contextmanager
def _own_random_state(device: torch.device) -> Iterator[None]:
    on_cuda = device.type == "cuda"
    with (
        torch.random.fork_rng(devices=[device] if on_cuda else []),
        fastest_convolutions(),
        torch.cuda.device(device if on_cuda else -1),
        torch.enable_grad(),
    ):
        yield
