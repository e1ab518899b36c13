"""One optimisation step, run directly, compiled or as a CUDA graph. It never waits for a GPU."""

import copy
from collections import deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ferryman.core.errors import cause_of
from ferryman.core.warnings import warn
from ferryman.encoders.devices import trains_in_bfloat16
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import portable_weights
from ferryman.objectives import Objective
from ferryman.objectives.base import allow_capture, mean_over_pairs
from ferryman.training.batches import Batches
from ferryman.training.distributed import ProcessGroup, synchronise_batch_norm
from ferryman.training.graphs import Replay
from ferryman.training.optimisers import build_optimiser, digests, renumbered
from ferryman.training.plan import PretrainPlan

_LARGEST_EMBEDDING = 1e12
# Other networks may draw random numbers on the host, which a graph would silently fix for good.
_SAFE_TO_CAPTURE = ("smallnet", "convnet", "timm")
_MOST_STEPS_AHEAD = 4


class WithHead(nn.Module):
    """An encoder that returns both its features and its head's outputs."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder._features(views)
        if self.encoder.refiner is not None:
            features = self.encoder.refiner(features)
        return features, self.encoder.head(features)  # type: ignore[misc]


class Trainer:
    """The network, the objective and the optimiser of one process, with their update step."""

    def __init__(
        self,
        encoder: Encoder,
        objective: Objective,
        plan: PretrainPlan,
        group: ProcessGroup,
    ) -> None:
        self.encoder, self.group, self.views_per_image = encoder, group, plan.recipe.views_per_image
        self.objective = objective.to(group.device)
        self.network: Any
        self.network, self._keeps_statistics = WithHead(encoder), plan.keeps_statistics
        self._to_training_mode()
        family = encoder.architecture["family"]
        if group.size > 1:
            synchronise_batch_norm(self.network)
        if family != "module":  # A user's module keeps what it has frozen, and its layout.
            self.network.requires_grad_().to(memory_format=torch.channels_last)
        self.network.to(group.device)
        self._learnt_by_objective = [each for each in objective.parameters() if each.requires_grad]
        parameters = [*self.network.parameters(), *self._learnt_by_objective]
        self.optimiser = build_optimiser(parameters, plan.recipe.optimiser)
        if group.size > 1:
            self.network = DistributedDataParallel(
                self.network,
                gradient_as_bucket_view=True,
                find_unused_parameters=family in ("hf", "module"),
            )
        self._half = trains_in_bfloat16(group.device, plan.views_per_step * plan.image_size**2)
        # The latest step's, for the log.
        self.features = self.outputs = torch.empty(0)

    def step(self, views: Tensor, labels: Tensor | None, lr: float | Tensor) -> Tensor:
        for settings in self.optimiser.param_groups:
            settings["lr"] = lr
        self.optimiser.zero_grad()
        features, outputs = self.forward(views)
        before_head = self._whole_views(features) if self.objective.needs_features else None
        loss = mean_over_pairs(self.objective, self._whole_views(outputs), labels, before_head)
        # DistributedDataParallel averages gradients that are meant to be summed.
        (loss * self.group.size).backward()
        for weights in self._learnt_by_objective:  # Each process has these gradients whole.
            if weights.grad is not None:
                weights.grad /= self.group.size
        allow_capture(self.optimiser)
        self.optimiser.step()
        # Every process updates a critic alike, but a GPU's rounding could let them drift apart.
        self.group.broadcast_tensors(list(self.objective.parameters()))
        self.features, self.outputs = features.detach(), outputs.detach()
        return loss.detach()

    def _to_training_mode(self) -> None:
        self.encoder.train()
        for module in self.encoder.backbone.modules() if self._keeps_statistics else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

    def _whole_views(self, local: Tensor) -> list[Tensor]:
        return [self.group.gather(view) for view in local.chunk(self.views_per_image)]

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(self.group.device.type, torch.bfloat16, enabled=self._half):
            return self.network(views)

    @torch.no_grad()
    def is_finite(self) -> bool:
        """Whether weights and embeddings are finite. Stale batch norms can overflow the latter."""
        size, device = self.encoder.preprocessing.image_size, self.group.device
        noise = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
        embeddings = self.encoder.eval()(noise.to(device))
        self._to_training_mode()
        weights = self.encoder.state_dict().values()
        checks = [
            embeddings.abs().max() < _LARGEST_EMBEDDING,
            *(w.isfinite().all() for w in weights),
        ]
        return bool(torch.stack(checks).all())

    def state(self) -> dict[str, Any]:
        return {
            "encoder": portable_weights(self.encoder),
            "objective": self.objective.state_dict(),
            "optimiser": self.optimiser.state_dict()["state"],
            **({"order": digests(self.encoder.state_dict())} if self._may_be_renamed else {}),
        }

    @property
    def _may_be_renamed(self) -> bool:
        return self.encoder.architecture["family"] == "hf"

    def restore(self, state: dict[str, Any]) -> None:
        moments = state["optimiser"]
        if self._may_be_renamed:  # Its weights went in when it was built.
            moments = renumbered(state, self.encoder, self.optimiser)
        else:
            self.encoder.load_state_dict(state["encoder"])
        self.objective.load_state_dict(state["objective"])
        # The groups' settings come from the recipe and this device, not from the file.
        groups = self.optimiser.state_dict()["param_groups"]
        self.optimiser.load_state_dict({"state": moments, "param_groups": groups})
        for parameter, slots in self.optimiser.state.items():
            for name, value in slots.items():  # Fused kernels need the parameter's own layout.
                if isinstance(value, Tensor) and value.ndim == 4:
                    slots[name] = torch.empty_like(parameter).copy_(value)


class StepRunner:
    """Runs a trainer's steps on their batches, as cheaply as the device allows."""

    def __init__(self, trainer: Trainer, batches: Batches) -> None:
        self.trainer, self.batches = trainer, batches
        self.replay: Replay | None = None
        self._device = trainer.group.device
        self._lr = torch.zeros((), device=self._device)
        self._unfinished: deque[torch.cuda.Event] = deque()

    def accelerate(self, mode: str, step: int) -> None:
        """Apply a mode of --compile, trying it on the batch of `step`."""
        on_cuda = self._device.type == "cuda"
        if mode == "off" or (mode == "auto" and not on_cuda):
            return
        self._compile(step)
        safe = self.trainer.encoder.architecture["family"] in _SAFE_TO_CAPTURE
        wanted = mode == "graphs" or (mode == "auto" and safe)
        if wanted and on_cuda and self.trainer.group.size == 1:
            self.capture()

    def capture(self) -> None:
        self.replay = Replay(self._on_device, self._device)

    def __call__(self, step: int, lr: float) -> Tensor:
        """Returns the loss, without waiting for it."""
        trainer = self.trainer
        if self.replay is None or (key := trainer.objective._plan_step()) is None:
            loss = trainer.step(*self.batches(step), lr)
        else:
            self._lr.fill_(lr)
            left = self.replay(key, self.batches.uploads(step))
            loss, trainer.features, trainer.outputs, trainer.objective.terms = left
        self._keep_pace()
        return loss

    def _on_device(self, *uploads: Tensor) -> tuple[Tensor, Tensor, Tensor, dict[str, Tensor]]:
        trainer = self.trainer
        loss = trainer.step(*self.batches.assemble(*uploads), self._lr)
        return loss, trainer.features, trainer.outputs, trainer.objective.terms

    def _keep_pace(self) -> None:
        """The host's clock drives a timed run, so it must not race ahead of the GPU."""
        if self._device.type == "cuda":
            self._unfinished.append(torch.cuda.current_stream().record_event())
            if len(self._unfinished) > _MOST_STEPS_AHEAD:
                self._unfinished.popleft().synchronize()

    def _compile(self, step: int) -> None:
        """Compile the views and the network. If that fails, go on without."""
        trainer, batches = self.trainer, self.batches
        plain = trainer.network, batches.from_table
        before = copy.deepcopy(trainer.encoder.state_dict())
        failed = False
        try:
            trainer.network, batches.from_table = (torch.compile(f, dynamic=False) for f in plain)
            trainer.forward(batches(step)[0])[1].float().square().mean().backward()
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # A missing compiler shows itself through many types.
            warn(f"torch.compile failed ({cause_of(error)}), so training continues without it.")
            failed = True
        if trainer.group.all_max(failed)[0]:
            trainer.network, batches.from_table = plain
        trainer.optimiser.zero_grad()
        trainer.encoder.load_state_dict(before)
