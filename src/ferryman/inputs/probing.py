"""Whether a training and a test set can be probed."""

import numpy as np

from ferryman.core.embeddings import Embeddings
from ferryman.core.errors import FerrymanError, listed
from ferryman.core.warnings import warn
from ferryman.inputs.classes import check_shared_classes, classes_of
from ferryman.inputs.opening import Opened


def check_probe_sets(
    opened: list[Opened], shots: int | None, ways: int | None, n_encoders: int
) -> None:
    """`opened` is the training set, and the test set if there is one."""
    if n_encoders > 1 and (files := [data for data in opened if isinstance(data, Embeddings)]):
        raise FerrymanError(f"{files[0].name} holds embeddings. To compare encoders, pass images.")
    train, test = opened[0], opened[-1]
    known, tested = classes_of(train), classes_of(test)
    if len(known) < 2:
        raise FerrymanError(f"{train.name} has the single class {known[0]!r}. A probe needs two.")
    check_shared_classes(train, test)
    if ways and ways > len(known):
        raise FerrymanError(
            f"--ways is {ways}, but {train.name} has {len(known)} classes. Lower it."
        )
    if unknown := [name for name in tested if name not in known]:
        fate = "are in no task" if ways else "count as errors"
        warn(f"{train.name} lacks the test classes {listed(unknown)}, whose images {fate}.")
    if absent := [name for name in known if name not in tested]:
        warn(f"{test.name} has no image of {listed(absent)}, so those go untested.")
    counts = np.bincount(train.labels)
    if shots and (short := [train.class_names[c] for c, n in enumerate(counts) if 0 < n < shots]):
        warn(f"{train.name} has fewer than {shots} images of {listed(short)}. All are used.")
