"""One batch as the history keeps it."""

from dataclasses import dataclass
from datetime import date, datetime

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError
from ferryman.data.images import ImageSet
from ferryman.inputs.opening import Opened
from ferryman.inputs.remembered import digest
from ferryman.monitoring.alarm import Labels
from ferryman.monitoring.reading import Reading
from ferryman.stats.vectors import row_keys


@dataclass(frozen=True)
class Batch:
    """`keys` identify its images by their content. `examples` are ids to show, whatever happens."""

    name: str
    date: str
    ids: list[str]
    keys: np.ndarray
    reading: Reading
    labels: Labels
    examples: list[str]


def keys_of(opened: Opened, embedded: Embeddings) -> np.ndarray:
    """An image's bytes are steadier than its embedding, which rounding moves."""
    if not isinstance(opened, ImageSet):
        return row_keys(embedded.embeddings)
    read = opened.with_ids(embedded.ids)
    return np.array([int(digest(read, row), 16) for row in range(len(read))])


def date_text(given: object) -> str:
    """A day, or a moment in local time, in ISO form."""
    text = given.isoformat() if isinstance(given, date) else str(given).strip()
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise FerrymanError(
            f"--date {text!r} is not a date. Write it as 2026-03-31, or 2026-03-31T14:00."
        ) from None
    if len(text) <= len("2026-03-31"):
        return moment.date().isoformat()
    moment = moment.astimezone().replace(tzinfo=None) if moment.tzinfo else moment
    return moment.isoformat(timespec="seconds")


def is_before(first: str, second: str) -> bool:
    """A day is neither before nor after the moments in it."""
    length = min(len(first), len(second))
    return first[:length] < second[:length]
