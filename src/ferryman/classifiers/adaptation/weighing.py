"""Two multinomial regressions on a shifted target's clues.

`benchmarks.drift.fit_shift_model` fits them to the tuning sets, and writes weighing.json.
"""

import json
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from ferryman.stats.vectors import softmax

_MOST_DEVIATIONS = 3  # A clue beyond what the regressions have seen counts no further.


class Composition(NamedTuple):
    """The chances that it holds most of the source's classes, mainly one of them, or none."""

    even: float
    lopsided: float
    unrelated: float


class Trust(NamedTuple):
    """The weights of three classifiers, chosen for a gain in accuracy with losses counted extra."""

    unadapted: float
    evenly: float
    mixture: float


def weigh(clues: dict[str, float]) -> tuple[Composition, Trust]:
    table = _table()
    values = standardised(np.array([clues[name] for name in table["clues"]]), table)
    composition, trust = (
        softmax(np.append(values, 1) @ table[name]).tolist() for name in ("composition", "trust")
    )
    return Composition(*composition), Trust(*trust)


def standardised(values: np.ndarray, table: dict[str, Any]) -> np.ndarray:
    deviations = (values - table["means"]) / table["deviations"]
    return deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)


@cache
def _table() -> dict[str, Any]:
    return json.loads((files("ferryman.classifiers.adaptation") / "weighing.json").read_bytes())
