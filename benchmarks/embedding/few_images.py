"""`predict` on ten images as a whole process, against one that only imports torch and timm."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from PIL import Image

import ferryman
from benchmarks import common
from benchmarks.timing import ratio_of, seconds


def measured(args, encoder: str, folder: Path) -> dict:
    images = ferryman.load_images(args.data / "eurosat/test.parquet")
    model = ferryman.fit(images, limit=60, encoder=encoder, refine="on", out=folder / "model").out
    (folder / "ten").mkdir()
    for row in range(10):
        Image.fromarray(images[row]).save(folder / f"ten/{row}.jpg")
    lines = {
        "predict": ["-m", "ferryman", "predict", folder / "ten", "--model", model],
        "import": ["-c", "import torch, timm"],
    }
    # An installed package has its bytecode.
    environment = {k: v for k, v in os.environ.items() if k != "PYTHONDONTWRITEBYTECODE"}
    run = partial(subprocess.run, env=environment, check=True, capture_output=True)
    rounds = [
        [seconds(partial(run, [sys.executable, *line])) for line in lines.values()]
        for _ in range(1 + args.rounds)
    ]
    ours, theirs = zip(*rounds[1:], strict=True)
    return {
        "predict": common.spread(ours),
        "import": common.spread(theirs),
        "ratio": ratio_of(ours, theirs),
    }


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--rounds", type=int, default=5)
    given = options.parse_args()
    for name, spec in common.ENCODERS.items():
        with tempfile.TemporaryDirectory() as scratch:
            common.publish(given, f"few-images-{name}", measured(given, spec, Path(scratch)))
