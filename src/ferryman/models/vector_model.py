"""What the models that work on one embedding per image have in common."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ferryman.core.embeddings import Embeddings, check_space, from_arrays
from ferryman.core.errors import FerrymanError
from ferryman.data.memory import as_array
from ferryman.models.model import Model, ids_of
from ferryman.models.predictions import Predictions


@dataclass(frozen=True, eq=False, repr=False)
class VectorModel(Model):
    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def _on_vectors(self, ids: list[str], vectors: np.ndarray) -> Predictions: ...

    def _predicted(self, data: Any) -> Predictions:
        if isinstance(data, Embeddings):
            self._check(data)
            ids, vectors = data.ids, data.embeddings
        elif self.extractor is None:
            raise FerrymanError(
                f"The model {self.name} was fitted on embeddings and has no encoder, so it cannot "
                "take images. Pass embeddings, or fit it again with the encoder that made them."
            )
        else:
            vectors = self.extractor(data).vectors
            ids = ids_of(data, len(vectors))
        return self._on_vectors(ids, vectors)

    def _with_encoder_loaded(self, device: str | None) -> Self:
        loaded = super()._with_encoder_loaded(device)
        if loaded.extractor and (width := loaded.extractor.width) != self.width:
            raise FerrymanError(
                f"The encoder in {self.name} gives {width} values per image, but its classifier "
                f"takes {self.width}. Restore the folder, or fit the model again."
            )
        return loaded

    def _check(self, embeddings: Embeddings) -> None:
        check_space(f"The model {self.name}", self.width, self.meta, embeddings)

    def _opened(self, given: Any) -> Any:
        if getattr(given, "ndim", None) in (1, 2) and (array := as_array(given)).dtype.kind == "f":
            if array.shape[-1] != self.width:
                raise FerrymanError(
                    f"An array of floats with shape {array.shape} is taken as embeddings, but the "
                    f"model {self.name} takes {self.width} values per image. If it is one "
                    "greyscale image, pass array[..., None]."
                )
            return from_arrays({"embeddings": np.atleast_2d(array)}, "The array")
        return super()._opened(given)
