"""One optimisation step, and the state that it changes. Nothing in a step waits for a GPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ferryman.encoders.encoder import Encoder
from ferryman.encoders.storage import lasting_weights
from ferryman.objectives import Objective
from ferryman.objectives.base import allow_capture
from ferryman.training.optimisers import build_optimiser
from ferryman.training.recipe import Optimiser
from ferryman.training.renumbering import digests, renumbered
from ferryman.training.shared_norm import share_batch_norm
from ferryman.training.team import Team

_LARGEST_EMBEDDING = 1e12


class WithHead(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder._features(views)
        if self.encoder.refiner is not None:
            features = self.encoder.refiner(features)
        return features, self.encoder.head(features)  # type: ignore[misc]


class Learner:
    def __init__(
        self,
        encoder: Encoder,
        objective: Objective,
        settings: Optimiser,
        team: Team,
        keeps_statistics: bool = False,
    ) -> None:
        self.encoder, self.team = encoder, team
        self.objective = objective.to(team.device)
        self.network: Any
        self.network, self._keeps_statistics = WithHead(encoder), keeps_statistics
        self._to_training_mode()
        family = encoder.architecture["family"]
        if team.size > 1:
            share_batch_norm(self.network)
        if family != "module":  # A user's module keeps what it has frozen, and its layout.
            self.network.requires_grad_().to(memory_format=torch.channels_last)
        self.network.to(team.device)
        self._learnt_by_objective = [each for each in objective.parameters() if each.requires_grad]
        parameters = [*self.network.parameters(), *self._learnt_by_objective]
        self.optimiser = build_optimiser(parameters, settings)
        if team.size > 1:
            self.network = DistributedDataParallel(
                self.network,
                gradient_as_bucket_view=True,
                find_unused_parameters=family in ("hf", "module"),
            )
        self._half = team.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        # The latest step's, for the log.
        self.features = self.outputs = torch.empty(0)

    def step(self, views: Tensor, labels: Tensor | None, lr: float | Tensor) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = lr
        self.optimiser.zero_grad()
        features, outputs = self.forward(views)
        before_head = self._whole_views(features) if self.objective.needs_features else None
        loss = self.objective(*self._whole_views(outputs), labels, before_head)
        # DistributedDataParallel averages gradients that are meant to be summed.
        (loss * self.team.size).backward()
        for weights in self._learnt_by_objective:  # Each process has these gradients whole.
            if weights.grad is not None:
                weights.grad /= self.team.size
        allow_capture(self.optimiser)
        self.optimiser.step()
        # Every process updates a critic alike, but a GPU's rounding could let them drift apart.
        self.team.copy_from_leader(list(self.objective.parameters()))
        self.features, self.outputs = features.detach(), outputs.detach()
        return loss.detach()

    def _to_training_mode(self) -> None:
        self.encoder.train()
        for module in self.encoder.backbone.modules() if self._keeps_statistics else ():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                module.eval()

    def _whole_views(self, own: Tensor) -> list[Tensor]:
        return [self.team.gather(view) for view in own.chunk(2)]

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self._half):
            return self.network(views)

    @torch.no_grad()
    def is_finite(self) -> bool:
        """Finite weights can still overflow, where the running statistics lag far behind them."""
        size, device = self.encoder.preprocessing.image_size, self.team.device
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
            "encoder": lasting_weights(self.encoder),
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
