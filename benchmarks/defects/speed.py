"""The time for one frame beside PatchCore's, and how time and size depend on the good images.

The rival runs in its own environment, whose interpreter `--rivals-python` names, and the two take
turns. Both start from a decoded bottle of 320 px, and end with a score and a map.
"""

import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets import defect_sets

ROUNDS, FRAMES, GOOD = 3, 8, (32, 64, 200)
RIVALS = "patchcore-wide_resnet50_2", "patchcore-resnet18"


def seconds(model, image) -> float:
    began = time.perf_counter()
    model.predict(image).maps[0]
    return time.perf_counter() - began


def main() -> None:
    options = common.parser(__doc__)
    options.add_argument("--rivals-python", required=True)
    args = options.parse_args()
    parts, models, figures = defect_sets.load(args.data, "bottle"), {}, {}
    train, test = defect_sets.sides(parts, 0)
    for encoder, n in [*(("dinov2", n) for n in GOOD), ("resnet18", defect_sets.GOOD)]:
        with tempfile.TemporaryDirectory() as folder:
            good = np.stack([*map(parts.image, train[:n])])
            fitted = ferryman.fit(good, normal="good", encoder=common.ENCODERS[encoder], out=folder)
            size = sum(file.stat().st_size for file in Path(folder).iterdir())
            models[encoder, n], figures[f"MB, {encoder}, {n}"] = (
                ferryman.load_model(fitted),
                size / 1e6,
            )
    for rival in RIVALS:
        command = [args.rivals_python, "-m", "benchmarks.defects.rivals", "--serve-times"]
        command += ["--data", str(args.data), "--rivals", rival]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(command, text=True, bufsize=1, **pipes) as other:
            times = []
            for row in test[: 1 + ROUNDS * FRAMES]:
                other.stdin.write(f"{row}\n")
                theirs, image = float(other.stdout.readline()), parts.image(row)
                times.append([theirs, *(seconds(model, image) for model in models.values())])
        theirs, *ours = np.median(np.reshape(times[1:], (ROUNDS, FRAMES, -1)), axis=1).T
        figures[f"seconds, {rival}"] = common.spread(theirs)
        for (encoder, n), own in zip(models, ours, strict=True):
            figures[f"{rival} over {encoder}, {n}"] = common.spread(theirs / own)
    common.publish(args, "defects-speed", figures)


if __name__ == "__main__":
    main()
