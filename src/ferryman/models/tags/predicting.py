"""Write the tags of a set of any size, and keep what is needed to score them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from ferryman.core.errors import counted
from ferryman.core.tags import Tags
from ferryman.core.warnings import warn
from ferryman.data.images import ImagesOrEmbeddings
from ferryman.models.predicting import MOST_PROBABILITIES_KEPT
from ferryman.models.prediction_files import prediction_rows, tag_table
from ferryman.models.predictions import Predictions
from ferryman.models.predictor import Batch


@dataclass(frozen=True)
class Tagged:
    """`truth` and `probabilities` are those of the checked images that the model has not seen."""

    predictions: Predictions
    engine: str
    counts: dict[str, int]
    truth: Tags
    probabilities: np.ndarray


def tag_all(
    data: ImagesOrEmbeddings, batches: Iterator[Batch], out: Path | None, is_stored: bool
) -> Tagged:
    first = next(batches)
    names, counts, n_fitted = first.predictions.classes, Counter[str](), 0
    checked = np.flatnonzero(data.samples.tags.known if data.samples.tags else [])
    row_of = {data.ids[row]: row for row in checked.tolist()}
    too_many = is_stored and len(data) * len(names) > MOST_PROBABILITIES_KEPT
    parts, rows, probabilities = [], list[int](), []
    header = next(tag_table(first.predictions))
    with prediction_rows(out, header) if out else nullcontext(None) as write:
        for batch in chain([first], batches):
            found = batch.predictions
            if write:
                write([*tag_table(found)][1:])
            counts.update(chain.from_iterable(found.tags or ()))
            known = np.array([each in row_of for each in found.ids])
            scored = known if batch.fitted is None else known & ~batch.fitted
            n_fitted += int(known.sum() - scored.sum())
            rows += [row_of[found.ids[row]] for row in np.flatnonzero(scored)]
            probabilities.append(np.asarray(found.probabilities)[scored])
            parts.append(replace(found, probabilities=None) if too_many else found)
    if n_fitted:
        warn(
            f"The model was fitted on {counted(n_fitted, 'labelled image')} of {data.name}, which "
            "the figures leave out."
        )
    truth = (data.samples.tags or Tags.unchecked(0)).take(np.array(rows, int)).on(names)
    counted_tags = {name: counts[name] for name in names}
    return Tagged(
        Predictions._joined(parts), first.engine, counted_tags, truth, np.concatenate(probabilities)
    )
