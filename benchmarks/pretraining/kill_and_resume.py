"""Kill training with SIGKILL at random moments, half of them during a save, and resume it."""

import json
import multiprocessing
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np

import ferryman
from benchmarks import common
from ferryman.core.atomic import PARTIAL_SUFFIX


def train(out: Path) -> None:
    images = np.random.default_rng(0).integers(0, 256, (40, 16, 16, 3), dtype=np.uint8)
    options = {"arch": "convnet", "batch_size": 8, "steps": 14, "checkpoint_every": 3}
    ferryman.pretrain(images, out=out, matcher="critic", resume=True, device="cpu", **options)


def outcome(run: Path) -> tuple[bytes, list]:
    rows = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    return (run / "encoder.safetensors").read_bytes(), [(row["step"], row["loss"]) for row in rows]


def survive(folder: Path, kills: int, seed: int) -> dict[str, int]:
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(
        ["ferryman.training.pretraining", "torch._dynamo", "matplotlib.figure"]
    )

    def start(run: Path):
        process = processes.Process(target=train, args=(run,))
        process.start()
        return process

    def saving(run: Path) -> bool:
        return any(run.glob(f".*{PARTIAL_SUFFIX}"))

    whole, began = start(folder / "whole"), time.monotonic()
    whole.join()
    length, expected = time.monotonic() - began, outcome(folder / "whole")
    rng, run = np.random.default_rng(seed), folder / "killed"
    counts = {"kills": 0, "during_a_save": 0, "identical": 0}
    while counts["kills"] < kills:
        shutil.rmtree(run, ignore_errors=True)
        victim, aims_at_a_save = start(run), counts["kills"] % 2
        victim.join(rng.uniform(0, 0.7 * length))
        while aims_at_a_save and victim.is_alive() and not saving(run):
            time.sleep(0.0005)
        victim.kill()
        victim.join()
        if victim.exitcode == 0 or (aims_at_a_save and not saving(run)):
            continue
        counts["kills"] += 1
        counts["during_a_save"] += saving(run)
        resumed = start(run)
        resumed.join()
        counts["identical"] += resumed.exitcode == 0 and outcome(run) == expected
    return counts


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--kills", type=int, default=50)
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        common.publish(args, "faults", survive(Path(scratch), args.kills, seed=0))
