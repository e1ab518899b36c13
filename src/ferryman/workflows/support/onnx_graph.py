"""An encoder and a model's classifier as one torch module, for export."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.encoders.encoder import Encoder
from ferryman.probes.classifier import NEIGHBOURS
from ferryman.workflows.support.model import Model


class Exported(nn.Module):
    """Without an encoder its input is embeddings. Without a model they are its only output."""

    def __init__(self, encoder: Encoder | None, model: Model | None) -> None:
        super().__init__()
        self.encoder, self.model = encoder, model
        arrays = {}
        if model:
            arrays = model.arrays()
            if "bank" in arrays:
                arrays["votes"] = np.eye(len(model.class_names))[arrays.pop("bank_labels")]
        self.arrays = nn.ParameterDict(
            {k: torch.tensor(v, dtype=torch.float32) for k, v in arrays.items()}
        )
        self.output_names = ["probabilities", "novel"] if model else []
        self.output_names += ["embeddings"] if encoder else []

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        if self.encoder is None:
            return self._classify(inputs)
        embeddings = self.encoder(inputs)
        if self.model and self.model.layer == "head":
            embeddings = self.encoder.project(embeddings)
        return (*self._classify(embeddings), embeddings)

    def _classify(self, embeddings: Tensor) -> tuple[Tensor, ...]:
        if self.model is None:
            return ()
        arrays, features = self.arrays, embeddings
        units = functional.normalize(embeddings, dim=1)
        if "axes" in arrays:
            features = functional.normalize((units - arrays["centre"]) @ arrays["axes"], dim=1)
        elif "bank" in arrays:
            nearness = -_squared_distances(embeddings, arrays["bank"])
            found = nearness.topk(min(NEIGHBOURS, len(arrays["bank"])), dim=1).indices
            features = arrays["votes"][found].mean(dim=1)
        chances = (features @ arrays["weights"] + arrays["offsets"]).softmax(dim=1)
        away = _squared_distances(units, arrays["class_centres"]).amin(dim=1)
        return chances, away > self.model.territory.reach**2


def _squared_distances(points: Tensor, rows: Tensor) -> Tensor:
    centre = rows.mean(dim=0)
    points, rows = points - centre, rows - centre
    return points.square().sum(dim=1, keepdim=True) - 2 * points @ rows.T + rows.square().sum(dim=1)
