"""Take a run's steps as cheaply as the device allows: directly, compiled, or by replay."""

import copy
from collections import deque

import torch
from torch import Tensor

from ferryman.core.errors import cause_of
from ferryman.core.warnings import warn
from ferryman.training.batches import Batches
from ferryman.training.graphs import Replay
from ferryman.training.learner import Learner

# Other networks may draw random numbers on the host, which a graph would silently fix for good.
_SAFE_TO_CAPTURE = ("smallnet", "convnet", "timm")
_MOST_STEPS_AHEAD = 4


class Stepper:
    def __init__(self, learner: Learner, batches: Batches) -> None:
        self.learner, self.batches = learner, batches
        self.replay: Replay | None = None
        self._device = learner.team.device
        self._lr = torch.zeros((), device=self._device)
        self._unfinished: deque[torch.cuda.Event] = deque()

    def accelerate(self, mode: str, step: int) -> None:
        """Apply a mode of --compile, trying it on the batch of `step`."""
        on_cuda = self._device.type == "cuda"
        if mode == "off" or (mode == "auto" and not on_cuda):
            return
        self._compile(step)
        safe = self.learner.encoder.architecture["family"] in _SAFE_TO_CAPTURE
        wanted = mode == "graphs" or (mode == "auto" and safe)
        if wanted and on_cuda and self.learner.team.size == 1:
            self.capture()

    def capture(self) -> None:
        self.replay = Replay(self._on_device, self._device)

    def __call__(self, step: int, lr: float) -> Tensor:
        """Returns the loss, without waiting for it."""
        learner = self.learner
        if self.replay is None or (key := learner.objective._plan_step()) is None:
            loss = learner.step(*self.batches(step), lr)
        else:
            self._lr.fill_(lr)
            left = self.replay(key, self.batches.uploads(step))
            loss, learner.features, learner.outputs, learner.objective.terms = left
        self._keep_pace()
        return loss

    def _on_device(self, *uploads: Tensor) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        learner = self.learner
        loss = learner.step(*self.batches.assemble(*uploads), self._lr)
        return loss, learner.features, learner.outputs, learner.objective.terms

    def _keep_pace(self) -> None:
        """The host's clock drives a timed run, so it must not race ahead of the GPU."""
        if self._device.type == "cuda":
            self._unfinished.append(torch.cuda.current_stream().record_event())
            if len(self._unfinished) > _MOST_STEPS_AHEAD:
                self._unfinished.popleft().synchronize()

    def _compile(self, step: int) -> None:
        """Compile the views and the network. If that fails, go on without."""
        learner, batches = self.learner, self.batches
        plain = learner.network, batches.from_table
        before = copy.deepcopy(learner.encoder.state_dict())
        failed = False
        try:
            learner.network, batches.from_table = (torch.compile(f, dynamic=False) for f in plain)
            learner.forward(batches(step)[0])[1].float().square().mean().backward()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A missing compiler shows itself through many types.
            warn(f"torch.compile failed ({cause_of(error)}), so training goes on without it.")
            failed = True
        if learner.team.largest(failed)[0]:
            learner.network, batches.from_table = plain
        learner.optimiser.zero_grad()
        learner.encoder.load_state_dict(before)
