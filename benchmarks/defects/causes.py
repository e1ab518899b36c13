"""Whether `audit` and `monitor` tell more defects from a change that makes good parts fail.

A model is fitted on 64 good images, which are the reference too. Each batch has 40 images of other
parts: all good, 30% defective, or all good after a change. It counts the batches in which more
fail than usual, by the cause that is given.
"""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from PIL import ImageEnhance, ImageFilter

import ferryman
from benchmarks import common
from benchmarks.datasets import defect_sets
from benchmarks.defects import detection
from ferryman.core.settings import Settings
from ferryman.drift.failures import FailureReference
from ferryman.models.defects.predictor import DefectPredictor

BATCH, DEFECTIVE, DRAWS = 40, 12, 10
_RNG = np.random.default_rng(0)
CHANGES = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.15),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(2.0),
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(4)),
    "noisy": lambda image: np.asarray(image) + _RNG.normal(0, 20, (*image.size[::-1], 3)),
    "lit from one side": lambda image: (
        np.asarray(image) * np.linspace(0.1, 1.6, image.width)[:, None]
    ),
}


def causes(data: detection.Inspected) -> dict:
    parts, found = data.parts, defaultdict(Counter)
    train, test = defect_sets.sides(replace(parts, official_test=np.zeros(len(parts), bool)), 0)
    train = np.sort(train[parts.kinds[train] == 0][: defect_sets.GOOD])
    model = replace(data.fit(train).model, extractor=data.store.extractor)
    predictor = DefectPredictor(model, None, Settings(), None)
    source = data.store.images.take(train)
    reference = FailureReference.of(
        predictor.scored(source)[0], source, model.record, model.held_out
    )

    def count(case: str, scored, images) -> None:
        each = reference.assess(scored, images)
        found[case][each.diagnosis.cause if each.rate.low > reference.limit else "no rise"] += 1

    good, bad = test[parts.kinds[test] == 0][: 2 * BATCH], test[parts.kinds[test] > 0][:BATCH]
    images = data.store.images.take(rows := np.sort(np.append(good, bad)))
    (scored,) = predictor.scored(images)
    for _ in range(DRAWS):
        for case, n in (("good", 0), ("more defects", DEFECTIVE)):
            drawn = np.append(_RNG.permutation(good)[: BATCH - n], _RNG.permutation(bad)[:n])
            places = np.flatnonzero(np.isin(rows, drawn))
            count(case, scored.take(places), images.take(places))
    for case, change in CHANGES.items():
        changed = (np.clip(change(parts.image(row)), 0, 255) for row in good[:BATCH])
        images = ferryman.load_images([each.astype(np.uint8) for each in changed])
        count(case, predictor.scored(images)[0], images)
    return found


if __name__ == "__main__":
    given = detection.options(__doc__).parse_args()
    for name in given.sets:
        print(f"\n{name}")
        inspected = detection.Inspected(given, name, given.encoder)
        common.publish(given, f"defects-causes-{name}{'-tuning' * given.tuning}", causes(inspected))
