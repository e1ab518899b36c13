"""One optimisation step, and the state that it changes. Nothing in a step waits for a GPU."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ferryman.encoders.encoder import Encoder
from ferryman.objectives import Objective
from ferryman.objectives.base import allow_capture
from ferryman.training.optimisers import build_optimiser
from ferryman.training.recipe import Optimiser
from ferryman.training.shared_norm import share_batch_norm
from ferryman.training.team import Team


class WithHead(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        features = self.encoder(views)
        return features, self.encoder.head(features)  # type: ignore[misc]


class Learner:
    def __init__(
        self, encoder: Encoder, objective: Objective, settings: Optimiser, team: Team
    ) -> None:
        self.encoder, self.team = encoder, team
        self.objective = objective.to(team.device)
        self.network: Any
        self.network = WithHead(encoder).train().requires_grad_()
        if team.size > 1:
            share_batch_norm(self.network)
        self.network.to(team.device, memory_format=torch.channels_last)
        self.optimiser = build_optimiser(self.network, settings)
        if team.size > 1:
            self.network = DistributedDataParallel(
                self.network,
                gradient_as_bucket_view=True,
                find_unused_parameters=encoder.architecture["family"] == "hf",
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
        allow_capture(self.optimiser)
        self.optimiser.step()
        # Every process updates a critic alike, but a GPU's rounding could let them drift apart.
        self.team.copy_from_leader(list(self.objective.parameters()))
        self.features, self.outputs = features.detach(), outputs.detach()
        return loss.detach()

    def _whole_views(self, own: Tensor) -> list[Tensor]:
        return [self.team.gather(view) for view in own.chunk(2)]

    def forward(self, views: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(self.team.device.type, torch.bfloat16, enabled=self._half):
            return self.network(views)

    def is_finite(self) -> bool:
        weights = self.encoder.state_dict().values()
        return bool(torch.stack([tensor.isfinite().all() for tensor in weights]).all())

    def state(self) -> dict[str, Any]:
        return {
            "encoder": self.encoder.state_dict(),
            "objective": self.objective.state_dict(),
            "optimiser": self.optimiser.state_dict()["state"],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.encoder.load_state_dict(state["encoder"])
        self.objective.load_state_dict(state["objective"])
        # The groups' settings come from the recipe and this device, not from the file.
        groups = self.optimiser.state_dict()["param_groups"]
        self.optimiser.load_state_dict({"state": state["optimiser"], "param_groups": groups})
        for parameter, slots in self.optimiser.state.items():
            for name, value in slots.items():  # Fused kernels need the parameter's own layout.
                if isinstance(value, Tensor) and value.ndim == 4:
                    slots[name] = torch.empty_like(parameter).copy_(value)
