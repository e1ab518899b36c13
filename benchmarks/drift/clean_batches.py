"""How often an audit of a clean batch of 100 images warns, shows damage or asks for action.

The model and the source each have 1,000 images. With --tune, the batches are other images of
EuroSAT's training file.
"""

import argparse
import tempfile

import numpy as np

import ferryman
from benchmarks import common
from ferryman.report.next_steps import NOTHING, Commands, next_steps

EACH, BATCH, IMAGE_SIZE = 1_000, 100, 64
# The file for the model and the source, the file for the batches, and the first row of those.
TUNE = {"eurosat": ("eurosat/train", "eurosat/train", 2 * EACH)}
SCORE = {
    "eurosat": ("eurosat/train", "eurosat/test", 0),
    "plants": ("plants/lab", "plants/lab", 2 * EACH),
    "aerial": ("aerial/tiles", "aerial/tiles", EACH),
}


def audited(args: argparse.Namespace, known: str, new: str, start: int) -> dict:
    """If the file is too small for both, the model's own images are the source."""
    first, second = (ferryman.load_images(args.data / f"{name}.parquet") for name in (known, new))
    source = first.take(np.arange(EACH) + (0 if start == EACH else EACH))
    second = second.without_labels()
    starts = range(start, len(second) - BATCH + 1, BATCH)
    batches = [second.take(np.arange(row, row + BATCH)) for row in starts]
    with tempfile.TemporaryDirectory() as folder:
        options = {"encoder": common.ENCODERS["resnet18"], "image_size": IMAGE_SIZE}
        model = ferryman.fit(first.take(np.arange(EACH)), out=folder, **options)
        found = ferryman.audit(source, *batches, model=model)
    rows = [
        {
            "warned": bool(each.warnings or each.near_duplicates),
            "damaged": any(row.damaged for row in each.classes),
            "cause": bool(each.causes),
            "action": next_steps(each, found.source.accuracy, Commands({}, 1))[0].text != NOTHING,
        }
        for each in found.targets
    ]
    counts = {key: sum(row[key] for row in rows) for key in rows[0]}
    gaps = [
        abs(
            each.estimate.accuracy
            - sum(r.estimated_share * (r.estimated_accuracy or 0) for r in each.classes)
        )
        for each in found.targets
    ]
    disturbed = sum(any(row.values()) for row in rows)
    return counts | {"any": disturbed, "n": len(rows), "gap": max(gaps), "warnings": found.warnings}


if __name__ == "__main__":
    parser = common.parser(__doc__)
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    sets = TUNE if arguments.tune else SCORE
    figures = {name: audited(arguments, *files) for name, files in sets.items()}
    common.publish(arguments, "clean-batches" + "-tuning" * arguments.tune, figures)
