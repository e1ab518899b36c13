"""A model for tags as one torch module, for export."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.classifiers.tags import OWN_SHARE
from ferryman.core.composite import Composite
from ferryman.encoders.encoder import Encoder
from ferryman.models.export.graph import Exported
from ferryman.models.tags.model import TagModel


class ExportedTagger(Exported):
    def __init__(self, encoder: Encoder | None, model: TagModel) -> None:
        super().__init__(encoder, None)
        self._layer, self._neighbours = model.layer, model.classifier.n_neighbours
        arrays = vars(model.classifier) | {"thresholds": model.thresholds}
        self.arrays = nn.ParameterDict(
            {k: torch.tensor(v, dtype=torch.float32) for k, v in arrays.items()}
        )
        self.output_names = ["probabilities", "tags", *self.output_names]
        self.metadata |= {
            "task": model.task,
            "class_names": model.classes,
            "thresholds": model.thresholds.tolist(),
        }
        if encoder is None:
            self.shape = [model.width]
        elif stated := Composite.of(model.meta).to_dict():
            self.metadata["composite"] = stated
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        arrays, embeddings = self.arrays, self.embed(inputs)
        units = functional.normalize(embeddings, dim=1)
        points = functional.normalize((units - arrays["centre"]) @ arrays["axes"], dim=1)
        found = (points @ arrays["bank"].T).topk(self._neighbours, dim=1).indices
        blend = OWN_SHARE * points + (1 - OWN_SHARE) * arrays["smoothed"][found].mean(dim=1)
        features = torch.cat([functional.normalize(blend, dim=1), points], dim=1)
        probabilities = (features @ arrays["weights"] + arrays["offsets"]).sigmoid()
        return (
            probabilities,
            probabilities > arrays["thresholds"],
            *[embeddings] * (self.encoder is not None),
        )
