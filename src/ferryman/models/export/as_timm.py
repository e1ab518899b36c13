"""A folder that `timm.create_model("local-dir:FOLDER", pretrained=True)` loads."""

from pathlib import Path
from typing import Any

import timm
import torch

from ferryman.encoders.encoder import Encoder
from ferryman.encoders.timm_models import stated_preprocessing
from ferryman.models.export.folders import library_folder, own_encoder
from ferryman.models.export.graph import Exported

# These describe published weights, which the folder need not hold.
_STALE = ("test_input_size", "test_crop_pct", "tag", "label_names", "label_descriptions", "license")


def write(module: Exported, out: Path) -> float:
    encoder = own_encoder(module, "timm")
    backbone: Any = encoder.backbone.to(memory_format=torch.contiguous_format)
    wanted = encoder.preprocessing
    backbone.pretrained_cfg = {
        **{key: value for key, value in backbone.pretrained_cfg.items() if key not in _STALE},
        "num_classes": 0,
        "input_size": tuple(module.shape),
        "mean": wanted.mean,
        "std": wanted.std,
        "crop_pct": wanted.crop_share,
        "crop_mode": "squash" if wanted.squash else "border" if wanted.pad else "center",
        "interpolation": wanted.interpolation,
    }
    with library_folder(out) as folder, torch.random.fork_rng(devices=[]):
        options = encoder.architecture["options"]
        timm.models._hub.save_for_hf(backbone, folder, model_args=options, safe_serialization=True)
        again = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
        read = Encoder(again, encoder.width, stated_preprocessing(again), encoder.architecture, {})
        return module.difference(read)
