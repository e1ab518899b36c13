"""Match the columns of a user's classifier to the classes of the data."""

import numpy as np

from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn
from ferryman.data.classes import classes_of
from ferryman.data.sources import Opened


def names_for_numbers(numbers: list[str], labelled: Opened | None, classifier: str) -> list[str]:
    """For a classifier that knows its classes only by number."""
    known = [] if labelled is None else classes_of(labelled)
    if labelled is None or set(known) <= set(numbers):
        if not known:
            warn(f"{classifier} does not name its classes, so they are numbered. Give --classes.")
        return numbers
    order = labelled.class_names
    if sorted(map(int, numbers)) != list(range(len(order))):
        if set(known) & set(numbers):
            return numbers
        raise FerrymanError(
            f"{classifier} has {len(numbers):,} classes without names, and {labelled.name} has "
            f"{len(order):,} ({listed(order, 4)}). Give --classes, with a name for each output."
        )
    warn(
        f"{classifier} does not name its classes. Assumed, as in {labelled.name}: "
        f"{listed(order, 12)}. Give --classes if it has another order."
    )
    return [order[int(number)] for number in numbers]


def merged(logits: np.ndarray, names: list[str]) -> tuple[np.ndarray, list[str]]:
    """Columns of one name become one. Their largest counts, so that no prediction changes."""
    distinct = list(dict.fromkeys(names))
    if len(distinct) == len(names):
        return logits, names
    position = {name: column for column, name in enumerate(distinct)}
    largest = np.full((len(distinct), len(logits)), -np.inf)
    np.maximum.at(largest, [position[name] for name in names], logits.T)
    return largest.T, distinct
