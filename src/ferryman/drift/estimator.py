"""What a reference learns from a source of some size, and its stored form."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ferryman.classifiers.adaptation.source_model import SourceModel
from ferryman.drift.camera_faults import Appearance
from ferryman.drift.group_variation import GroupVariation
from ferryman.drift.movement import SourceMoments
from ferryman.drift.performance import Performance, SourcePredictions
from ferryman.theory.points import LabelledPoints


@dataclass(frozen=True)
class Estimator:
    """`classes` are the model's, as positions in the reference's names."""

    model: SourceModel
    classes: np.ndarray
    performance: Performance
    appearance: Appearance | None
    seed: int
    variation: GroupVariation | None = None

    @classmethod
    def measure(
        cls,
        model: SourceModel,
        side: LabelledPoints,
        predictions: SourcePredictions | None,
        groups: np.ndarray | None,
        appearance: Appearance | None,
        seed: int,
    ) -> "Estimator":
        performance = Performance.measure(model, side, predictions)
        variation = None if groups is None else GroupVariation.measure(model, performance, groups)
        return cls(model, side.classes, performance, appearance, seed, variation)

    @cached_property
    def moments(self) -> SourceMoments:
        return SourceMoments(self.model, self.variation)

    def to_stored(self) -> tuple[dict[str, Any] | None, dict[str, Any]]:
        """The appearance's part of a JSON document, and named arrays."""
        stated = None
        parts: dict[str, Mapping[str, Any]] = {
            "model": self.model.arrays(),
            "performance": vars(self.performance),
            "variation": vars(self.variation) if self.variation else {},
        }
        if usual := self.appearance:
            stated, parts["appearance"] = usual.to_stored()
        return stated, {f"{name}.{key}": v for name in parts for key, v in parts[name].items()}

    @classmethod
    def from_stored(
        cls,
        stated: Mapping[str, Any] | None,
        arrays: Mapping[str, Any],
        classes: np.ndarray,
        seed: int,
    ) -> "Estimator | None":
        def part(name: str) -> dict[str, Any]:
            values = {key: np.asarray(each) for key, each in with_prefix(name, arrays).items()}
            return {key: each if each.ndim else each.item() for key, each in values.items()}

        if not part("model"):
            return None
        appearance = Appearance.from_stored(stated, part("appearance")) if stated else None
        variation = GroupVariation(**part("variation")) if part("variation") else None
        model, performance = SourceModel.from_arrays(part("model")), part("performance")
        return cls(model, classes, Performance(**performance), appearance, seed, variation)


def with_prefix(name: str, arrays: Mapping[str, Any]) -> dict[str, Any]:
    """The arrays whose keys start with `name` and a dot, without those."""
    start = f"{name}."
    return {key.removeprefix(start): arrays[key] for key in arrays if key.startswith(start)}
