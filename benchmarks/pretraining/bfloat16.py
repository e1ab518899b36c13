"""DM on a CPU in bfloat16 against float32, on CIFAR-10's tuning images.

A CPU without bfloat16 emulates it, which shows its effect on accuracy but not its speed.
"""

import argparse
import os

import torch

from benchmarks import common
from benchmarks.pretraining.trials import trial

if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--steps", type=int, default=300)
    options.add_argument("--seeds", type=int, nargs="+", default=[0, 1])
    args = options.parse_args()
    found: dict[str, list] = {"float32": [], "bfloat16": []}
    for seed in args.seeds:
        for setting, (name, runs) in enumerate(found.items()):
            os.environ["FERRYMAN_BFLOAT16"] = str(setting)
            own = argparse.Namespace(data=args.data, work=args.work / name, device="cpu")
            runs.append(trial(own, "dm", tuning=True, steps=args.steps, seed=seed))
    keys = "knn", "linear", "5-shot", "seconds"
    figures = {
        name: {key: [run[key] for run in runs] for key in keys} for name, runs in found.items()
    }
    native = [k for k, has in torch.cpu.get_capabilities().items() if has and "bf16" in k]
    common.publish(args, "bfloat16", figures | {"instructions for bfloat16": native})
