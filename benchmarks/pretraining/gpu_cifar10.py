"""ResNet-18 from random weights on CIFAR-10, for a set time, with its probes.

A run that is cut off goes on when the command is repeated. With `--stop-after` it stops by itself
and scores what it has. The results folder gets the log and the backbone, in small files.
"""

import os
import shutil
import signal
import threading
import time
from pathlib import Path

import safetensors.torch

import ferryman
from benchmarks import common
from benchmarks.pretraining import trials
from ferryman.training.run_folder import METRICS_FILE, read_metrics

PIECE_BYTES = 15 * 2**20


def keep_backbone(run: Path, results: Path) -> None:
    """In half precision and in pieces, which `cat` joins into a safetensors file."""
    weights = ferryman.load_encoder(run).backbone.half().state_dict()
    content = safetensors.torch.save({name: each.contiguous() for name, each in weights.items()})
    for number, start in enumerate(range(0, len(content), PIECE_BYTES)):
        (results / f"backbone.{number}").write_bytes(content[start : start + PIECE_BYTES])


def main(args) -> None:
    alarm = threading.Timer(args.stop_after or 0, os.kill, (os.getpid(), signal.SIGTERM))
    alarm.daemon = True
    if args.stop_after:
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        alarm.start()
    options = {name: getattr(args, name) for name in ("minutes", "batch_size", "seed", "compile")}
    options |= trials.TINY | {"minutes": 0.005} if args.tiny else {"arch": "resnet18"}
    run = args.work / "runs" / trials.key_of(trials.describe(args.recipe, False, options))
    unlabelled, bank, held_out = trials.splits(args.data, "cifar10", False, args.tiny)
    began, finished = time.perf_counter(), True
    try:
        ferryman.pretrain(
            unlabelled, out=run, recipe=args.recipe, resume=True, device=args.device, **options
        )
    except KeyboardInterrupt as stop:
        print(stop)
        finished = False
    alarm.cancel()
    last = (read_metrics(run) or [{"step": 0, "seconds": 0}])[-1]
    figures = {
        "finished": finished,
        "steps": last["step"],
        "seconds in steps": last["seconds"],
        "seconds of this command, with compiling": time.perf_counter() - began,
        "views per second": 2 * options["batch_size"] * last["step"] / (last["seconds"] or 1),
    }
    common.publish(args, "gpu-track", figures)
    if last["step"]:
        shutil.copy(run / METRICS_FILE, common.results_folder(args))
        keep_backbone(run, common.results_folder(args))
        figures |= trials.scores(run, bank, held_out, device=args.device, quiet=True)
        common.publish(args, "gpu-track", figures)


if __name__ == "__main__":
    options = common.parser(__doc__)
    options.add_argument("--recipe", default="dm")
    options.add_argument("--minutes", type=float, default=10)
    options.add_argument("--stop-after", type=float, metavar="SECONDS")
    options.add_argument("--batch-size", type=int, default=512)
    options.add_argument("--seed", type=int, default=0)
    options.add_argument("--device", default="cuda")
    options.add_argument("--compile", default="auto")
    options.add_argument("--tiny", action="store_true", help="only check that it runs")
    main(options.parse_args())
