"""Published encoders from timm and Hugging Face, each with its own preprocessing."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from PIL import Image

from ferryman.core.errors import FerrymanError
from ferryman.core.preprocessing import Preprocessing
from ferryman.encoders.encoder import Encoder
from ferryman.encoders.networks import TransformersBackbone, import_transformers, output_width

_SECONDS_TO_ANSWER = 8


def load_published(spec: str, image_size: int | None) -> Encoder:
    family, _, name = spec.partition(":")
    try:
        loader = _from_timm if family == "timm" else _from_transformers
        with _offline_if_unreachable():
            backbone, preprocessing, architecture = loader(name, image_size)
    except FerrymanError:
        raise
    except Exception as error:  # Unknown names and network faults arrive as many types.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise FerrymanError(
            f"The encoder {spec} could not be loaded: {cause} Check its name, that it is a vision "
            "model, and that huggingface.co can be reached."
        ) from error
    preprocessing = replace(preprocessing, image_size=image_size or preprocessing.image_size)
    width = output_width(backbone, spec, preprocessing.image_size)
    architecture = {"family": family, "name": name, **architecture}
    return Encoder(backbone, width, preprocessing, architecture, {"method": None, "init": spec})


@contextmanager
def _offline_if_unreachable() -> Iterator[None]:
    """Ask once. The hub's own client would retry every file for half a minute."""
    from huggingface_hub import constants, get_session

    was_offline = constants.HF_HUB_OFFLINE
    try:
        get_session().head(constants.ENDPOINT, timeout=_SECONDS_TO_ANSWER)
    except Exception:  # Which types a failed connection raises depends on the client's version.
        constants.HF_HUB_OFFLINE = True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = was_offline


def _from_timm(name: str, image_size: int | None) -> tuple[Any, Preprocessing, dict[str, Any]]:
    import timm

    fixed = getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
    options = {"img_size": image_size} if fixed and image_size else {}
    backbone = timm.create_model(name, pretrained=True, num_classes=0, **options)
    stated = timm.data.resolve_model_data_config(backbone)
    preprocessing = Preprocessing(
        image_size=stated["input_size"][-1],
        mean=tuple(stated["mean"]),
        std=tuple(stated["std"]),
        crop_share=min(1.0, stated["crop_pct"]),
        interpolation=stated["interpolation"],
        squash=stated["crop_mode"] == "squash",
    )
    return backbone, preprocessing, {"options": options}


def _from_transformers(name: str, _: int | None) -> tuple[Any, Preprocessing, dict[str, Any]]:
    transformers = import_transformers()
    stated = transformers.AutoImageProcessor.from_pretrained(name).to_dict()
    model = transformers.AutoModel.from_pretrained(name).float()
    shorter = stated["size"].get("shortest_edge")
    size = resized = shorter or stated["size"]["height"]
    if stated.get("do_center_crop"):
        size = stated["crop_size"]["height"]
    normalised = stated.get("do_normalize", True)
    preprocessing = Preprocessing(
        image_size=size,
        mean=tuple(stated["image_mean"]) if normalised else (0.0,) * 3,
        std=tuple(stated["image_std"]) if normalised else (1.0,) * 3,
        crop_share=stated.get("crop_pct") or min(1.0, size / resized),
        interpolation=Image.Resampling(int(stated["resample"])).name.lower(),
        squash=not shorter,
        crop_rounds_down=True,
    )
    return TransformersBackbone(model), preprocessing, {"config": model.config.to_dict()}
