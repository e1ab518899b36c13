"""How long `ferryman monitor add` takes, start-up included, after 10 batches and after 1,000.

The batches are 100 of EuroSAT's embeddings each, with a little noise so that each is new.
"""

import subprocess
import sys
import tempfile
from itertools import count
from pathlib import Path

import numpy as np

import ferryman
from benchmarks import common
from benchmarks.datasets.camera_faults import Feed
from benchmarks.timing import seconds

LENGTHS, ROUNDS = (10, 1_000), 9

if __name__ == "__main__":
    args = common.parser(__doc__).parse_args()
    feed, rng, numbers = Feed(args, "eurosat"), np.random.default_rng(0), count()
    points, labels = feed.plain.embeddings, feed.plain.labels

    def batch() -> np.ndarray:
        chosen = points[rng.choice(feed.pool, 100, replace=False)]
        return np.float32(chosen + rng.normal(0, 1e-3, chosen.shape))

    def timed(folder: Path) -> float:
        np.savez(file := folder.parent / f"{next(numbers)}.npz", embeddings=batch())
        command = [sys.executable, "-m", "ferryman", "monitor", "add", folder, file]
        return seconds(lambda: subprocess.run(command, capture_output=True, check=True))

    with tempfile.TemporaryDirectory() as place:
        folders = [Path(place, str(length)) for length in LENGTHS]
        for length, folder in zip(LENGTHS, folders, strict=True):
            ferryman.monitor.start((points[-1_000:], labels[-1_000:]), out=folder)
            for _ in range(length):
                ferryman.monitor.add(folder, batch())
        times = np.array([[timed(folder) for folder in folders] for _ in range(ROUNDS)])
    figures = {f"seconds after {n}": common.spread(times[:, i]) for i, n in enumerate(LENGTHS)}
    common.publish(args, "adding", figures | {"ratio": common.spread(times[:, 1] / times[:, 0])})
