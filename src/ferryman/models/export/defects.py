"""A model for defects as one torch module, for export."""

from typing import cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ferryman.classifiers.anomaly import WORST, PatchDetector
from ferryman.core.composite import Composite
from ferryman.embedding.tiles import tiled
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.patches import Levels, grid_only
from ferryman.models.defects.model import DefectModel
from ferryman.models.export.graph import Exported


class ExportedDetector(Exported):
    """Its input has the size of all tiles together, and so have its maps."""

    def __init__(self, encoder: Encoder, model: DefectModel) -> None:
        super().__init__(encoder, None)
        self._levels = Levels.of(encoder)
        self._tiling, self._threshold = model.tiling, model.threshold
        arrays = model.detector.arrays().items()
        self.arrays = nn.ParameterDict({k: torch.tensor(v.astype(np.float32)) for k, v in arrays})
        self.output_names = ["scores", "failed", "maps"]
        self.shape = [encoder.channels, *model.tiling.input_shape]
        height, width = model.tiling.input_shape
        self.metadata = {
            "format": self.metadata["format"],
            "task": model.task,
            "class_names": model.classes,
            "threshold": model.threshold,
            "false_alarms": model.false_alarms,
            "preprocessing": {"height": height, "width": width, "interpolation": "bicubic"},
        }
        if stated := Composite.of(model.meta).to_dict():
            self.metadata["composite"] = stated
        self.eval()

    def forward(self, inputs: Tensor) -> tuple[Tensor, ...]:
        detector, patches = PatchDetector(**self.arrays), tiled(self._tiling, inputs, self._grids)
        found = detector.scores(detector.residuals(patches))
        scores = found.topk(min(WORST, found.shape[1]), dim=1).values.mean(dim=1)
        grids = found.unflatten(1, (1, *self._tiling.shape))
        maps = functional.interpolate(grids, self._tiling.input_shape, mode="bilinear")
        y, x = ((torch.arange(n) - self._tiling.offset).clamp(0, n - 1) for n in maps.shape[2:])
        return scores, scores > self._threshold, maps[:, 0, y][:, :, x]

    def _grids(self, windows: Tensor) -> Tensor:
        levels = self._levels
        return grid_only(cast(Encoder, self.encoder), levels, levels.for_defects(), windows)
