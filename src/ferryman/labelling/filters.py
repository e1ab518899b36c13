"""Limit the page to the images with one value in a column, such as those of one slide."""

from functools import cached_property
from posixpath import dirname

import numpy as np

from ferryman.core.columns import text_column
from ferryman.core.errors import FerrymanError
from ferryman.core.groups import FOLDER
from ferryman.core.samples import Samples

_MOST_VALUES = 1_000


class Filter:
    """`passing` marks the images that have the `chosen` column and value, or all without one."""

    def __init__(self, samples: Samples) -> None:
        self._samples, self.passing = samples, np.ones(len(samples), bool)
        self.chosen: tuple[str, str] | None = None

    @cached_property
    def _columns(self) -> dict[str, np.ndarray]:
        return {FOLDER: text_column([*map(dirname, self._samples.ids)]), **self._samples.columns}

    @cached_property
    def choices(self) -> dict[str, list[str]]:
        """The values of each column that divides the images into groups."""
        values = {name: sorted({*column}) for name, column in self._columns.items()}
        most = min(_MOST_VALUES, len(self._samples) // 2)
        return {name: each for name, each in values.items() if 1 < len(each) <= most}

    def choose(self, column: str | None, value: str) -> None:
        if column is None:
            self.chosen, self.passing = None, np.ones(len(self._samples), bool)
        elif value in self.choices.get(column, ()):
            self.chosen, self.passing = (column, value), self._columns[column] == value
        else:
            raise FerrymanError(f"No image has {value!r} as its {column}. Reload the page.")
