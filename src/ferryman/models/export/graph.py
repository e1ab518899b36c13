"""An encoder and a model's classifier as one torch module, for export."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.core.composite import Composite
from ferryman.core.errors import RunFailedError
from ferryman.core.formats import FORMAT
from ferryman.encoders.encoder import Encoder
from ferryman.models.class_model import ClassModel

_ROUNDING = 1e-2


class Exported(nn.Module):
    """Without an encoder its input is embeddings. Without a model they are its only output."""

    def __init__(self, encoder: Encoder | None, model: ClassModel | None) -> None:
        super().__init__()
        self.encoder, self.model = encoder, model
        self._layer, arrays = model.layer if model else "backbone", {}
        if model:
            arrays = model._arrays()
            if "bank" in arrays:
                arrays["votes"] = np.eye(len(model.classes))[arrays.pop("bank_labels")]
        self.arrays = nn.ParameterDict(
            {k: torch.tensor(v, dtype=torch.float32) for k, v in arrays.items()}
        )
        self.output_names = ["probabilities", "novel"] if model else []
        self.output_names += ["embeddings"] if encoder else []
        self.review_below = model.review_below if model else None
        self.output_names += ["review"] * (self.review_below is not None)
        self.input_name = "images" if encoder else "embeddings"
        self.metadata: dict[str, Any] = {"format": FORMAT}
        if model:
            self.metadata["class_names"], self.shape = model.classes, [model.width]
        if self.review_below is not None:
            self.metadata["review_below"] = self.review_below
        if encoder:
            self.metadata["preprocessing"] = encoder.preprocessing.to_dict()
            self.shape = [encoder.channels, *[encoder.preprocessing.image_size] * 2]
            made_from = model.meta if model else encoder.origin.get("data")
            if stated := (Composite.of(made_from) if made_from else Composite()).to_dict():
                self.metadata["composite"] = stated
        self.eval()

    def example(self, n: int) -> Tensor:
        return torch.rand(n, *self.shape, generator=torch.Generator().manual_seed(0))

    @torch.no_grad()
    def difference(self, run: Callable[[Tensor], Any]) -> float:
        """The largest between its outputs and those of `run`, for one input and for three.

        One that is beyond rounding is an error, so that no such file is kept.
        """
        largest = 0.0
        for inputs in (self.example(1), self.example(3)):
            both = (
                each if isinstance(each, tuple | list) else [each]
                for each in (self(inputs), run(inputs))
            )
            for name, ours, theirs in zip(self.output_names, *both, strict=True):
                if name in ("novel", "review", "failed", "tags"):  # Rounding can turn a flag.
                    continue
                found = float(np.abs(ours.numpy() - np.asarray(theirs, float)).max())
                if not found <= _ROUNDING * max(1.0, float(ours.abs().max())):
                    raise RunFailedError(
                        f"When read back, the export's {name} differ from Ferryman's by "
                        f"{found:.1e}, so nothing was written. Try another --format."
                    )
                largest = max(largest, found)
        return largest

    def forward(self, inputs: Tensor) -> Tensor | tuple[Tensor, ...]:
        embeddings = self.embed(inputs)
        if self.model is None:
            return embeddings
        probabilities, novel = self._classify(self.model, embeddings)
        outputs = [probabilities, novel, *[embeddings] * (self.encoder is not None)]
        if self.review_below is not None:
            outputs.append(novel | (probabilities.amax(dim=1) < self.review_below))
        return tuple(outputs)

    def embed(self, inputs: Tensor) -> Tensor:
        if self.encoder is None:
            return inputs
        features = self.encoder(inputs)
        return self.encoder.project(features) if self._layer == "head" else features

    def _classify(self, model: ClassModel, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        arrays, features = self.arrays, embeddings
        units = functional.normalize(embeddings, dim=1)
        if "axes" in arrays:
            features = functional.normalize((units - arrays["centre"]) @ arrays["axes"], dim=1)
        elif "bank" in arrays:
            nearness = -_squared_distances(embeddings, arrays["bank"])
            found = nearness.topk(
                min(model.classifier.n_neighbours, len(arrays["bank"])), dim=1
            ).indices
            features = arrays["votes"][found].mean(dim=1)
        probabilities = (features @ arrays["weights"] + arrays["offsets"]).softmax(dim=1)
        centres = arrays["class_centres"]
        unrefined = functional.normalize(embeddings[:, : centres.shape[1]], dim=1)
        away = _squared_distances(unrefined, centres).amin(dim=1)
        return probabilities, away > model.detector.radius**2


def _squared_distances(points: Tensor, rows: Tensor) -> Tensor:
    centre = rows.mean(dim=0)
    points, rows = points - centre, rows - centre
    return points.square().sum(dim=1, keepdim=True) - 2 * points @ rows.T + rows.square().sum(dim=1)
