"""Hugging Face models, which are loaded with all of their weights or refused."""

import inspect
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ferryman.core.errors import FerrymanError, listed, missing_extra
from ferryman.encoders.weights import failure_explained, hub_is_reachable

_CLASS_TOKEN = re.compile(r"(cls|class)_(token|embed)")
_TEMPLATES = "a photo of a {}.", "an image of {}.", "{}"


@contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Yield the library, with its reports and progress bars turned off."""
    try:
        import transformers
    except ImportError as error:
        raise missing_extra("A Hugging Face model", "hf") from error
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()
    hook = transformers.logging.set_tqdm_hook(
        lambda bar, args, options: bar(*args, **options | {"disable": True})
    )
    try:
        yield transformers
    finally:
        transformers.logging.set_tqdm_hook(hook)
        transformers.logging.set_verbosity(verbosity)


def load_whole(loader: Any, source: str | None, name: str, **options: Any) -> Any:
    """Load a model's vision part in float32, and refuse it if any weights are missing."""
    model, report = loader.from_pretrained(
        source,
        dtype=torch.float32,
        output_loading_info=True,
        ignore_mismatched_sizes=True,
        **options,
    )
    missing = {*report["missing_keys"], *(each[0] for each in report["mismatched_keys"])}
    if hasattr(model, "vision_model") and not hasattr(model, "classifier"):
        prefix, model = "vision_model.", model.vision_model
        missing = {key.removeprefix(prefix) for key in missing if key.startswith(prefix)}
    if "spatial_shapes" in inspect.signature(_vision_part(model).forward).parameters:
        raise FerrymanError(
            f"{name} takes a varying number of patches (NaFlex), not square images. "
            "Use a variant of it that has a fixed resolution."
        )
    if unweighted := {key for key in missing if key.startswith("pooler.")}:
        model.pooler = None
    for key in (tokens := {key for key in missing if key.endswith("mask_token")}):
        nn.init.zeros_(model.get_parameter(key))  # Never used, but it enters the fingerprint.
    if missing := missing - unweighted - tokens:
        raise FerrymanError(
            f"{name} has missing or wrongly shaped weights for {len(missing):,} of its tensors "
            f"({listed(sorted(missing), 3)}), which would be random. Save it again with "
            "save_pretrained, or correct its config.json."
        )
    return model.eval()


def resizing_options(model: Any) -> dict[str, bool]:
    resizable = "interpolate_pos_encoding" in inspect.signature(model.forward).parameters
    sides = getattr(model.config, "image_size", None)
    square = not isinstance(sides, list | tuple) or sides[0] == sides[1]  # It is assumed there.
    return {"interpolate_pos_encoding": True} if resizable and square else {}


class TransformersBackbone(nn.Module):
    """One vector per image: the pooled output, else the first token, else the feature map's mean.

    `pooling` is "mean" for a model whose tokens are all patches.
    """

    def __init__(self, model: Any, pooling: str | None = None) -> None:
        super().__init__()
        self.pooling = pooling
        self.model, self.options = model, resizing_options(model)
        # ViT's classifiers do not train its pooler.
        if model.config.model_type in ("vit", "deit"):
            model.pooler = None
        self._masks = model.config.model_type == "vit_mae"
        if self._masks:
            model.config.mask_ratio = 0.0

    @torch.no_grad()
    def choose_pooling(self, example: Tensor) -> None:
        if any(_CLASS_TOKEN.search(name) for name, _ in self.model.named_parameters()):
            return
        if self.model.config.model_type == "ijepa":  # Its pooler would read the first patch.
            self.model.pooler = None
        output = self._output(example)
        if getattr(output, "pooler_output", None) is None and output.last_hidden_state.ndim == 3:
            self.pooling = "mean"

    def forward(self, images: Tensor) -> Tensor:
        return self._embedding(self._output(images))

    def _output(self, images: Tensor) -> Any:
        order = {"noise": self._patch_order(images)} if self._masks else {}
        return self.model(pixel_values=images, **self.options, **order)

    def _embedding(self, output: Any) -> Tensor:
        if (pooled := getattr(output, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        hidden = output.last_hidden_state
        if hidden.ndim == 4:
            return hidden.mean(dim=(2, 3))
        return hidden.mean(dim=1) if self.pooling == "mean" else hidden[:, 0]

    def _patch_order(self, images: Tensor) -> Tensor:
        """Return noise that keeps the patches in order, because ViT-MAE shuffles them by it."""
        side = self.model.config.patch_size
        patches = (images.shape[2] // side) * (images.shape[3] // side)
        return torch.arange(patches, device=images.device).float().expand(images.shape[0], -1)

    def published_weights(self) -> dict[str, Tensor]:
        """Return the weights under their published names, which later versions can still read."""
        with quiet_transformers(), tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(Path(folder))
            files = map(safetensors.torch.load_file, Path(folder).glob("*.safetensors"))
            return {key: values.clone() for file in files for key, values in file.items()}

    def save_pretrained(self, folder: Path) -> None:
        weights = {key: w.cpu().contiguous() for key, w in self.model.state_dict().items()}
        self.model.save_pretrained(folder, state_dict=weights)

    @classmethod
    def restored(
        cls, config: dict[str, Any], weights: dict[str, Tensor], name: str, pooling: str | None
    ) -> "TransformersBackbone":
        """Rebuild a stored model from published names, or an earlier version's internal ones."""
        with quiet_transformers() as transformers:
            with torch.device("meta"):
                whole = transformers.AutoConfig.for_model(**config)
                shell = _vision_part(transformers.AutoModel.from_config(whole))
            copies = {key: values.clone() for key, values in weights.items()}
            model = load_whole(type(shell), None, name, config=shell.config, state_dict=copies)
            return cls(model, pooling)


def _vision_part(model: Any) -> Any:
    return getattr(model, "vision_model", model)


class Prompts:
    """The text model of SigLIP, CLIP or the like, which compares images with class names."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        model.vision_model = None  # The encoder has its own.
        self._model, self._tokenizer = model, tokenizer

    @classmethod
    def of(cls, source: str) -> "Prompts | None":
        """Load it, or return None for a model without a text part."""
        with quiet_transformers() as transformers, failure_explained(source):
            place = {"local_files_only": not hub_is_reachable(), "trust_remote_code": False}
            if not hasattr(transformers.AutoConfig.from_pretrained(source, **place), "text_config"):
                return None
            try:
                tokenizer = transformers.AutoTokenizer.from_pretrained(source, **place)
            except ImportError as error:
                raise missing_extra(f"The tokenizer of {source}", "hf") from error
            model = transformers.AutoModel.from_pretrained(source, dtype=torch.float32, **place)
            return cls(model.eval(), tokenizer)

    @torch.no_grad()
    def cosines(self, embeddings: np.ndarray, name: str) -> np.ndarray:
        """Return each image's similarity to a class name. Sea_lake and SeaLake are two words."""
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|[_\s]+", " ", name).lower()
        length = self._model.config.text_config.max_position_embeddings
        tokens = self._tokenizer(
            [template.format(words) for template in _TEMPLATES],
            padding="max_length",
            truncation=True,
            max_length=length,
            return_tensors="pt",
        )
        # SigLIP was trained on its padding, and CLIP never looks past the end.
        text = self._model.get_text_features(input_ids=tokens["input_ids"]).pooler_output
        unit = torch.nn.functional.normalize
        images = getattr(self._model, "visual_projection", torch.clone)(torch.tensor(embeddings))
        return (unit(images) @ unit(unit(text).mean(dim=0), dim=0)).numpy()
