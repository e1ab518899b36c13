"""The text side of an image–text model, such as SigLIP or CLIP, which can guess a class by name."""

import re
from typing import Any

import numpy as np
import torch

from ferryman.core.errors import missing_extra
from ferryman.encoders.hf_models import hushed_transformers
from ferryman.encoders.hubs import failure_explained, hub_answers

_TEMPLATES = "a photo of a {}.", "an image of {}.", "{}"


class Prompts:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        model.vision_model = None  # The encoder has its own.
        self._model, self._tokenizer = model, tokenizer

    @classmethod
    def of(cls, source: str) -> "Prompts | None":
        """None for a model that knows no text."""
        with hushed_transformers() as transformers, failure_explained(source):
            place = {"local_files_only": not hub_answers(), "trust_remote_code": False}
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
        """Of each image with a class's name, in which Sea_lake and SeaLake are two words."""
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
